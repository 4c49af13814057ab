"""A table of texts in any format, opened so that its columns can be chosen before its rows are read."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data.lines import plain_suffix
from tf_examples.data.quotes import Row
from tf_examples.data.readers import find_reader
from tf_examples.data.text.rows import Skipped
from tf_examples.data.text.table_readers import DELIMITED, JSON_LINES, TEXT_TABLE, Cell, NumberedRow
from tf_examples.data.totals import without_totals
from tf_examples.errors import UsageError, suggest

# The columns are chosen from this many rows.
_SAMPLE_ROWS = 200

# Some cells of each column, by the column's key.
Columns = Mapping[str, Sequence[Cell]]


@dataclass(frozen=True)
class TextTable:
    """One file.

    Attributes:
        columns: The first cells of each column.
        rows: All of the rows. They can be read once.
        is_delimited: Whether it is a CSV or TSV file, and so may come from a spreadsheet.
    """

    columns: Columns
    rows: Iterator[NumberedRow]
    is_delimited: bool

    def rows_without_totals(self, skipped: Skipped) -> Iterator[NumberedRow]:
        """Yield `rows`, except those in which a spreadsheet adds up the others. These are counted."""
        if not self.is_delimited:
            yield from self.rows
            return
        plain_rows = (Row(line, [str(cells[key]) for key in self.columns]) for line, cells in self.rows)
        for line, values in without_totals(plain_rows, skipped):
            yield line, dict(zip(self.columns, values, strict=True))


def open_text_table(path: Path, known_columns: Sequence[str]) -> TextTable:
    """Start to read a file. `known_columns` are names that mark a row as its header."""
    # A file that the user named outright may have any suffix.
    fallback = JSON_LINES if plain_suffix(path) == ".json" else DELIMITED
    reader = find_reader(TEXT_TABLE, path) or fallback
    rows: Iterator[NumberedRow] = iter(reader.read(path, known_columns))
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    if not sample:
        raise UsageError(f"{path} has no rows")
    _, first_row = sample[0]
    columns = {}
    for key in filter(None, first_row):
        columns[key] = [cells.get(key, "") for _, cells in sample]
    return TextTable(columns, itertools.chain(sample, rows), is_delimited=reader is DELIMITED)


def cell_in(cells: Mapping[str, Cell], key: str, location: str) -> str | tuple[str, ...]:
    """Return a row's value, or list of values, in one column. `location` names the row in a message."""
    if key not in cells:
        raise UsageError(f"{location}: there is no {key}; {suggest(key, cells)}")
    cell = cells[key]
    if cell is None:
        raise UsageError(f"{location}: {key} holds objects or nested lists, where a value or a list of them should be")
    return cell


def text_in(cells: Mapping[str, Cell], key: str, location: str) -> str:
    """Return a row's text in one column. A list of words or sentences is joined."""
    cell = cell_in(cells, key, location)
    return cell if isinstance(cell, str) else " ".join(cell)
