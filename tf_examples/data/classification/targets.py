"""Turns the label columns of tables into the arrays that are trained on."""

from __future__ import annotations

import collections
import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tf_examples.data.classification import label_columns
from tf_examples.data.classification.label_columns import flag_of, is_missing, plain_name
from tf_examples.data.classification.label_table import FILE_COLUMN, LabelTable
from tf_examples.data.classification.labelled import LabelKind, ReadOptions, names_by_index
from tf_examples.data.classification.labels_file import MAX_CLASSES
from tf_examples.data.numbers import parse_number
from tf_examples.errors import UsageError, suggest

# Several labels take a byte for each image and class.
MAX_LABEL_CELLS = 2_000_000_000
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Labels:
    """The labels of one split.

    Attributes:
        rows: The table's rows that have a label.
        values: For each of them a class index (int64), a 0 or 1 for each class (uint8), or numbers (float32).
    """

    rows: list[int]
    values: np.ndarray


@dataclass(frozen=True)
class Targets:
    """What is to be predicted.

    Attributes:
        kind: One class, several, or numbers.
        columns: The columns that hold it.
        names: The classes, or the names of the numbers.
        labels: Those of each table.
    """

    kind: LabelKind
    columns: list[str]
    names: list[str]
    labels: list[Labels]


def read_targets(
    tables: Sequence[LabelTable], image_column: str | None, options: ReadOptions, submission: LabelTable | None = None
) -> Targets:
    """Decide on the first table what the labels are, unless `options` say so, and read them from every table.

    A later table that lacks the columns, as a competition's test set does, has no labelled rows.
    """
    first = tables[0]
    if options.label:
        columns = [first.require(name, "data.label") for name in options.label]
    elif options.stored_columns and all(first.find(name) for name in options.stored_columns):
        columns = list(options.stored_columns)
    else:
        columns = label_columns.choose_label_columns(first, image_column, submission)
    kind = options.label_kind
    if kind == "auto":
        kind = label_columns.choose_kind(first, columns, submission)

    if kind == "number":
        if options.stored_columns and len(columns) != len(options.stored_columns):
            raise UsageError(f"{first.path} should have the run's columns, {', '.join(options.stored_columns)}")
        return Targets(kind, columns, columns, [_read_numbers(table, columns, options.decimal) for table in tables])

    are_flags = len(columns) > 1 or first.path.name == label_columns.ROBOFLOW_TABLE
    declared = sorted(columns) if are_flags else first.class_names.get(columns[0], [])
    known = {*declared, *(options.classes or ())}
    named = [
        _read_flags(table, columns) if are_flags else _read_names(table, columns[0], kind, known) for table in tables
    ]
    classes = options.classes or {name: index for index, name in enumerate(declared or _found_classes(named))}
    if not 0 < len(classes) <= MAX_CLASSES:
        raise UsageError(f"{first.path} has {len(classes):,} classes, and should have 1 to {MAX_CLASSES:,}")
    labels = [_encode(table, names, classes, kind) for table, names in zip(tables, named, strict=True)]
    return Targets(kind, columns, names_by_index(classes), labels)


def _read_names(table: LabelTable, name: str, kind: LabelKind, known: set[str]) -> dict[int, list[str]]:
    """The class names of each row that has a label."""
    column = table.find(name)
    cells = table.columns[column] if column else []
    is_declared = column in table.class_names
    if all(map(is_missing, cells)):
        return {}
    texts = [cell for cell in cells if isinstance(cell, str) and cell not in known]
    separator = label_columns.list_separator(texts) if kind == "multiple" else None
    names = {}
    for row, cell in enumerate(cells):
        if isinstance(cell, list):
            names[row] = cell if is_declared else [plain_name(item) for item in cell if item]
        elif cell in known:
            names[row] = [cell]
        elif kind == "multiple":
            names[row] = [] if is_missing(cell) else list(map(plain_name, label_columns.split_list(cell, separator)))
        elif not is_missing(cell):
            names[row] = [plain_name(cell)]
    return names


