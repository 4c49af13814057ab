"""Finds the annotations of each split."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from tf_examples.config.recipe import DataSection
from tf_examples.data import tfrecords
from tf_examples.data.lines import read_lines
from tf_examples.data.splits import entries, existing, matching, pick_splits, split_word
from tf_examples.errors import UsageError
from tf_examples.tasks.detection.readers.annotations import Split
from tf_examples.tasks.detection.readers.coco import read_json, read_records
from tf_examples.tasks.detection.readers.voc import read_voc

# COCO keeps these beside its boxes.
_OTHER_ANNOTATIONS = ("captions", "person_keypoints", "image_info", "stuff", "panoptic")


def _child(folder: Path, name: str) -> Path | None:
    return next((path for path in entries(folder) if path.name.lower() == name and path.is_dir()), None)


def _annotation_files(folder: Path) -> list[Path]:
    """Of one format: records, else XML, else JSON."""
    paths = [*entries(folder), *(entries(inner) if (inner := _child(folder, "annotations")) else ())]
    by_suffix = {suffix: [path for path in paths if path.suffix.lower() == suffix] for suffix in (".xml", ".json")}
    records = [path for path in paths if tfrecords.is_shard_name(path)]
    return records or by_suffix[".xml"] or [p for p in by_suffix[".json"] if not p.name.startswith(_OTHER_ANNOTATIONS)]


def _listed(listing: Path) -> list[Path]:
    """The XML files that a list in ImageSets/Main names."""
    root = listing.absolute().parent.parent.parent
    known = {path.stem.casefold(): path for path in _annotation_files(root)}
    names = [(line, text.strip()) for line, text in read_lines(listing) if text.strip()]
    for line, name in names:
        if name.casefold() not in known:
            raise UsageError(f"{listing}, line {line}: there is no {name}.xml in {root / 'Annotations'}")
    return [known[name.casefold()] for _, name in names]


def _split_of(paths: Sequence[Path]) -> Split:
    files: list[Path] = []
    for path in paths:
        files += (
            _annotation_files(path) if path.is_dir() else _listed(path) if path.suffix.lower() == ".txt" else [path]
        )
    if not files:
        raise UsageError(f"no COCO JSON, COCO TFRecords or Pascal VOC XML was found in {paths[0]}")
    if tfrecords.is_tfrecord(files[0]):
        return Split(files, functools.partial(read_records, files))
    if files[0].suffix.lower() == ".xml":
        return Split(files, functools.partial(read_voc, files))
    if len(files) > 1:
        raise UsageError(
            f"{files[0]} and {files[1]} are two candidates for one split; see --train_data and --eval_data"
        )
    return Split(files, functools.partial(read_json, files[0]))


def _candidates(folder: Path) -> dict[str, list[Path]]:
    if not folder.is_dir():
        return {"train": [folder]}
    if (sets := _child(folder, "imagesets")) and (main := _child(sets, "main")):
        return {path.stem: [path] for path in entries(main) if path.suffix.lower() == ".txt"}
    found: dict[str, list[Path]] = {}
    for path in _annotation_files(folder):
        found.setdefault((path.suffix.lower() != ".xml" and split_word(path.name)) or "train", []).append(path)
    inner = {word: [path] for path in entries(folder) if path.is_dir() and (word := split_word(path.name))}
    return found or inner or {"train": [folder]}


def find_splits(where: DataSection) -> list[Split | None]:
    """Training, then evaluation."""
    paths = [matching(pattern) if pattern else [] for pattern in (where.train, where.eval)]
    if where.dir and not all(paths):
        candidates = _candidates(folder := existing(where.dir, "--data_dir"))
        words = pick_splits(candidates, folder)
        paths = [named or candidates.get(word or "", []) for named, word in zip(paths, words, strict=True)]
    return [_split_of(each) if each else None for each in paths]
