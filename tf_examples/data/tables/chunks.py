"""A table as every reader returns it: some rows at a time, column by column."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tf_examples.data.delimited import column_key
from tf_examples.errors import UsageError, suggest

# Text as it was typed, or numbers with NaN for missing.
Column = Sequence[str] | np.ndarray

CHUNK_ROWS = 32_768


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table.

    Attributes:
        columns: Equally long columns, each under the `column_key` of its name.
        origin: Where the rows are from, usually a file's path.
        row_numbers: The number by which messages and predictions name each row.
        unit: What those numbers count, such as `line` or `row`.
        separator: The character between cells, if the rows are from a text file.
        skipped: How many rows the reader left out, by reason.
        had_index: Whether the reader left out a column without a name, which is a data frame's index.
    """

    columns: dict[str, Column]
    origin: str
    row_numbers: Sequence[int]
    unit: str = "row"
    separator: str = ""
    skipped: Mapping[str, int] = field(default_factory=dict)
    had_index: bool = False

    def __len__(self) -> int:
        return len(self.row_numbers)

    def column(self, name: str) -> Column:
        """Return a column, or raise a `UsageError` that suggests the nearest name."""
        if name not in self.columns:
            raise UsageError(f"{self.origin} has no column {name}; {suggest(name, self.columns)}")
        return self.columns[name]

    def take(self, rows: np.ndarray) -> Chunk:
        """Return the rows at the indices `rows`."""
        columns: dict[str, Column] = {}
        for name, column in self.columns.items():
            columns[name] = column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows]
        return replace(self, columns=columns, row_numbers=[self.row_numbers[row] for row in rows])

    def where(self, row: int) -> str:
        """Return the start of a message about a row, such as `train.csv, line 7`."""
        return f"{self.origin}, {self.unit} {self.row_numbers[row]}"


@dataclass(frozen=True)
class Table:
    """Rows that can be read again and again.

    Attributes:
        chunks: Reads the rows from the start.
        identity: Changes whenever the contents may have. Entries in the cache are named after it.
    """

    chunks: Callable[[], Iterator[Chunk]]
    identity: str


@dataclass(frozen=True)
class ColumnHints:
    """What is known about the columns before a file is read.

    Attributes:
        names: The names of all columns, for a file without a header.
        label_names: Names that the label may have, by which a header can be recognised.
        tidy: The recipe's `data.tidy`: whether rows of totals are left out, and numbered classes get their names.
    """

    names: Sequence[str] | None = None
    label_names: Collection[str] = ()
    tidy: bool = True


def unique_keys(names: Sequence[str], origin: Path | str) -> list[str]:
    """Return the `column_key` of each name, or raise a `UsageError` if two are the same. Empty names may repeat."""
    keys = [column_key(name) for name in names]
    seen = set()
    for key in keys:
        if key and key in seen:
            raise UsageError(f"{origin} has two columns called {key}")
        seen.add(key)
    return keys


def default_column_names(count: int) -> list[str]:
    """Return the names of columns that have none: `column_1`, `column_2` and so on."""
    return [f"column_{number}" for number in range(1, count + 1)]
