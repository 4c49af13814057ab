"""Folders in which an image and its mask have the same path, once words such as `images` and `labels` are left out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data.image_files import image_files
from tf_examples.data.readers import Reader
from tf_examples.data.splits import split_word
from tf_examples.errors import UsageError, listing
from tf_examples.tasks.segmentation.decoding import count_pages
from tf_examples.tasks.segmentation.file_names import (
    IMAGE_WORDS,
    MASK_WORDS,
    group_modalities,
    is_mask_name,
    stem_of,
    volume_files,
)
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair, known_void_value

_LOSSLESS_SUFFIXES = (".png", ".bmp")
_SORTED_DIGITS = 12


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
    splits: dict[str, list[Pair]] = {}
    problems: list[str] = []
    for split, cases in _candidates_by_split(root).items():
        pairs, unpaired = _pair_up(cases, problems)
        if pairs:
            splits[split] = pairs
        # A test split without any masks is there for prediction.
        if pairs or not split.startswith("test"):
            problems += unpaired
    if problems:
        raise UsageError(f"{len(problems)} file(s) do not pair up:{listing(problems)}")
    return Layout(splits, void=known_void_value(root))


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


def _natural_order(key: str) -> str:
    """Puts a2 before a10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(_SORTED_DIGITS), key)


def _pair_up(cases: Mapping[str, list[_Candidate]], problems: list[str]) -> tuple[list[Pair], list[str]]:
    """One split's pairs, and a message for each file without a partner. Other faults are added to `problems`."""
    pairs = []
    unpaired = []
    for key in sorted(cases, key=_natural_order):
        candidates = sorted(cases[key], key=_Candidate.likeness_to_mask)
        image = candidates[0]
        if len(candidates) > 2:
            unpaired.append(f"{image.files[0]} has several possible masks")
        elif image.is_named_as_mask:
            unpaired.append(f"{image.files[0]} has no image")
        elif len(candidates) == 1:
            unpaired.append(f"{image.files[0]} has no mask")
        else:
            pairs += _pairs_of_pages(image.files, candidates[1].files[0], problems)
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
