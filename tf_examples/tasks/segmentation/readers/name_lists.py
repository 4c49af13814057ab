"""Lists of bare names that say which images are in which split, as Pascal VOC, CVAT and Oxford's pets have them."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from tf_examples.data.image_files import is_image_name
from tf_examples.data.lines import read_lines
from tf_examples.data.splits import entries
from tf_examples.tasks.segmentation.file_names import stem_of
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair
from tf_examples.tasks.segmentation.readers.pairing import usual_split_name

UNLISTED = "images that no list of a split names"

_LIST_FOLDERS = ("ImageSets/Segmentation", "annotations", "splits", "ImageSets", "")


def divide_by_lists(layout: Layout, homes: list[Path]) -> Layout:
    """Divide data that has no splits as the lists in one of `homes` say, if there are any."""
    if set(layout.splits) != {"train"}:
        return layout
    pairs = layout.splits["train"]
    stems = {stem_of(pair.images[0]) for pair in pairs}
    for home in homes:
        for name in _LIST_FOLDERS:
            listed = _read_lists(home / name, stems)
            if set(listed) - {"train"}:
                return _divided(layout, pairs, listed)
    return layout


def _read_lists(folder: Path, stems: set[str]) -> dict[str, set[str]]:
    """Which of `stems` each split has."""
    files = [path for path in entries(folder) if path.suffix.lower() == ".txt"] if folder.is_dir() else []
    listed = {}
    for file in files:
        split = "trainval" if file.stem.lower() == "trainval" else usual_split_name(file.stem.lower())
        names = {_name_in(text, stems) for _, text in read_lines(file)} & stems if split else set()
        if split and names:
            listed[split] = names
    both = listed.pop("trainval", None)
    if both and "train" not in listed:
        listed["train"] = both - listed.get("val", set())
    return listed


def _name_in(line: str, stems: set[str]) -> str:
    """A name may have spaces, a folder and a suffix, or be followed by other columns."""
    for text in (line.strip(), *line.split()[:1]):
        name = text.strip('"').replace("\\", "/").rpartition("/")[2]
        stem = stem_of(Path(name)) if is_image_name(name) else name
        if stem in stems:
            return stem
    return ""


def _divided(layout: Layout, pairs: list[Pair], listed: dict[str, set[str]]) -> Layout:
    splits: dict[str, list[Pair]] = {}
    unlisted: list[Pair] = []
    for pair in pairs:
        stem = stem_of(pair.images[0])
        split = next((name for name in ("val", "test", "train") if stem in listed.get(name, ())), None)
        (splits.setdefault(split, []) if split else unlisted).append(pair)
    skipped = dict(layout.skipped)
    if unlisted and "train" in listed:
        skipped[UNLISTED] = len(unlisted)
    elif unlisted:
        splits["train"] = unlisted
    return dataclasses.replace(layout, splits=splits, skipped=skipped, undeclared_splits=layout.splits)
