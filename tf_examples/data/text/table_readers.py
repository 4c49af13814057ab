"""The readers of the kind `text_table`: file formats that hold texts in named columns.

Such a reader's `read(path, known_columns)` yields each row's line number and its cells as strings, by the
`column_key` of their column. `known_columns` are names that mark a row as the header.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_examples.data.delimited import column_key, open_delimited
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.readers import Reader
from tf_examples.errors import UsageError

TEXT_TABLE = "text_table"
NumberedRow = tuple[int, dict[str, str]]


def _is_delimited(path: Path) -> bool:
    return plain_suffix(path) in (".csv", ".tsv", ".txt")


def _read_delimited(path: Path, known_columns: Sequence[str]) -> Iterator[NumberedRow]:
    table = open_delimited(path, known_columns)
    header = table.header or [f"column_{number}" for number in range(1, table.width + 1)]
    keys = [column_key(name) for name in header]
    for line, cells in table.rows():
        yield line, dict(zip(keys, cells, strict=True))


def _is_json_lines(path: Path) -> bool:
    return plain_suffix(path) in (".jsonl", ".ndjson")


def _read_json_lines(path: Path, known_columns: Sequence[str]) -> Iterator[NumberedRow]:
    for line, text in read_lines(path):
        if not text.strip():
            continue
        try:
            fields = json.loads(text).items()
        except (ValueError, AttributeError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}: expected one JSON object: {error}") from error
        yield line, {column_key(name): cell_text(value) for name, value in fields}


def cell_text(value: object) -> str:
    """Return a JSON value as the text of a cell."""
    return "" if value is None else str(value).strip()


DELIMITED = Reader(recognizes=_is_delimited, read=_read_delimited)
JSON_LINES = Reader(recognizes=_is_json_lines, read=_read_json_lines)
