"""Texts with labels, in GLUE's files or any other table. This module finds the columns that hold them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.delimited import column_key
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.readers import Reader, find_reader
from tf_examples.data.text.table_readers import DELIMITED, JSON_LINES, TEXT_TABLE, NumberedRow
from tf_examples.errors import UsageError, suggest

# The usual names, in the order in which they are looked for.
_LABEL_COLUMNS = ("label", "gold_label", "quality", "is_duplicate", "target", "class", "sentiment", "category", "score")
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
_MISSING_LABELS = ("", "?", "-")
# The columns are chosen from this many rows.
_SAMPLE_ROWS = 200

# Some cells of each column, by the column's key.
Columns = Mapping[str, Sequence[str]]


class LabelledText(NamedTuple):
    """One row of a table: where it is, its one or two texts, and its label, which is empty if none was asked for."""

    path: Path
    line: int
    texts: tuple[str, ...]
    label: str


def is_text_table(path: Path) -> bool:
    """Return whether a file in a data folder is to be read as a table of texts."""
    return not path.name.lower().startswith(("readme", "license")) and find_reader(TEXT_TABLE, path) is not None


def read_labelled(
    paths: Sequence[Path], text_columns: Sequence[str], label_column: str | None, with_labels: bool = True
) -> Iterator[LabelledText]:
    """Read the rows of some tables.

    Args:
        paths: The files.
        text_columns: The one or two columns with the text. If empty, see `find_text_columns`.
        label_column: The column with the label. If None, the usual names are looked for.
        with_labels: If false, no label is needed, and a `.txt` file has one text on each line.

    Example:
        >>> next(read_labelled([Path("SST-2/dev.tsv")], [], None)).label
        '1'
    """
    for path in paths:
        if not with_labels and plain_suffix(path) == ".txt":
            yield from _read_plain_lines(path)
        else:
            yield from _read_table(path, text_columns, label_column, with_labels)


def find_text_columns(columns: Columns, named: Sequence[str], label_column: str | None) -> list[str]:
    """Return the keys of the text columns: those that are named, else the usual ones, else the longest column."""
    if named:
        return [column_key(name) for name in named]
    label = _find_label_column(columns, label_column)
    lengths = {key: sum(map(len, cells)) for key, cells in columns.items() if key != label}
    for usual in _TEXT_COLUMNS:
        if set(usual).issubset(lengths):
            return list(usual)
    return [max(lengths, key=lengths.__getitem__, default="text")]


def _read_plain_lines(path: Path) -> Iterator[LabelledText]:
    for line, text in read_lines(path):
        if text.strip():
            yield LabelledText(path, line, (text.strip(),), "")


def _read_table(
    path: Path, text_columns: Sequence[str], label_column: str | None, with_labels: bool
) -> Iterator[LabelledText]:
    known_columns = [*text_columns, *_LABEL_COLUMNS, *itertools.chain.from_iterable(_TEXT_COLUMNS)]
    if label_column:
        known_columns.append(label_column)
    rows: Iterator[NumberedRow] = iter(_reader_of(path).read(path, known_columns))
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    if not sample:
        raise UsageError(f"{path} has no rows")

    columns = _by_column([cells for _, cells in sample])
    text_keys = find_text_columns(columns, text_columns, label_column)
    label_key = None
    if with_labels:
        label_key = _find_label_column(columns, label_column) or _only_other_column(path, columns, text_keys)

    for line, cells in itertools.chain(sample, rows):
        texts = tuple(_cell(cells, key, path, line) for key in text_keys)
        label = ""
        if label_key is not None:
            label = _cell(cells, label_key, path, line)
            if label in _MISSING_LABELS:
                raise UsageError(f"{path}, line {line}: the label is missing")
        yield LabelledText(path, line, texts, label)


def _reader_of(path: Path) -> Reader:
    """A file that the user named outright may have any suffix."""
    fallback = JSON_LINES if plain_suffix(path) == ".json" else DELIMITED
    return find_reader(TEXT_TABLE, path) or fallback


def _by_column(rows: Sequence[Mapping[str, str]]) -> Columns:
    columns = {}
    for key in rows[0]:
        if key:
            columns[key] = [cells.get(key, "") for cells in rows]
    return columns


def _find_label_column(columns: Columns, named: str | None) -> str | None:
    if named:
        return column_key(named)
    return next((key for key in _LABEL_COLUMNS if key in columns), None)


def _only_other_column(path: Path, columns: Columns, text_keys: Sequence[str]) -> str:
    """Where no column has a usual name, the label is in the only one that is not text."""
    others = [key for key in columns if key not in text_keys]
    if len(others) == 1:
        return others[0]
    # CoLA has no header. Its columns are a source, the label, the author's own mark and the text.
    if len(others) == 3 and "column_2" in columns and set(columns["column_2"]) <= {"0", "1"}:
        return others[1]
    raise UsageError(f"{path}: name the label with --set data.label=NAME; the columns are {', '.join(columns)}")


def _cell(cells: Mapping[str, str], key: str, path: Path, line: int) -> str:
    if key not in cells:
        raise UsageError(f"{path}, line {line}: there is no {key}; {suggest(key, cells)}")
    return cells[key]
