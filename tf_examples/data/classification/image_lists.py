"""Images that a table lists with their labels, as Kaggle, Roboflow and Hugging Face's image folders have them."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf_examples.data.classification import folders, label_columns, layout
from tf_examples.data.classification.finder import ImageFinder
from tf_examples.data.classification.image_index import decode_file, index_files, labelled_images
from tf_examples.data.classification.label_table import (
    FILE_COLUMN,
    Cell,
    LabelTable,
    find_image_column,
    is_table,
    read_table,
)
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions
from tf_examples.data.classification.targets import Labels, Targets, read_targets
from tf_examples.data.image_files import image_files
from tf_examples.data.image_groups import image_groups
from tf_examples.data.readers import Reader
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError, listing

MISSING_IMAGES = "listed images that are missing"
REPEATED_ROWS = "rows that repeat another"

_SUBMISSION = re.compile("submi|sample_?sub", re.IGNORECASE)
# What `predict` writes has a column `label` too, but those are a model's guesses.
_PREDICTIONS = "predictions"
# A file of such a name is meant to hold labels, so one that cannot be read is an error.
_LABELS_NAME = re.compile("label|annot|metadata|truth|_classes|train|val|test", re.IGNORECASE)
_LABELS_FOLDER = re.compile("labels?|annotations?|meta(data)?|csv|csvs|splits?|lists?", re.IGNORECASE)
# Folders that only spread the pictures out, as `images_001` and `batch2` do.
_STORAGE_FOLDER = re.compile(r"image|img|(batch|part|shard|chunk|fold|folder|patient|study)[ _-]?\d", re.IGNORECASE)
# What a spreadsheet has below its rows.
_TOTAL = re.compile(r"(grand )?totals?:?|sum|average|mean", re.IGNORECASE)
# A folder with more tables than this has one for each image, which is no list.
_MAX_TABLES_IN_FOLDER = 32
# With so many of the images under two labels, the table has a row for each label.
_LEAST_SHARE_WITH_SEVERAL_ROWS = 0.05


def find_lists(chain: Sequence[Path], options: ReadOptions) -> dict[str | None, list[Path]]:
    """Return the tables of labels of each split. Those under None name no split.

    Args:
        chain: The data's folder and the wrappers below it. They are searched, and so are the folders of splits,
            pictures and labels in them.
        options: They may name the column of images.
    """
    tables = [path for folder in _folders_to_search(chain) for path in _tables_in(folder)]
    if not tables:
        return {}
    finder = ImageFinder(options.image_dir or chain[0])
    found: dict[str | None, list[Path]] = {}
    for path in tables:
        if _lists_labels(path, finder, options):
            names = reversed(path.relative_to(chain[0]).parts)
            found.setdefault(next(filter(None, map(layout.split_named, names)), None), []).append(path)
    return found


def _folders_to_search(chain: Sequence[Path]) -> list[Path]:
    found = list(chain)
    for folder in chain:
        for path in entries(folder):
            name = path.name
            may_hold_tables = layout.split_named(name) or _LABELS_FOLDER.fullmatch(name)
            if (may_hold_tables or layout.is_picture_folder(path, is_alone=True)) and path.is_dir():
                found += layout.wrappers(path)
    return list(dict.fromkeys(found))


def _tables_in(folder: Path) -> list[Path]:
    tables = [path for path in entries(folder) if is_table(path) and not _SUBMISSION.search(path.name)]
    tables = [path for path in tables if path.stem != _PREDICTIONS]
    tables = [path for path in tables if path.suffix.lower() != ".txt" or _LABELS_NAME.search(path.name)]
    return tables if len(tables) <= _MAX_TABLES_IN_FOLDER else []


def _lists_labels(path: Path, finder: ImageFinder, options: ReadOptions) -> bool:
    try:
        table = read_table(path, sample=True)
    except UsageError:
        if _LABELS_NAME.search(path.name) and path.suffix.lower() != ".txt":
            raise
        return False
    image_column = find_image_column(table, finder, options.image_column)
    if image_column is None:
        _refuse_unmatched_labels(table, finder)
        return False
    return any(map(table.find, options.label)) or bool(label_columns.candidate_columns(table, image_column))


def _refuse_unmatched_labels(sample: LabelTable, finder: ImageFinder) -> None:
    """A table with about a row for each image holds their labels, even if its cells name none of them."""
    if len(sample.columns) < 2 or not re.search("label|truth|train", sample.path.name, re.IGNORECASE):
        return
    rows = len(read_table(sample.path))
    folder_count = len({file.parent for file in finder.files})
    if rows > folder_count and 2 * rows > len(finder.files):
        raise _no_image_column(sample, finder)


def _no_image_column(table: LabelTable, finder: ImageFinder) -> UsageError:
    return UsageError(
        f"no column of {table.path} names images in {finder.root}; give their folder with --set data.image_dir=, "
        "or pass over the table with --set data.layout=class_folders"
    )


def read_lists(train: Sequence[Path], evaluation: Sequence[Path], options: ReadOptions) -> LabelledImages:
    """Read the tables of each split, and find and check the images that they list."""
    first_table = next(path for path in [*train, *evaluation] if not path.is_dir())
    finder = ImageFinder(options.image_dir or options.data_dir or _folder_of_images(first_table))
    skipped: collections.Counter[str] = collections.Counter()
    tables = [_read_split(train, layout.TRAIN, finder, options), _read_split(evaluation, None, finder, options)]
    listed = {str(file) for table in tables if table for file in table.columns[FILE_COLUMN]}
    if train:
        unlisted = {file for file in finder.files if str(file) not in listed}
        unused = unlisted & _images_of(options.unused, finder)
        skipped[folders.UNUSED_TEST] = len(unused)
        skipped[folders.UNLABELLED] = len(unlisted) - len(unused)
    eval_is_test = False
    if tables[0] and not evaluation:
        row_count = len(tables[0])
        tables[0], tables[1], eval_is_test = _divide(tables[0], finder)
        skipped[folders.UNUSED_TEST] += row_count - sum(len(table) for table in tables if table)
    if tables[0] and tables[1]:
        _name_alike(tables[0], tables[1])

    present = [table for table in tables if table]
    submission = _submission(first_table)
    targets = read_targets(present, FILE_COLUMN, options, submission)
    if options.label_kind == "auto" and targets.kind == "single" and _has_a_row_for_each_label(present[0], targets):
        targets = read_targets(present, FILE_COLUMN, dataclasses.replace(options, label_kind="multiple"), submission)
    if not submission:
        _refuse_rival_class_folders(present[0], targets, finder, options)

    remaining_labels = iter(targets.labels)
    splits = []
    for table in tables:
        files, values = _one_row_each(table, next(remaining_labels), targets, options, skipped) if table else ([], [])
        groups = _groups(table, files, targets) if table and options.finds_groups else None
        splits.append(index_files(files, np.asarray(values), options.cache_dir, groups))
    found = labelled_images(splits[0], splits[1], targets.names, decode_file, options, skipped)
    return dataclasses.replace(found, label_kind=targets.kind, label_columns=targets.columns, eval_is_test=eval_is_test)


def _images_of(paths: Sequence[Path], finder: ImageFinder) -> set[Path]:
    """The images in these folders, and those that these tables name."""
    images: set[Path] = set()
    for path in paths:
        if path.is_dir():
            images.update(image_files(path))
            continue
        table = read_table(path)
        column = find_image_column(table, finder, None)
        for cell in [] if column is None else table.columns[column]:
            images.update(finder.find(str(cell), path.parent))
    return images


def _groups(table: LabelTable, files: Sequence[Path], targets: Targets) -> np.ndarray | None:
    paths = map(str, table.columns[FILE_COLUMN])
    stated = dict(zip(paths, label_columns.row_groups(table, targets.columns), strict=True))
    return image_groups(files, stated)


def _refuse_rival_class_folders(table: LabelTable, targets: Targets, finder: ImageFinder, options: ReadOptions) -> None:
    """A table beside class folders may only describe the pictures, as one of their photographers does."""
    is_chosen = options.table_is_named or options.label or options.stored_columns or options.label_kind != "auto"
    is_about_labels = table.path.name == label_columns.ROBOFLOW_TABLE or "label" in table.path.name.lower()
    if is_chosen or is_about_labels or any(map(label_columns.has_usual_name, targets.columns)):
        return
    pairs = set()
    labels = targets.labels[0]
    for row, value in zip(labels.rows, labels.values, strict=True):
        file = str(table.columns[FILE_COLUMN][row])
        if file:
            pairs.add((Path(file).parent, value.tobytes()))
    parents = {parent for parent, _ in pairs}
    names = sorted({parent.name for parent in parents if _may_be_class_folder(parent, finder)})
    say_the_same = len(pairs) == len(parents) == len({value for _, value in pairs})
    if len(names) > 1 and not say_the_same:
        raise UsageError(
            f"the labels could be the folders, such as {names[0]} and {names[1]}, or {', '.join(targets.columns)} in "
            f"{table.path}; choose with --set data.layout=class_folders or --set data.label=NAME"
        )


def _may_be_class_folder(folder: Path, finder: ImageFinder) -> bool:
    is_storage = _STORAGE_FOLDER.search(folder.name) or layout.is_picture_folder(folder, is_alone=False)
    return not (is_storage or folder == finder.root or layout.is_plain_split(folder.name))


def _folder_of_images(table: Path) -> Path:
    """A table lies beside its images' folders, or in a folder of its own beside them."""
    is_apart = not layout.has_images(table.parent) and _LABELS_FOLDER.fullmatch(table.absolute().parent.name)
    return table.absolute().parent.parent if is_apart else table.parent


