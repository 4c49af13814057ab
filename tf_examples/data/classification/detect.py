"""Finds the splits of labelled images, and chooses the reader for their format."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.config.recipe import DataSection
from tf_examples.data import hugging_face, tfds
from tf_examples.data.classification import cifar, folders, layout
from tf_examples.data.classification.hugging_face_images import holds_images
from tf_examples.data.classification.image_lists import find_lists
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions
from tf_examples.data.classification.records import is_record_file
from tf_examples.data.image_files import is_image_name, list_folder
from tf_examples.data.splits import entries, existing, matching, pick_splits, split_word, without_evaluation_files
from tf_examples.errors import UsageError
from tf_examples.registry import READERS

READER_KIND = "labelled_images"
# It takes the paths that no reader recognises, and says what it had hoped to find.
_DEFAULT_READER = "class_folders"
# It also takes class folders as the other split.
_LIST_READER = "image_lists"
# A folder with more entries than this is taken for class folders, and not searched in depth.
_MAX_ENTRIES_TO_SEARCH = 8

Paths = Sequence[Path]


@dataclass(frozen=True)
class _Splits:
    """The files or folders of each split.

    Attributes:
        left_out: The folders of images that are in neither split.
        unused: A test split that has labels, beside a validation split.
    """

    train: Paths = ()
    evaluation: Paths = ()
    eval_is_test: bool = False
    left_out: Paths = ()
    unused: Paths = ()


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
    splits = _split_paths(where, options)
    formats = sorted({_format_of(paths) for paths in (splits.train, splits.evaluation) if paths})
    if formats == [_DEFAULT_READER, _LIST_READER]:
        formats = [_LIST_READER]
    if len(formats) > 1:
        raise UsageError(
            f"{splits.train[0]} and {splits.evaluation[0]} are in different formats ({' and '.join(formats)})"
        )
    if where.dir and Path(where.dir).is_dir():
        options = dataclasses.replace(options, data_dir=Path(where.dir))
    options = dataclasses.replace(
        options,
        finds_groups=where.separate_duplicates and options.layout != "format_1",
        table_is_named=any(Path(path).is_file() for path in (where.train, where.dir) if path),
        unused=splits.unused,
    )
    reader = READERS[formats[0] if formats else _DEFAULT_READER].implementation
    found: LabelledImages = reader.read(splits.train, splits.evaluation, options)

    skipped = collections.Counter(found.skipped)
    if formats != [_LIST_READER]:
        for path in splits.left_out:
            files, others = list_folder(path)
            reason = folders.UNUSED_TEST if path in splits.unused else folders.UNLABELLED
            skipped.update(folders.count_left_out(files + others, reason))
    eval_is_test = found.eval is not None and (found.eval_is_test or splits.eval_is_test)
    return dataclasses.replace(found, skipped=dict(skipped), eval_is_test=eval_is_test)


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


def _split_paths(where: DataSection, options: ReadOptions) -> _Splits:
    """The paths of the training split and of the evaluation split. A TFDS folder knows its own splits."""
    if where.dataset:
        return _Splits([tfds.folder_of(where.dataset, where.dir, options.cache_dir)])
    found = _Splits()
    if where.dir and not (where.train and where.eval):
        path = existing(where.dir, "--data_dir")
        prepared = prepared_tfds(path) if path.is_dir() else None
        if prepared:
            return _Splits([prepared])
        found = _splits_in_folder(path, options, finds_train=not where.train) if path.is_dir() else _Splits([path])
    train = _data_files(matching(where.train), options) if where.train else found.train
    evaluation = _data_files(matching(where.eval), options) if where.eval else found.evaluation
    if evaluation and not options.training:
        train = []
    train = without_evaluation_files(_record_files(train) or train, where)
    left_out = () if where.train or where.eval else found.left_out
    eval_is_test = found.eval_is_test and not where.eval
    return _Splits(train, _record_files(evaluation) or evaluation, eval_is_test, left_out, found.unused)


def _data_files(paths: Paths, options: ReadOptions) -> Paths:
    """The shards or the table of labels in the one folder that was named as a split, or else `paths` themselves."""
    if len(paths) != 1 or not paths[0].is_dir() or options.layout != "auto":
        return paths
    shards = [path for path in hugging_face.find_shards(paths[0], depth=0) if holds_images(path)]
    tables = [path for listed in find_lists(layout.wrappers(paths[0]), options).values() for path in listed]
    if len(tables) > 1:
        raise layout.two_candidates(paths[0], tables)
    return shards or tables or paths


def _splits_in_folder(folder: Path, options: ReadOptions, finds_train: bool) -> _Splits:
    train_batches, test_batches = cifar.find_batches(folder)
    if train_batches or test_batches:
        return _Splits(train_batches, test_batches, eval_is_test=True)
    split_folders = [paths[0] for paths in _split_folders(entries(folder)).values()]
    if options.layout != "auto" or any(_has_records(path) for path in [folder, *split_folders]):
        return _plainly_named_splits(folder)
    if any(holds_images(path) for path in hugging_face.find_shards(folder)[:1]):
        return _from_names(hugging_face.find_splits(folder), folder)
    if not layout.has_images(options.image_dir or folder):
        return _plainly_named_splits(folder)

    return _splits_of_images(folder, options, finds_train)


def _splits_of_images(folder: Path, options: ReadOptions, finds_train: bool) -> _Splits:
    """Each split's table of labels, or else its class folders."""
    chain = layout.wrappers(folder)
    tables = find_lists(chain, options)
    unsplit_tables = tables.pop(None, [])
    if unsplit_tables and layout.TRAIN not in tables:
        tables[layout.TRAIN] = unsplit_tables
    split_folders = {} if unsplit_tables else layout.split_folders(chain[-1])
    labelled: dict[str, Paths] = {}
    for split, path in split_folders.items():
        # A training split without labels is kept, for its reader to say what is wrong.
        if split == layout.TRAIN or (split not in tables and folders.has_labels(path)):
            labelled[split] = [path]
    for listed_split, listed in tables.items():
        if len(listed) > 1 and (finds_train or listed_split != layout.TRAIN):
            raise layout.two_candidates(folder, listed)
        labelled[str(listed_split)] = listed
    if not labelled:
        return _Splits([folder])
    unused = labelled.pop(layout.TEST, ()) if layout.VALIDATION in labelled else ()
    used = [path for paths in labelled.values() for path in paths]
    left_out = [path for path in layout.image_folders(chain[-1]) if path not in used]
    return dataclasses.replace(_from_names(labelled, folder), left_out=left_out, unused=unused)