def _read_flags(table: LabelTable, columns: list[str]) -> dict[int, list[str]]:
    """The same from a column for each class. Roboflow leaves out the column of a class that a split lacks."""
    present = {name: table.columns[table.require(name, "data.label")] for name in columns if table.find(name)}
    if all(all(map(is_missing, cells)) for cells in present.values()):
        return {}
    if table.path.name == label_columns.ROBOFLOW_TABLE:
        others = [name for name in table.columns if name not in [FILE_COLUMN, *map(table.find, columns)]]
        present |= {name: table.columns[name] for name in others}
    elif len(present) < len(columns):
        table.require(next(name for name in columns if name not in present), "data.label")
    names: dict[int, list[str]] = {row: [] for row in range(len(table))}
    for name, cells in present.items():
        for row, cell in enumerate(cells):
            flag = flag_of(cell)
            if flag is None:
                raise UsageError(f"{table.where(row)}: {name} should be 0 or 1, not {cell!r}")
            if flag:
                names[row].append(name)
    return names


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _found_classes(named: list[dict[int, list[str]]]) -> list[str]:
    """Each class in its commonest spelling, sorted. Numbers are sorted by value."""
    counts: collections.Counter[str] = collections.Counter()
    for names_by_row in named:
        for names in names_by_row.values():
            counts.update(names)
    spellings: dict[str, str] = {}
    for name, _ in counts.most_common():
        # A single letter's case is its meaning, as in a set of handwritten letters.
        spellings.setdefault(name if len(name) == 1 else _key(name), unicodedata.normalize("NFC", name))
    classes = sorted(spellings.values())
    return sorted(classes, key=int) if all(name.removeprefix("-").isdecimal() for name in classes) else classes


def _encode(table: LabelTable, named: dict[int, list[str]], classes: Mapping[str, int], kind: LabelKind) -> Labels:
    count = max(classes.values()) + 1
    indices = {_key(plain_name(name)): index for name, index in classes.items()}
    if not any(name.isdecimal() for name in classes):
        # The table has the classes' numbers, and a labels file their names.
        indices |= {str(index): index for index in classes.values()}

    def index_of(name: str, row: int) -> int:
        index = classes.get(name, indices.get(_key(name)))
        if index is None:
            raise UsageError(f"{table.where(row)}: the class {name} is unknown; {suggest(name, classes)}")
        return index

    if kind == "single":
        rows = [row for row, names in named.items() if names]
        for row in rows:
            if len(named[row]) > 1:
                raise UsageError(f"{table.where(row)} has several labels; train with --set data.label_kind=multiple")
        return Labels(rows, np.array([index_of(named[row][0], row) for row in rows], np.int64))
    if len(named) * count > MAX_LABEL_CELLS:
        raise UsageError(f"{table.path}: its images times its classes are over the limit of {MAX_LABEL_CELLS:,}")
    values = np.zeros((len(named), count), np.uint8)
    for position, (row, names) in enumerate(named.items()):
        values[position, [index_of(name, row) for name in names]] = 1
    return Labels(list(named), values)


def _read_numbers(table: LabelTable, columns: list[str], decimal: str | None) -> Labels:
    if not any(table.find(name) for name in columns):
        return Labels([], np.zeros((0, len(columns)), np.float32))
    values = np.full((len(table), len(columns)), np.nan)
    for position, name in enumerate(columns):
        cells = [str(cell) for cell in table.columns[table.require(name, "data.label")]]
        mark = decimal or _decimal_mark(table, cells)
        for row, cell in enumerate(cells):
            value = math.nan if is_missing(cell) else parse_number(cell, mark)
            if value is None or abs(value) > _LARGEST_FLOAT32:
                raise UsageError(f"{table.where(row)}: {cell!r} in {name} is not a finite number")
            values[row, position] = value
    rows = np.flatnonzero(~np.isnan(values).any(axis=1))
    return Labels(rows.tolist(), values[rows].astype(np.float32))


def _decimal_mark(table: LabelTable, cells: list[str]) -> str:
    """The mark of the first cell that only one mark explains."""
    marked = [row for row, cell in enumerate(cells) if "," in cell or "." in cell]
    for row in marked:
        fitting = [mark for mark in ".," if parse_number(cells[row], mark) is not None]
        if len(fitting) == 1:
            return fitting[0]
    if marked and table.separator != "," and (table.separator == ";" or "," in cells[marked[0]]):
        raise UsageError(
            f"{table.where(marked[0])}: {cells[marked[0]]} could be a fraction or thousands; "
            "give the mark with --set data.decimal=, or ."
        )
    return "."
