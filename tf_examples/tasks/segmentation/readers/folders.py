"""Folders of images and of masks, which are paired by their names."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data.image_files import image_files, list_folder
from tf_examples.data.readers import Reader
from tf_examples.data.splits import split_word
from tf_examples.errors import UsageError, listing
from tf_examples.tasks.segmentation.colours import WHITE
from tf_examples.tasks.segmentation.decoding import count_pages, is_array_name
from tf_examples.tasks.segmentation.file_names import (
    IMAGE_WORDS,
    MASK_WORDS,
    group_modalities,
    is_mask_name,
    natural_order,
    numbered_channels,
    stem_of,
    volume_files,
)
from tf_examples.tasks.segmentation.readers.class_tables import ClassTable
from tf_examples.tasks.segmentation.readers.drawings import read_drawings
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair, PairWithParts
from tf_examples.tasks.segmentation.readers.name_lists import divide_by_lists
from tf_examples.tasks.segmentation.readers.pairing import Item, attach_masks, divide_by_role, kind_of_mask

WITHOUT_MASKS = "images without masks"
WITHOUT_IMAGES = "masks that are extra or have no image"

_LOSSLESS_SUFFIXES = (".png", ".bmp")


@dataclass(frozen=True)
class _Candidate:
    """An image, a mask, or the modalities of one volume."""

    files: tuple[Path, ...]
    is_named_as_mask: bool

    def likeness_to_mask(self) -> tuple[bool, bool]:
        """Where the names do not tell, as for a.jpg beside a.png, the mask is the file without compression losses."""
        return self.is_named_as_mask, self.files[0].suffix.lower() in _LOSSLESS_SUFFIXES


def read_folders(root: Path) -> Layout:
    """Pair the volumes at any depth in `root`, or else its images. A word in a path, such as `val`, names its split."""
    layout = _pair_equal_paths(root)
    if layout is None or not layout.splits:
        images, masks = divide_by_role(_items(root))
        # Painted masks come before the shapes that they were made from.
        has_painted_masks = any(is_mask_name(mask.words) for mask in masks)
        drawn = None if has_painted_masks else read_drawings(root)
        layout = drawn or _pair_items(images, masks, root)
    return _with_declarations(layout, [root])


def read_named_folders(image_folder: Path, mask_folder: Path) -> Layout:
    """Pair the files of two folders whose roles are known. One may lie within the other."""
    images = _items(image_folder)
    masks = _items(mask_folder, are_masks=True)
    if image_folder == mask_folder:
        images, masks = divide_by_role(images)
    elif mask_folder.is_relative_to(image_folder):
        images = [image for image in images if not image.files[0].is_relative_to(mask_folder)]
    else:
        masks = [mask for mask in masks if not mask.files[0].is_relative_to(image_folder)]
    layout = _pair_items(images, masks, image_folder)
    if not layout.splits:
        raise UsageError(f"no image in {image_folder} has a mask in {mask_folder}")
    if len(layout.splits) == 1:
        (pairs,) = layout.splits.values()
        layout = dataclasses.replace(layout, splits={"train": pairs})
    return _with_declarations(layout, [mask_folder, mask_folder.parent])


def _with_declarations(layout: Layout, roots: list[Path]) -> Layout:
    """Tables of classes and lists of splits lie in `roots`, or on the way from there to the masks."""
    homes = list(roots)
    for pairs in layout.splits.values():
        homes += [folder for folder in reversed(pairs[0].files[-1].parents) if folder.is_relative_to(roots[0])]
    homes = list(dict.fromkeys(homes))
    return divide_by_lists(dataclasses.replace(layout, homes=homes), homes)


def _items(root: Path, are_masks: bool = False) -> list[Item]:
    files = volume_files(root)
    if not files:
        pictures, others = list_folder(root)
        files = pictures + [path for path in others if is_array_name(path.name)]
    if are_masks:
        return [Item((path,), path.relative_to(root)) for path in files]
    cases = group_modalities(files, _channel_count(files, root))
    return [Item(case_files, case.relative_to(root)) for case, case_files in cases.items()]


def _channel_count(files: Sequence[Path], root: Path) -> int | None:
    """How many numbered files make a case. None if those numbers count cases or slices, as they then do in masks."""
    sets = numbered_channels(files)
    sizes = Counter(len(channels) for channels in sets.values())
    has_numbered_masks = any(is_mask_name(str(case.relative_to(root))) and len(sets[case]) > 1 for case in sets)
    if len(sets) < 2 or len(sizes) > 1 or has_numbered_masks:
        return None
    return sizes.most_common(1)[0][0]


def _pair_items(images: list[Item], masks: list[Item], root: Path) -> Layout:
    """A file without a partner is an error where others in its folder have one. The rest are counted."""
    lone_masks = attach_masks(images, masks)
    paired = sorted((image for image in images if image.masks), key=lambda image: natural_order(str(image.path)))
    lone_images = [image for image in images if not image.masks]
    if images and not paired:
        raise UsageError(
            f"no images with masks were found in {root}; name their folders with --image_dir and --mask_dir"
        )

    used_folders = {image.files[0].parent for image in paired}
    for image in paired:
        used_folders.update(mask.files[0].parent for mask in image.masks)
    problems = [f"{mask.files[0]} has no image" for mask in lone_masks if mask.files[0].parent in used_folders]
    layout = _layout_of(paired, problems)
    # Lists of splits say which images are meant, as in Pascal VOC, where most have no mask.
    is_listed = _with_declarations(layout, [root]).undeclared_splits is not None
    for image in lone_images:
        if image.files[0].parent in used_folders and not (is_listed or image.is_extra()):
            problems.append(f"{image.files[0]} has no mask")
    if problems:
        raise UsageError(f"{len(problems)} file(s) do not pair up:{listing(problems)}")
    counts = {WITHOUT_MASKS: len(lone_images), WITHOUT_IMAGES: len(lone_masks)}
    return dataclasses.replace(layout, skipped={reason: count for reason, count in counts.items() if count})


def _layout_of(images: Sequence[Item], problems: list[str]) -> Layout:
    has_parts = any(len(image.masks) > 1 for image in images)
    values = _values_of_kinds(images) if has_parts else {}
    splits: dict[str, list[Pair]] = {}
    for image in images:
        pairs = splits.setdefault(image.split or image.masks[0].split or "train", [])
        if has_parts:
            parts = [(mask.files[0], values.get(kind_of_mask(mask, image), WHITE)) for mask in image.masks]
            pairs.append(PairWithParts(image.files, None, parts=tuple(parts)))
        else:
            pairs += _pairs_of_pages(image.files, image.masks[0].files[0], problems)
    names = {value: kind or "other" for kind, value in values.items()}
    if not has_parts:
        return Layout(splits)
    return Layout(splits, ClassTable({0: "background", **(names or {WHITE: "foreground"})}))


def _values_of_kinds(images: Sequence[Item]) -> dict[str, int]:
    """A value for each class that masks are named after. There are none if names do not recur, or are all alike."""
    counts: Counter[str] = Counter()
    for image in images:
        counts.update({kind_of_mask(mask, image) for mask in image.masks})
    are_classes = 1 < len(counts) < WHITE and counts.total() >= min(2, len(images)) * len(counts)
    return {kind: value for value, kind in enumerate(sorted(counts), 1)} if are_classes else {}


def _pair_equal_paths(root: Path) -> Layout | None:
    """The usual case: paths are equal once words such as `images` and `labels` are left out. None if some are not."""
    splits: dict[str, list[Pair]] = {}
    problems: list[str] = []
    unlabelled = 0
    for split, cases in _candidates_by_split(root).items():
        pairs, unpaired = _pair_up(cases, problems)
        if pairs:
            splits[split] = pairs
        # A test split without any masks is there for prediction.
        if unpaired and (pairs or not split.startswith("test")):
            return None
        unlabelled += unpaired
    if problems:
        raise UsageError(f"{len(problems)} file(s) do not pair up:{listing(problems)}")
    return Layout(splits, skipped={WITHOUT_MASKS: unlabelled} if unlabelled else {})


def _candidates_by_split(root: Path) -> dict[str, dict[str, list[_Candidate]]]:
    """For each split, the files that share each key."""
    splits: dict[str, dict[str, list[_Candidate]]] = {}
    for case, files in group_modalities(volume_files(root) or image_files(root)).items():
        relative_path = "/".join([*case.relative_to(root).parent.parts, stem_of(case)]).lower()
        key = _pairing_key(relative_path)
        cases = splits.setdefault(split_word(key) or "train", {})
        cases.setdefault(key, []).append(_Candidate(files, is_mask_name(relative_path)))
    return splits


def _pairing_key(relative_path: str) -> str:
    """Both train/images/a1 and train/masks/a1_mask give `train a1`."""
    without_roles = re.sub(f"{MASK_WORDS}|{IMAGE_WORDS}", " ", relative_path)
    return re.sub(r"[\W_]+", " ", without_roles).strip()


def _pair_up(cases: Mapping[str, list[_Candidate]], problems: list[str]) -> tuple[list[Pair], int]:
    """One split's pairs, and how many keys have no pair. Other faults are added to `problems`."""
    pairs = []
    unpaired = 0
    for key in sorted(cases, key=natural_order):
        image, *masks = sorted(cases[key], key=_Candidate.likeness_to_mask)
        if len(masks) != 1 or image.is_named_as_mask:
            unpaired += 1
        else:
            pairs += _pairs_of_pages(image.files, masks[0].files[0], problems)
    return pairs, unpaired


def _pairs_of_pages(images: tuple[Path, ...], mask: Path, problems: list[str]) -> list[Pair]:
    image_pages = count_pages(images[0])
    mask_pages = count_pages(mask)
    if image_pages != mask_pages:
        problems.append(f"{mask} has {mask_pages} pages, and its image {image_pages}")
    if image_pages == 1:
        return [Pair(images, mask)]
    return [Pair(images, mask, page) for page in range(image_pages)]


# It takes any folder, so it is registered last.
READER = Reader(recognizes=Path.is_dir, read=read_folders)
