"""The readers of the kind `text_table`: file formats that hold texts in named columns.

Such a reader's `read(path, known_columns)` yields each row's line number and its cells, by the `column_key` of their
column. A cell is a string, or a tuple of strings for a list. `known_columns` are names that mark a row as the header.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_examples.data import hugging_face
from tf_examples.data.delimited import column_key, open_delimited
from tf_examples.data.lines import MAX_LINE_CHARACTERS, plain_suffix, read_lines
from tf_examples.data.readers import Reader
from tf_examples.errors import UsageError

TEXT_TABLE = "text_table"
# None stands for what is neither a value nor a list of values, such as a list of objects.
Cell = str | tuple[str, ...] | None
NumberedRow = tuple[int, Mapping[str, Cell]]

# What a `ClassLabel` column holds for an example without a label.
UNLABELLED = "-1"


def cells_of(fields: Mapping[Any, Any]) -> dict[str, Cell]:
    """Return an object's fields as cells. Each field of an object inside it is a column of its own.

    Example:
        >>> cells_of({"Tags": ["a", 2], "translation": {"en": "Yes"}})
        {'tags': ('a', '2'), 'translation_en': 'Yes'}
    """
    cells: dict[str, Cell] = {}
    for name, value in fields.items():
        if isinstance(value, Mapping):
            cells |= {column_key(f"{name}.{inner}"): _cell_of(value[inner]) for inner in value}
        else:
            cells[column_key(str(name))] = _cell_of(value)
    return cells


def json_objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number and the object of each line of a JSON Lines file."""
    for line, text in read_lines(path):
        if not text.strip():
            continue
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}: expected one JSON object: {error}") from error
        if not isinstance(fields, dict):
            raise UsageError(f"{path}, line {line}: expected one JSON object, not {text[:40]}")
        yield line, fields


def _cell_of(value: object) -> Cell:
    if not isinstance(value, list | tuple):
        return _text_of(value)
    items = [_text_of(item) for item in value]
    if None in items:
        return None
    return tuple(item for item in items if item)


def _text_of(value: object) -> str | None:
    if isinstance(value, Mapping | list | tuple):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    # A data frame writes a missing value as NaN, which is not equal to itself.
    is_missing = value is None or value != value
    return "" if is_missing else str(value).strip()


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
    for line, fields in json_objects(path):
        yield line, cells_of(fields)


def _read_shard(path: Path, known_columns: Sequence[str]) -> Iterator[NumberedRow]:
    """Rows are numbered from 1. The indices of a `ClassLabel` become its names."""
    names_by_column = {}
    for column, names in hugging_face.class_names(path).items():
        names_by_column[column_key(column)] = {str(index): name for index, name in enumerate(names)}
    for number, fields in enumerate(hugging_face.read_rows(path), 1):
        cells = cells_of(fields)
        if any(isinstance(cell, str) and len(cell) > MAX_LINE_CHARACTERS for cell in cells.values()):
            raise UsageError(f"{path}, row {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
        for key in names_by_column.keys() & cells.keys():
            cells[key] = _with_names(cells[key], names_by_column[key])
        yield number, cells


def _with_names(cell: Cell, names: Mapping[str, str]) -> Cell:
    if isinstance(cell, tuple):
        return tuple(names.get(index, index) for index in cell)
    return cell and names.get(cell, cell)


DELIMITED = Reader(recognizes=_is_delimited, read=_read_delimited)
JSON_LINES = Reader(recognizes=_is_json_lines, read=_read_json_lines)
SHARDS = Reader(recognizes=hugging_face.is_shard, read=_read_shard)
