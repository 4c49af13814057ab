"""Finds the annotation files of each split, and the reader for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data import tfrecords
from tf_examples.data.lines import read_lines
from tf_examples.data.readers import Reader, find_reader, readers_of
from tf_examples.data.splits import entries, existing, matching, pick_splits, split_word
from tf_examples.errors import UsageError
from tf_examples.tasks.detection.readers import coco, coco_records, voc
from tf_examples.tasks.detection.readers.annotations import ANNOTATED_IMAGES, Annotations


@dataclass(frozen=True)
class SplitFiles:
    """The annotation files of one split, all in one format."""

    files: list[Path]
    reader: Reader

    def read(self) -> Annotations:
        """Parse the files."""
        return self.reader.read(self.files)


def find_splits(
    data_dir: str | None, train_data: str | None = None, eval_data: str | None = None
) -> tuple[SplitFiles | None, SplitFiles | None]:
    """Return the files of the training split and of the evaluation split, or None for one that is not there.

    Args:
        data_dir: A folder or a single file, which supplies each split that is not named outright.
        train_data: A path or a glob that names the training split.
        eval_data: The same for the evaluation split.
    """
    train_paths = matching(train_data) if train_data else []
    eval_paths = matching(eval_data) if eval_data else []
    if data_dir and not (train_paths and eval_paths):
        folder = existing(data_dir, "--data_dir")
        candidates = _paths_by_split_name(folder)
        train_name, eval_name = pick_splits(candidates, folder)
        if train_name and not train_paths:
            train_paths = candidates[train_name]
        if eval_name and not eval_paths:
            eval_paths = candidates[eval_name]
    return _split_files(train_paths), _split_files(eval_paths)


def _paths_by_split_name(folder: Path) -> dict[str, list[Path]]:
    """Splits are named by VOC's lists, else by the annotation files, else by subfolders."""
    if not folder.is_dir():
        return {"train": [folder]}

    image_sets = _subfolder(folder, "imagesets")
    lists = _subfolder(image_sets, "main") if image_sets else None
    if lists:
        return {path.stem: [path] for path in entries(lists) if path.suffix.lower() == ".txt"}

    files: dict[str, list[Path]] = {}
    for path in _annotation_files(folder):
        # An XML file is named after its image, so a word in its name means nothing.
        name = None if voc.is_voc_xml(path) else split_word(path.name)
        files.setdefault(name or "train", []).append(path)
    if files:
        return files

    subfolders = {}
    for path in entries(folder):
        name = split_word(path.name)
        if name and path.is_dir():
            subfolders[name] = [path]
    return subfolders or {"train": [folder]}


def _split_files(paths: Sequence[Path]) -> SplitFiles | None:
    if not paths:
        return None
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            files += _annotation_files(path)
        elif path.suffix.lower() == ".txt" and find_reader(ANNOTATED_IMAGES, path) is None:
            files += _listed_files(path)
        else:
            files.append(path)
    if not files:
        raise UsageError(f"no COCO JSON, COCO TFRecords or Pascal VOC XML was found in {paths[0]}")
    return SplitFiles(files, _reader_of(files[0]))


def _reader_of(file: Path) -> Reader:
    reader = find_reader(ANNOTATED_IMAGES, file)
    if reader is not None:
        return reader
    # A file that the user named outright may be called anything.
    return coco_records.READER if tfrecords.is_tfrecord(file) else coco.READER


def _annotation_files(folder: Path) -> list[Path]:
    """The files in `folder` and its `annotations` folder, of the first format that has any."""
    paths = entries(folder)
    annotations_folder = _subfolder(folder, "annotations")
    if annotations_folder:
        paths += entries(annotations_folder)
    for reader in readers_of(ANNOTATED_IMAGES):
        files = [path for path in paths if reader.recognizes(path)]
        if files:
            return files
    return []


def _listed_files(list_file: Path) -> list[Path]:
    """The XML files that a list in VOC's ImageSets/Main names."""
    root = list_file.absolute().parent.parent.parent
    known = {path.stem.casefold(): path for path in _annotation_files(root)}
    files = []
    for line_number, line in read_lines(list_file):
        name = line.strip()
        if not name:
            continue
        if name.casefold() not in known:
            raise UsageError(f"{list_file}, line {line_number}: there is no {name}.xml in {root / 'Annotations'}")
        files.append(known[name.casefold()])
    return files


def _subfolder(folder: Path, lower_case_name: str) -> Path | None:
    for path in entries(folder):
        if path.name.lower() == lower_case_name and path.is_dir():
            return path
    return None
