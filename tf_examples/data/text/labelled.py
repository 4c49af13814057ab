"""Texts with labels, in GLUE's files or any other table. This module finds the columns that hold them."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tf_examples.data import hugging_face
from tf_examples.data.delimited import MISSING, column_key
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.readers import find_reader
from tf_examples.data.tables.cells import missing_labels
from tf_examples.data.text.rows import Skipped
from tf_examples.data.text.table_readers import TEXT_TABLE, UNLABELLED, Cell
from tf_examples.data.text.tables import Columns, TextTable, cell_in, open_text_table, text_in
from tf_examples.errors import UsageError

# The reason under which such rows are counted.
WITHOUT_LABEL = "texts without a label"

# The usual names, in the order in which they are looked for.
_LABEL_COLUMNS = (
    "label",
    "gold_label",
    "quality",
    "is_duplicate",
    "target",
    "class",
    "sentiment",
    "category",
    "score",
    "labels",
    "tags",
)
_TEXT_COLUMNS = (
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("1_string", "2_string"),
    ("question", "sentence"),
    ("premise", "hypothesis"),
    ("source", "target"),
    ("input", "output"),
    ("sentence",),
    ("text",),
    ("review",),
)
# Runs of format 1 refuse these labels, and take any other for a class.
_MISSING_LABELS = ("", "?", "-")
_FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
# A list as a data frame writes it into a CSV cell: ['a', 'b'], ["a","b"] or [1 2].
_LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,'"][^,]*)""")
_NUMBERS = re.compile(r"[-\d.,\s]*")
# A number as NumPy's `savetxt` writes it.
_WITH_EXPONENT = re.compile(r"[-+]?\d(\.\d+)?[eE][-+]\d\d")
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_LEAST_SHARE_OF_UNIQUE_IDS = 0.9

Label = str | tuple[str, ...]


class LabelledText(NamedTuple):
    """One row of a table: where it is, its one or two texts, and its label or labels, if those were asked for."""

    path: Path
    line: int
    texts: tuple[str, ...]
    label: Label


def is_text_table(path: Path) -> bool:
    """Return whether a file in a data folder is to be read as a table of texts."""
    return not path.name.lower().startswith(("readme", "license")) and find_reader(TEXT_TABLE, path) is not None


def read_labelled(
    paths: Sequence[Path],
    text_columns: Sequence[str],
    label_column: str | None,
    skipped: Skipped | None = None,
    *,
    verbatim: bool = False,
) -> Iterator[LabelledText]:
    """Read the labelled rows of some tables.

    Args:
        paths: The files.
        text_columns: The one or two columns with the text. If empty, see `find_text_columns`.
        label_column: The column with the label. If None, the usual names are looked for.
        skipped: Counts the rows that are not examples.
        verbatim: Whether every row is an example, and a list is one label, as in runs of format 1.

    Example:
        >>> next(read_labelled([Path("SST-2/dev.tsv")], [], None)).label
        '1'
    """
    skipped = collections.Counter() if skipped is None else skipped
    has_examples = False
    for path in paths:
        # Runs of format 1 took a header with unusual names above categories for a row.
        table = _open(path, [*text_columns, "column_1"] if verbatim else text_columns, label_column)
        text_keys = find_text_columns(table.columns, text_columns, label_column)
        label_key = _label_key(path, table.columns, text_keys, label_column)
        has_named_classes = bool(_class_names(path, label_key))
        flag_keys = _flag_keys(path, table.columns, text_keys, label_column)
        missing = missing_labels(set(map(str, table.columns.get(label_key, ()))))
        rows = table.rows if verbatim else table.rows_without_totals(skipped)
        for line, cells in rows:
            location = f"{path}, line {line}"
            texts = tuple(text_in(cells, key, location) for key in text_keys)
            label = _flagged(cells, flag_keys, location) if flag_keys else cell_in(cells, label_key, location)
            if verbatim and isinstance(label, tuple):
                label = str(list(label))
            if has_named_classes:
                is_unlabelled = label in (UNLABELLED, "")
            else:
                is_unlabelled = not verbatim and isinstance(label, str) and label.lower() in missing
            if is_unlabelled:
                skipped[WITHOUT_LABEL] += 1
            elif verbatim and label in _MISSING_LABELS:
                raise UsageError(f"{location}: the label is missing")
            else:
                has_examples = True
                yield LabelledText(path, line, texts, label if verbatim else _as_meant(label))
    if paths and not has_examples:
        raise UsageError(f"{paths[0]} has no labels: the label is missing in every row; see data.label")


