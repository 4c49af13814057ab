"""Pairs images with masks whose paths differ by more than a word, as those of most public challenges do."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tf_examples.data.splits import TEST_NAMES, TRAIN_NAMES, VALIDATION_NAMES, split_word
from tf_examples.tasks.segmentation.file_names import ANY_IMAGE_WORD, ANY_MASK_WORD, spaced, stem_of

_SPLIT_WORDS = (*TRAIN_NAMES, *VALIDATION_NAMES, *TEST_NAMES)
_DECATHLON_FOLDER = re.compile(r"(?i)(?:images|labels)_?(tr|va|val|ts)")
_DECATHLON_SPLITS = {"tr": "train", "va": "val", "val": "val", "ts": "test"}
# Masks that were drawn by hand. A data set that has them uses the word `mask` for the camera's field of view.
_HAND_DRAWN = re.compile(r"\bmanual\b")
# Of several files for one image, these are other views of its mask. The first in this list are left out first.
_OTHER_VIEWS = tuple(
    re.compile(rf"\b(?:{words})\b")
    for words in (
        "visuali[sz]ations?|vis|viz|overlays?|previews?|fov",
        "instances?|objects?|panoptic|parts",
        "2 nd|second|manual 2|coarse",
        "colou?rs?|colou?red|rgb|npy",
        "label ids",
    )
)
# Files beside the images that are no example, such as the whole heartbeat in ACDC.
_EXTRA_IMAGE = re.compile(r"\b(?:4 d|superpixels)$")
# A folder that holds more than this share of all files is named after the data set, and not after a role.
_GREATEST_SHARE_OF_MASKS = 0.9


@dataclass(eq=False)
class Item:
    """An image, a mask, or the modalities of one volume.

    Attributes:
        files: Its files.
        path: Its path within the data set, without a modality.
        words: The words and numbers of that path, without the suffix, in lower case and with spaces between them.
        stem: Those of its own name.
        split: `train`, `val`, `test`, or None if its path names none.
        masks: For an image, the masks that were found for it.
    """

    files: tuple[Path, ...]
    path: Path
    words: str = field(init=False)
    stem: str = field(init=False)
    split: str | None = field(init=False)
    masks: list[Item] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.stem = spaced(stem_of(self.path))
        self.words = f"{spaced(str(self.path.parent))} {self.stem}".strip()
        self.split = _split_of(self)

    def is_extra(self) -> bool:
        """Return whether its name shows that it needs no mask."""
        return _EXTRA_IMAGE.search(self.stem) is not None


def usual_split_name(word: str | None) -> str | None:
    """Return `train`, `val` or `test` for any of the words that mean them."""
    for names in (TRAIN_NAMES, VALIDATION_NAMES, TEST_NAMES):
        if word in names:
            return names[0]
    return None


def divide_by_role(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Return the images and the masks, as the names of the files and of their folders tell them apart."""
    mask_folders = _mask_folders(items)
    images = []
    masks = []
    for item in items:
        is_in_image_folder = bool(mask_folders and ANY_IMAGE_WORD.search(spaced(item.path.parent.name)))
        is_named_as_mask = ANY_MASK_WORD.search(item.stem) and not is_in_image_folder
        if is_named_as_mask or not mask_folders.isdisjoint(item.path.parents):
            masks.append(item)
        else:
            images.append(item)
    if not masks:
        return _divide_by_suffix(items)
    return images, masks


def attach_masks(images: Sequence[Item], masks: Sequence[Item]) -> list[Item]:
    """Add each mask to the `masks` of its image, and return those that have none.

    Names are compared without the words for roles and splits. Folders count only as far as they are needed to tell
    equal names apart. An image that one rule has found masks for gets no more from a looser one.
    """
    left = [mask for mask in masks if _HAND_DRAWN.search(mask.words)]
    if len(left) < len(masks) / 10:
        left = list(masks)
    places: list[Callable[[Item], object]] = [_folder_key, _folder_numbers, _split_key]
    if not any(mask.split for mask in left):
        places.append(_anywhere)
    for place in places:
        left = _attach(images, left, place, _name_key, _names_of_mask)
    for place in places:
        left = _attach(images, left, place, _name_key, _beginnings)
    for place in places:
        if not any(image.masks for image in images):
            left = _attach(images, left, place, _numbers, lambda mask: [_numbers(mask)])
    left = _attach_within_case_folders(images, left)
    for image in images:
        image.masks = _without_other_views(image.masks)
    return left