def _submission(table: Path) -> LabelTable | None:
    samples = [path for path in entries(table.parent) if is_table(path) and _SUBMISSION.search(path.name)]
    samples = [path for path in samples if "sample" in path.name.lower()]
    return read_table(samples[0], sample=True) if samples else None


def _read_split(
    paths: Sequence[Path], split: str | None, finder: ImageFinder, options: ReadOptions
) -> LabelTable | None:
    """One table for a whole split, with `FILE_COLUMN` for its column of images. A missing image is empty there."""
    if not paths:
        return None
    if paths[0].is_dir():
        by_class = folders.list_classes(paths, options).images
        files: list[Cell] = [str(file) for name in by_class for file in by_class[name]]
        names: list[Cell] = [name for name in by_class for _ in by_class[name]]
        return LabelTable(paths[0], {FILE_COLUMN: files, "label": names}, list(map(str, files)))
    first, *others = (_with_files(read_table(path), split, finder, options) for path in paths)
    for table in others:
        if table.columns.keys() != first.columns.keys():
            raise UsageError(f"{first.path} and {table.path} are of one split, but have different columns")
        for name, cells in table.columns.items():
            first.columns[name] += cells
        first.places += [f"and then {table.where(row)}" for row in range(len(table))]
    return first


def _finder_for(table: LabelTable, split: str | None, usual: ImageFinder, options: ReadOptions) -> ImageFinder:
    """A table outside the data's folder may have images of its own. Those of an evaluation table come first."""
    if options.image_dir or table.path.absolute().is_relative_to(usual.root.absolute()):
        return usual
    if split == layout.TRAIN and find_image_column(table, usual, None):
        return usual
    own = ImageFinder(_folder_of_images(table.path))
    return own if find_image_column(table, own, None) else usual