def read_texts(path: Path, text_columns: Sequence[str], label_column: str | None) -> Iterator[LabelledText]:
    """Read every row of a table without its label. A `.txt` file has one text on each line."""
    if plain_suffix(path) == ".txt":
        for line, text in read_lines(path):
            if text.strip():
                yield LabelledText(path, line, (text.strip(),), "")
        return
    table = _open(path, text_columns, label_column)
    text_keys = find_text_columns(table.columns, text_columns, label_column)
    for line, cells in table.rows:
        texts = tuple(text_in(cells, key, f"{path}, line {line}") for key in text_keys)
        yield LabelledText(path, line, texts, "")


def declared_classes(path: Path, text_columns: Sequence[str], label_column: str | None) -> list[str]:
    """Return the classes that a Hugging Face shard states, or that have a column of 0 and 1 each, in their order."""
    columns = _open(path, text_columns, label_column).columns
    text_keys = find_text_columns(columns, text_columns, label_column)
    flag_keys = _flag_keys(path, columns, text_keys, label_column)
    return flag_keys or _class_names(path, _label_key(path, columns, text_keys, label_column))


def label_and_rivals(path: Path, text_columns: Sequence[str], label_column: str | None) -> tuple[str, list[str]]:
    """Return the key of a table's label column, and those of its other columns that hold categories."""
    columns = _open(path, text_columns, label_column).columns
    text_keys = find_text_columns(columns, text_columns, label_column)
    label_key = _label_key(path, columns, text_keys, label_column)
    return label_key, [key for key in columns if key not in (label_key, *text_keys) and _are_categories(columns[key])]


def count_if_unlabelled(
    paths: Sequence[Path], labelled: Path, text_columns: Sequence[str], label_column: str | None
) -> int:
    """Return the number of rows of a split that has no labels, as a challenge's test split does, and otherwise 0.

    Args:
        paths: The split's files.
        labelled: A file of the training split, which shows what the label's column is.
        text_columns: As for `read_labelled`.
        label_column: As for `read_labelled`.
    """
    training_columns = _open(labelled, text_columns, label_column).columns
    text_keys = find_text_columns(training_columns, text_columns, label_column)
    label_key = _label_key(labelled, training_columns, text_keys, label_column)
    # The training file's names mark the header of a file that has no usual ones.
    known_columns = [key for key in text_keys if not key.startswith("column_")]
    count = 0
    for path in paths:
        table = _open(path, [*text_columns, *known_columns], label_column)
        if label_key not in table.columns and _find_label_column(table.columns, None):
            return 0
        for _, cells in table.rows:
            if str(cells.get(label_key, "")).lower() not in (UNLABELLED, f"{UNLABELLED}.0", *MISSING):
                return 0
            count += 1
    return count


def find_text_columns(columns: Columns, named: Sequence[str], label_column: str | None) -> list[str]:
    """Return the keys of the text columns: those that are named, else the usual ones, else the longest column."""
    if named:
        return [column_key(name) for name in named]
    label = _find_label_column(columns, label_column)
    lengths = {key: sum(len(cell or "") for cell in cells) for key, cells in columns.items() if key != label}
    for usual in _TEXT_COLUMNS:
        if set(usual).issubset(lengths):
            return list(usual)
    return [max(lengths, key=lengths.__getitem__, default="text")]


def guessed_text_column(path: Path, label_column: str | None) -> str | None:
    """Return the name of a table's text column, if only its length shows that it is the one."""
    key, *others = find_text_columns(_open(path, [], label_column).columns, [], label_column)
    is_usual = bool(others) or (key,) in _TEXT_COLUMNS
    return None if is_usual or key.startswith("column_") else key


def has_column(path: Path, key: str) -> bool:
    """Return whether a file is a table with a column of this name."""
    return plain_suffix(path) != ".txt" and key in _open(path, [key], None).columns


