"""Turns a table's rows into arrays, under a schema, and keeps them in the cache."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_examples.data.cache import cached_folder
from tf_examples.data.source import Arrays, Columns, digest
from tf_examples.data.tables.cells import distinct, numbers_of, with_decimal_marks
from tf_examples.data.tables.chunks import Chunk, Column, Table
from tf_examples.data.tables.schema import Schema, class_name
from tf_examples.data.tables.settings import TableData
from tf_examples.errors import UsageError, suggest

_LAYOUT_FILE = "layout.json"
_UNKNOWN_ID = 0
_UNKNOWN_CLASS = -1
# So many hexadecimal digits of a hash fit into an int64.
_GROUP_ID_DIGITS = 15


class Encoder:
    """Turns chunks into arrays with a row for each of their rows."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._ids: dict[str, dict[str, int]] = {}
        for name, column in schema.categorical.items():
            self._ids[name] = {value: number for number, value in enumerate(column.vocabulary, 1)}

    def features(self, chunk: Chunk, decimal: str) -> Arrays:
        """Encode what the model sees.

        Returns:
            `numbers`, [n, numeric columns] float32, unscaled and with NaN for missing, and `categories`,
            [n, categorical columns] int32 ids.
        """
        numbers = np.empty((len(chunk), len(self._schema.numeric)), np.float32)
        for index, name in enumerate(self._schema.numeric):
            numbers[:, index] = numbers_of(chunk, name, decimal)
        categories = np.empty((len(chunk), len(self._schema.categorical)), np.int32)
        for index, name in enumerate(self._schema.categorical):
            categories[:, index] = self._category_ids(chunk, name)
        return {"numbers": numbers, "categories": categories}

    def examples(self, chunk: Chunk, decimal: str) -> Arrays:
        """Return `features`, with the label as `y`, [n], and as `group`, [n], a hash of the group if there is one."""
        schema = self._schema
        arrays = self.features(chunk, decimal)
        if schema.classes is None:
            arrays["y"] = _numeric_labels(chunk, schema.label, decimal)
        else:
            arrays["y"] = _class_indices(chunk, schema.label, schema.classes)
        if schema.group:
            arrays["group"] = _group_ids(chunk.column(schema.group))
        return arrays

    def _category_ids(self, chunk: Chunk, name: str) -> np.ndarray:
        cells, inverse = distinct(chunk.column(name))
        buckets = self._schema.categorical[name].buckets
        if buckets:
            ids = [1 + zlib.crc32(cell.encode()) % buckets if cell else _UNKNOWN_ID for cell in cells]
        else:
            known_ids = self._ids[name]
            ids = [known_ids.get(cell, _UNKNOWN_ID) for cell in cells]
        return np.array(ids)[inverse]


def _numeric_labels(chunk: Chunk, label: str, decimal: str) -> np.ndarray:
    values = numbers_of(chunk, label, decimal).astype(np.float32)
    missing_rows = np.flatnonzero(np.isnan(values))
    if len(missing_rows):
        raise UsageError(f"{chunk.where(missing_rows[0])}: the label {label} is missing")
    return values


def _class_indices(chunk: Chunk, label: str, classes: list[str]) -> np.ndarray:
    index_of = {name.casefold(): index for index, name in enumerate(classes)}
    cells, inverse = distinct(chunk.column(label))
    cell_indices = [index_of.get(class_name(cell).casefold(), _UNKNOWN_CLASS) for cell in cells]
    indices = np.array(cell_indices, np.int32)[inverse]

    bad_rows = np.flatnonzero(indices == _UNKNOWN_CLASS)
    if len(bad_rows):
        row = bad_rows[0]
        cell = cells[inverse[row]]
        problem = f"is the unknown class {cell!r}; {suggest(cell, classes)}" if cell else "is missing"
        raise UsageError(f"{chunk.where(row)}: the label {label} {problem}")
    return indices


def _group_ids(column: Column) -> np.ndarray:
    cells, inverse = distinct(column)
    ids = [int(digest(cell.encode())[:_GROUP_ID_DIGITS], 16) for cell in cells]
    return np.array(ids, np.int64)[inverse]


def encoded_examples(table: Table, schema: Schema, decimal: str | None) -> Iterator[Arrays]:
    """Yield `Encoder.examples` of each chunk. Without `decimal`, each file's decimal mark is inferred."""
    number_columns = list(schema.numeric)
    if schema.target:
        number_columns.append(schema.label)
    encoder = Encoder(schema)
    for chunk, mark in with_decimal_marks(table, number_columns, decimal):
        yield encoder.examples(chunk, mark)


class _ArrayLayout(NamedTuple):
    """How to read an array's raw bytes."""

    dtype: str
    shape: list[int]


def cached_source(table: Table, schema: Schema, settings: TableData, cache_dir: Path) -> Columns:
    """Return a table's `Encoder.examples`, mapped from the cache, so that a table may be larger than memory."""

    def build(folder: Path) -> None:
        layouts = _write_arrays(encoded_examples(table, schema, settings.decimal), folder)
        if not any(layout.shape[0] for layout in layouts.values()):
            raise UsageError(f"{settings.eval or settings.dir} has a table without rows")
        fingerprint = Columns(_map_arrays(folder, layouts)).fingerprint
        (folder / _LAYOUT_FILE).write_text(json.dumps([layouts, fingerprint]))

    name = f"table-1-{digest(table.identity, schema.model_dump_json(), settings.decimal)}"
    folder = cached_folder(cache_dir, name, build)
    stored_layouts, fingerprint = json.loads((folder / _LAYOUT_FILE).read_text())
    layouts = {key: _ArrayLayout(*layout) for key, layout in stored_layouts.items()}
    source = Columns(_map_arrays(folder, layouts), fingerprint)
    source.groups = source.columns.get("group")
    return source


def _write_arrays(chunks: Iterator[Arrays], folder: Path) -> dict[str, _ArrayLayout]:
    """Append the arrays of each key to a file of that name."""
    layouts = {}
    row_count = 0
    for arrays in chunks:
        row_count += len(arrays["y"])
        for key, array in arrays.items():
            with (folder / key).open("ab") as file:
                file.write(array.tobytes())
            layouts[key] = _ArrayLayout(array.dtype.str, [row_count, *array.shape[1:]])
    return layouts


def _map_arrays(folder: Path, layouts: dict[str, _ArrayLayout]) -> Arrays:
    arrays = {}
    for key, (dtype, shape) in layouts.items():
        if 0 in shape:
            # An empty file cannot be mapped.
            arrays[key] = np.empty(shape, dtype)
        else:
            arrays[key] = np.asarray(np.memmap(folder / key, dtype, "r", shape=tuple(shape)))
    return arrays