def _with_files(table: LabelTable, split: str | None, finder: ImageFinder, options: ReadOptions) -> LabelTable:
    finder = _finder_for(table, split, finder, options)
    if options.image_column:
        table.require(options.image_column, "data.image_column")
    column = find_image_column(table, finder, options.image_column)
    if column is None:
        raise _no_image_column(table, finder)
    last_cell = str(table.columns[column][-1]) if len(table) else ""
    if _TOTAL.fullmatch(last_cell) and not finder.find(last_cell, table.path.parent):
        table = table.take(range(len(table) - 1))
    cells = [str(cell) for cell in table.columns.pop(column)]
    named_split = layout.split_named(table.path.name) or layout.split_named(table.path.parent.name)
    stated = label_columns.row_splits(table)
    splits = stated[1] if stated else [named_split or split or layout.VALIDATION] * len(table)
    choices = [finder.find(cell, table.path.parent) if cell else [] for cell in cells]
    # Where splits use the same names, the namesake in another split is no stand-in for a missing image.
    names_recur = any(len({finder.split_of(file) for file in files}) > 1 for files in choices)

    files: list[Cell] = []
    for row, candidates in enumerate(choices):
        own = [file for file in candidates if finder.split_of(file) == splits[row]]
        if own or names_recur:
            candidates = own or [file for file in candidates if finder.split_of(file) is None]
        if len(candidates) > 1:
            candidates = _likeliest(candidates, table, row)
        if len(candidates) > 1:
            raise UsageError(
                f"{table.where(row)}: {cells[row]} could be {candidates[0]} or {candidates[1]}; "
                "give the images' folder with --set data.image_dir="
            )
        files.append(str(candidates[0]) if candidates else "")
        if not candidates:
            table.places[row] += f" ({cells[row]})"
    table.columns[FILE_COLUMN] = files
    return table


