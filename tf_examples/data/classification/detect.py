"""Finds the splits of labelled images, and chooses the reader for their format."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tf_examples.config.recipe import DataSection
from tf_examples.data import tfds
from tf_examples.data.classification import cifar
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions
from tf_examples.data.classification.records import is_record_file
from tf_examples.data.splits import entries, existing, matching, pick_splits, split_word
from tf_examples.errors import UsageError
from tf_examples.registry import READERS

READER_KIND = "labelled_images"
# It takes the paths that no reader recognises, and says what it had hoped to find.
_DEFAULT_READER = "class_folders"
# A folder with more entries than this is taken for class folders, and not searched in depth.
_MAX_ENTRIES_TO_SEARCH = 8

Paths = Sequence[Path]


def open_labelled_images(where: DataSection, options: ReadOptions) -> LabelledImages:
    """Find, check and index the labelled images that a recipe's `data` section names.

    The first reader of the kind `labelled_images` that recognises every path of a split is called as
    `read(train, evaluation, options) -> LabelledImages`. `train` and `evaluation` list the files or folders of each
    split, and one of them may be empty.

    Example:
        >>> images = open_labelled_images(DataSection(dir="flowers"), ReadOptions(Path("cache")))
        >>> images.class_names
        ['daisy', 'rose']
    """
    train, evaluation = _split_paths(where, options)
    formats = sorted({_format_of(paths) for paths in (train, evaluation) if paths})
    if len(formats) > 1:
        raise UsageError(f"{train[0]} and {evaluation[0]} are in different formats ({' and '.join(formats)})")
    reader = READERS[formats[0] if formats else _DEFAULT_READER].implementation
    return reader.read(train, evaluation, options)


def prepared_tfds(folder: Path) -> Path | None:
    """Return the version folder of the TensorFlow Datasets set in or below `folder`, if there is one."""
    # The search lists every folder it passes, so it stops where a class folder could start.
    inside = entries(folder)
    may_hold_classes = len(inside) > _MAX_ENTRIES_TO_SEARCH or bool(_split_folders(inside))
    return tfds.prepared_folder(folder, depth=1 if may_hold_classes else 3)


def _format_of(paths: Paths) -> str:
    """The name of the reader for one split."""
    for entry in READERS.entries(READER_KIND):
        reader = entry.implementation
        if all(reader.recognizes(path) for path in paths):
            return entry.name
    return _DEFAULT_READER


def _split_paths(where: DataSection, options: ReadOptions) -> tuple[Paths, Paths]:
    """The paths of the training split and of the evaluation split. A TFDS folder knows its own splits."""
    if where.dataset:
        return [tfds.folder_of(where.dataset, where.dir, options.cache_dir)], []
    train: Paths = []
    evaluation: Paths = []
    if where.dir and not (where.train and where.eval):
        path = existing(where.dir, "--data_dir")
        if path.is_dir():
            prepared = prepared_tfds(path)
            if prepared:
                return [prepared], []
            train, evaluation = _splits_in_folder(path)
        else:
            train = [path]
    if where.train:
        train = matching(where.train)
    if where.eval:
        evaluation = matching(where.eval)
    if evaluation and not options.training:
        train = []
    return _record_files(train) or train, _record_files(evaluation) or evaluation


def _splits_in_folder(folder: Path) -> tuple[Paths, Paths]:
    train_batches, test_batches = cifar.find_batches(folder)
    if train_batches or test_batches:
        return train_batches, test_batches

    inside = entries(folder)
    splits = _split_folders(inside) or _records_by_split(folder)
    train_name, evaluation_name = pick_splits(splits, folder)
    # A class may be called `test` or `train`. It then lies beside other folders, and holds only images.
    has_other_folders = any(path.is_dir() and path.name not in splits for path in inside)
    are_classes = has_other_folders and not any(_holds_a_split(paths[0]) for paths in splits.values())
    if not splits or are_classes:
        return [folder], []
    train = splits[train_name] if train_name else []
    evaluation = splits[evaluation_name] if evaluation_name else []
    return train, evaluation


def _split_folders(paths: Paths) -> dict[str, list[Path]]:
    """The folders that are called nothing but a split's name, by that name."""
    return {path.name: [path] for path in paths if path.is_dir() and split_word(path.name) == path.name.lower()}


def _records_by_split(folder: Path) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for path in _record_files([folder]):
        splits.setdefault(split_word(path.name) or "train", []).append(path)
    return splits


def _holds_a_split(path: Path) -> bool:
    """Whether `path` is a record file, or a folder of class folders or of record files."""
    return path.is_file() or any(entry.is_dir() for entry in entries(path)) or bool(_record_files([path]))


def _record_files(paths: Paths) -> list[Path]:
    """The TFRecord files among `paths`, or directly in it if it is one folder."""
    is_one_folder = len(paths) == 1 and paths[0].is_dir()
    candidates = entries(paths[0]) if is_one_folder else paths
    return [path for path in candidates if is_record_file(path)]