def kind_of_mask(mask: Item, image: Item) -> str:
    """Return the words that set one of an image's masks apart, such as `liver`. Numbered objects have none."""
    known = image.words.split()
    words = ANY_MASK_WORD.sub(" ", mask.words).split()
    return " ".join(word for word in words if word not in known and not word.isdecimal())


def _split_of(item: Item) -> str | None:
    for folder in item.path.parent.parts:
        match = _DECATHLON_FOLDER.fullmatch(folder)
        if match:
            return _DECATHLON_SPLITS[match[1].lower()]
    return usual_split_name(split_word(item.words.replace("train ids", "")))


def _mask_folders(items: Sequence[Item]) -> set[Path]:
    sizes: Counter[Path] = Counter()
    for item in items:
        sizes.update(item.path.parents)
    named = {folder for folder in sizes if ANY_MASK_WORD.search(spaced(folder.name))}
    with_images = {folder.parent for folder in set(sizes) - named if ANY_IMAGE_WORD.search(spaced(folder.name))}
    with_both = with_images & {folder.parent for folder in named}
    return {folder for folder in named - with_both if sizes[folder] <= _GREATEST_SHARE_OF_MASKS * len(items)}


def _divide_by_suffix(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Where no name tells, photos are JPEGs and their masks are not."""
    photos = {item for item in items if item.path.suffix.lower() in (".jpg", ".jpeg")}
    if not photos:
        return list(items), []
    return [item for item in items if item in photos], [item for item in items if item not in photos]


def _without_roles(words: str) -> str:
    rest = ANY_IMAGE_WORD.sub(" ", ANY_MASK_WORD.sub(" ", words)).split()
    return " ".join(word.lstrip("0") or "0" for word in rest if word not in _SPLIT_WORDS)


def _name_key(item: Item) -> str:
    return _without_roles(item.stem)


def _names_of_mask(mask: Item) -> list[str]:
    """Both `a1_gtFine_color` and `a1_mask_2` belong to `a1`."""
    role = ANY_MASK_WORD.search(mask.stem)
    before_role = _without_roles(mask.stem[: role.start()]) if role else ""
    return [_name_key(mask), before_role] if before_role else [_name_key(mask)]


def _beginnings(mask: Item) -> Iterator[str]:
    words = _name_key(mask).split()
    for length in range(len(words) - 1, 0, -1):
        yield " ".join(words[:length])


def _numbers(item: Item) -> str:
    return " ".join(word for word in _name_key(item).split() if word.isdecimal()) or _name_key(item)


def _folder_key(item: Item) -> object:
    return item.split, _without_roles(spaced(str(item.path.parent)))


def _folder_numbers(item: Item) -> object:
    return item.split, tuple(re.findall(r"\d+", str(item.path.parent)))


def _split_key(item: Item) -> object:
    return item.split


def _anywhere(item: Item) -> object:
    return None


def _attach(
    images: Sequence[Item],
    masks: Sequence[Item],
    place: Callable[[Item], object],
    name_of_image: Callable[[Item], str],
    names_of_mask: Callable[[Item], Iterable[str]],
) -> list[Item]:
    """Give each mask to the one image that has its place and the first of its names. Return the other masks."""
    if not masks:
        return []
    by_key = defaultdict(list)
    for image in images:
        by_key[place(image), name_of_image(image)].append(image)
    served = {image for image in images if image.masks}
    left = []
    for mask in masks:
        keys = [(place(mask), name) for name in names_of_mask(mask)]
        candidates: list[Item] = next((by_key[key] for key in keys if key in by_key), [])
        if len(candidates) == 1 and candidates[0] not in served:
            candidates[0].masks.append(mask)
        else:
            left.append(mask)
    return left


def _attach_within_case_folders(images: Sequence[Item], masks: Sequence[Item]) -> list[Item]:
    """A folder that holds a single image is one case, and all masks in it are that image's."""
    below: dict[Path, list[Item]] = defaultdict(list)
    for image in images:
        for folder in image.path.parents:
            below[folder].append(image)
    left = []
    for mask in masks:
        candidates = _nearest(below, mask.path.parents)
        if len(candidates) == 1:
            candidates[0].masks.append(mask)
        else:
            left.append(mask)
    return left


def _nearest(below: Mapping[Path, list[Item]], folders: Collection[Path]) -> list[Item]:
    return next((below[folder] for folder in folders if folder in below), [])


def _without_other_views(masks: list[Item]) -> list[Item]:
    for view in _OTHER_VIEWS:
        masks = [mask for mask in masks if not view.search(f"{mask.words} {mask.path.suffix}")] or masks
    return masks