def _likeliest(candidates: list[Path], table: LabelTable, row: int) -> list[Path]:
    """Of images with one name: those beside the table, and those in a folder that another cell of the row names."""
    candidates = [file for file in candidates if file.parent == table.path.parent] or candidates
    other_cells = {str(cells[row]) for cells in table.columns.values()}
    return [file for file in candidates if file.parent.name in other_cells] or candidates


def _divide(table: LabelTable, finder: ImageFinder) -> tuple[LabelTable, LabelTable | None, bool]:
    """Split a lone table by its own column of splits, or by its images' folders. Also say if `test` is evaluated."""
    stated = label_columns.row_splits(table)
    if stated:
        splits: Sequence[str | None] = stated[1]
    else:
        splits = [finder.split_of(Path(str(file))) if file else layout.TRAIN for file in table.columns[FILE_COLUMN]]
    rows = {split: [row for row, own in enumerate(splits) if own == split] for split in set(splits)}
    if None in rows or layout.TRAIN not in rows or len(rows) == 1:
        return table, None, False
    evaluated = layout.VALIDATION if layout.VALIDATION in rows else layout.TEST
    return table.take(rows[layout.TRAIN]), table.take(rows[evaluated]), evaluated == layout.TEST


def _name_alike(train: LabelTable, evaluation: LabelTable) -> None:
    """Where the splits share no column, as class folders and a table do not, match their labels up."""
    ours = label_columns.candidate_columns(train, FILE_COLUMN)
    if len(ours) != 1 or evaluation.find(ours[0]):
        return
    classes = set(map(str, train.columns[ours[0]]))
    for name in label_columns.candidate_columns(evaluation, FILE_COLUMN):
        if classes.issuperset(map(str, evaluation.columns[name])):
            evaluation.columns[ours[0]] = evaluation.columns[name]
            return


def _has_a_row_for_each_label(table: LabelTable, targets: Targets) -> bool:
    labels = targets.labels[0]
    files = [str(table.columns[FILE_COLUMN][row]) for row in labels.rows]
    pairs = {(file, label) for file, label in zip(files, labels.values.tolist(), strict=True) if file}
    images = len({file for file, _ in pairs})
    return len(pairs) - images > max(1, _LEAST_SHARE_WITH_SEVERAL_ROWS * images)


def _one_row_each(
    table: LabelTable, labels: Labels, targets: Targets, options: ReadOptions, skipped: collections.Counter[str]
) -> tuple[list[Path], np.ndarray]:
    """The images that have a label, each once, and their labels. What is left out is counted in `skipped`."""
    skipped[folders.UNLABELLED] += len(table) - len(labels.rows)
    values = labels.values.copy()
    first_positions: dict[str, int] = {}
    missing = []
    for position, row in enumerate(labels.rows):
        file = str(table.columns[FILE_COLUMN][row])
        if not file:
            missing.append(table.where(row))
            continue
        first = first_positions.setdefault(file, position)
        if first == position:
            continue
        if np.array_equal(values[first], values[position]):
            skipped[REPEATED_ROWS] += 1
        elif targets.kind == "multiple":
            values[first] |= values[position]
        else:
            raise UsageError(
                f"{table.where(row)}: {file} has another label on {table.places[labels.rows[first]]}; "
                "remove one, or --set data.label_kind=multiple if both apply"
            )
    if missing and not options.skip_bad:
        raise UsageError(
            f"{len(missing)} listed image(s) are missing; add them, or skip them with --set data.skip_bad=true:"
            f"{listing(missing)}"
        )
    skipped[MISSING_IMAGES] += len(missing)
    return [Path(file) for file in first_positions], values[list(first_positions.values())]


READER = Reader(recognizes=is_table, read=read_lists)
