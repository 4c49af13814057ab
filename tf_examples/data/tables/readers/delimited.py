"""Tables in CSV and TSV files."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tf_examples.data.delimited import open_delimited
from tf_examples.data.lines import plain_suffix
from tf_examples.data.readers import Reader
from tf_examples.data.tables.chunks import CHUNK_ROWS, Chunk, Column, ColumnHints, default_column_names, unique_keys
from tf_examples.data.totals import without_totals
from tf_examples.errors import UsageError

# The last two are those of the UCI repository, as in `adult.data` and `adult.test`.
_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".test")


def _recognizes(path: Path) -> bool:
    return plain_suffix(path) in _SUFFIXES


def _read(path: Path, hints: ColumnHints) -> Iterator[Chunk]:
    file = open_delimited(path, [*hints.label_names, *(hints.names or ())])
    keys = unique_keys(file.header or hints.names or default_column_names(file.width), path)
    if len(keys) != file.width:
        raise UsageError(f"{path} has no header and {file.width} columns, where {len(keys)} are expected")

    skipped: Counter[str] = Counter()
    remaining_rows = without_totals(file.rows(), skipped) if hints.tidy else file.rows()
    # Reading one row ahead lets the last chunk count the totals below it.
    next_rows = list(itertools.islice(remaining_rows, 1))
    while next_rows:
        rows = [*next_rows, *itertools.islice(remaining_rows, CHUNK_ROWS - 1)]
        next_rows = list(itertools.islice(remaining_rows, 1))
        transposed = zip(*(row.cells for row in rows), strict=True)
        columns: dict[str, Column] = dict(zip(keys, transposed, strict=True))
        # A column without a name is the index of a data frame.
        columns.pop("", None)
        lines = [row.line for row in rows]
        yield Chunk(columns, str(path), lines, "line", file.separator, dict(skipped), had_index="" in keys)
        skipped.clear()


READER = Reader(_recognizes, _read)