def _open(path: Path, text_columns: Sequence[str], label_column: str | None) -> TextTable:
    known_columns = [*text_columns, *_LABEL_COLUMNS, *itertools.chain.from_iterable(_TEXT_COLUMNS)]
    if label_column:
        known_columns.append(label_column)
    return open_text_table(path, known_columns)


def _class_names(path: Path, key: str) -> list[str]:
    names = hugging_face.class_names(path) if hugging_face.is_shard(path) else {}
    return next((found for column, found in names.items() if column_key(column) == key), [])


def _as_meant(label: Label) -> Label:
    """A cell may spell out a list, or write a plain number with an exponent."""
    if isinstance(label, str) and _WITH_EXPONENT.fullmatch(label):
        return str(float(label))
    if isinstance(label, tuple) or not (label.startswith("[") and label.endswith("]")):
        return label
    inside = label[1:-1]
    if _NUMBERS.fullmatch(inside):
        return tuple(inside.replace(",", " ").split())
    return tuple("".join(groups).strip() for groups in _LIST_ITEM.findall(inside))


def _find_label_column(columns: Columns, named: str | None) -> str | None:
    if named:
        return column_key(named)
    return next((key for key in _LABEL_COLUMNS if key in columns), None)


def _label_key(path: Path, columns: Columns, text_keys: Sequence[str], named: str | None) -> str:
    """Where no column has a usual name, the label is in the only one that names classes, or that is not text."""
    usual = _find_label_column(columns, named)
    if usual:
        return usual
    others = [key for key in columns if key not in text_keys]
    others = [key for key in others if _class_names(path, key)] or others
    if len(others) == 1:
        return others[0]
    flag_keys = _flag_keys(path, columns, text_keys, named)
    if flag_keys:
        return flag_keys[0]
    # CoLA has no header. Its columns are a source, the label, the author's own mark and the text.
    if len(others) == 3 and "column_2" in columns and set(columns["column_2"]) <= {"0", "1"}:
        return others[1]
    categories = [key for key in others if _are_categories(columns[key])]
    # Every other column must be empty or tell the rows apart, as an id or a title does.
    if len(categories) == 1 and all(key in categories or _is_no_label(columns[key]) for key in others):
        return categories[0]
    raise UsageError(f"{path}: name the label with --set data.label=NAME; the columns are {', '.join(columns)}")


def _flag_keys(path: Path, columns: Columns, text_keys: Sequence[str], named: str | None) -> list[str]:
    """The columns of a table that has a 0 or a 1 for each class, and nothing else that could be the label."""
    others = [key for key in columns if key not in text_keys]
    if _find_label_column(columns, named) or "column_1" in columns:
        return []
    flags = [key for key in others if _are_flags(columns[key])]
    has_only_flags = len(flags) > 1 and all(key in flags or _is_no_label(columns[key]) for key in others)
    return flags if has_only_flags and not any(_class_names(path, key) for key in others) else []


def _are_flags(cells: Sequence[Cell]) -> bool:
    values = {str(cell).lower() for cell in cells} - {"", UNLABELLED}
    return bool(values) and values.issubset(_FLAGS)


def _flagged(cells: Mapping[str, Cell], keys: Sequence[str], location: str) -> Label:
    """Those of `keys` that have a 1 in this row. An empty text if the row has no label."""
    values = {key: str(cell_in(cells, key, location)).lower() for key in keys}
    if set(values.values()) <= {"", UNLABELLED}:
        return ""
    for key, value in values.items():
        if value and value not in _FLAGS:
            raise UsageError(f"{location}: {key} should be 0 or 1, not {value}")
    return tuple(key for key, value in values.items() if _FLAGS.get(value))


def _are_categories(cells: Sequence[Cell]) -> bool:
    return "" not in cells and 1 < len(set(cells)) <= len(cells) / 2


def _is_no_label(cells: Sequence[Cell]) -> bool:
    filled = [str(cell) for cell in cells if cell]
    are_scores = any(_FRACTION.fullmatch(cell) for cell in filled)
    return not are_scores and len(set(filled)) >= _LEAST_SHARE_OF_UNIQUE_IDS * len(filled)