def _from_names(splits: Mapping[str, Paths], folder: Path) -> _Splits:
    train_name, evaluation_name = pick_splits(splits, folder)
    if not (train_name or evaluation_name):
        raise UsageError(f"{folder} has the splits {', '.join(splits)}; choose with --train_data and --eval_data")
    return _Splits(
        splits[train_name] if train_name else [],
        splits[evaluation_name] if evaluation_name else [],
        eval_is_test=layout.split_named(evaluation_name or "") == layout.TEST,
    )


def _has_records(folder: Path) -> bool:
    return any(is_record_file(path) for path in entries(folder) if not is_image_name(path.name))


def _plainly_named_splits(folder: Path) -> _Splits:
    """The record files of each split, or the folders that are called nothing but a split's name."""
    inside = entries(folder)
    splits = _split_folders(inside) or _records_by_split(folder)
    # A class may be called `test` or `train`. It then lies beside other folders, and holds only images.
    has_other_folders = any(path.is_dir() and path.name not in splits for path in inside)
    are_classes = has_other_folders and not any(_holds_a_split(paths[0]) for paths in splits.values())
    if not splits or are_classes:
        return _Splits([folder])
    return _from_names(splits, folder)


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
    return [path for path in candidates if not is_image_name(path.name) and is_record_file(path)]
