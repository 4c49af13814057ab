"""Turns a table's rows into arrays, under a schema, and keeps them in the cache."""

from __future__ import annotations

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_examples.data.cache import cached_folder
from tf_examples.data.source import Arrays, Columns, digest
from tf_examples.data.tables.cells import distinct, missing_labels, numbers_of, with_decimal_marks
from tf_examples.data.tables.chunks import Chunk, Column, Table
from tf_examples.data.tables.identities import row_identities
from tf_examples.data.tables.schema import Schema, class_key, class_name
from tf_examples.data.tables.settings import TableData
from tf_examples.errors import UsageError, suggest

# The reason under which a result counts them.
UNLABELLED_ROWS = "rows without a label"

_LAYOUT_FILE = "layout.json"
_IDENTITY = "identity"
_UNKNOWN_ID = 0
_UNKNOWN_CLASS = -1
_NO_CLASS = -2
# So many hexadecimal digits of a hash fit into an int64.
_GROUP_ID_DIGITS = 15


class Encoder:
    """Turns chunks into arrays with a row for each of their rows."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._ids: dict[str, dict[str, int]] = {}
        for name, column in schema.categorical.items():
            self._ids[name] = {schema.category_key(value): number for number, value in enumerate(column.vocabulary, 1)}

    def features(self, chunk: Chunk, decimal: str, skipped: Counter[str] | None = None) -> Arrays:
        """Encode what the model sees. Infinite cells are missing if they can be counted in `skipped`, else refused.

        Returns:
            `numbers`, [n, numeric columns] float32, unscaled and with NaN for missing, and `categories`,
            [n, categorical columns] int32 ids.
        """
        return self._features(chunk, self._numbers(chunk, decimal, skipped))

    def examples(self, chunk: Chunk, decimal: str, skipped: Counter[str]) -> Arrays | None:
        """Encode the rows that have a label, and count the others in `skipped`.

        Returns:
            `features`, the label as `y`, [n], a hash of the row as `identity`, [n], and one of its group as `group`,
            [n], if there are groups. None if no row has a label.
        """
        schema = self._schema
        if schema.classes is None:
            labels = numbers_of(chunk, schema.label, decimal, skipped=Counter())
            labelled_rows = np.flatnonzero(~np.isnan(labels))
        else:
            labels = _class_indices(chunk, schema, schema.classes)
            labelled_rows = np.flatnonzero(labels != _NO_CLASS)
        if len(labelled_rows) < len(chunk):
            skipped[UNLABELLED_ROWS] += len(chunk) - len(labelled_rows)
            chunk = chunk.take(labelled_rows)
            labels = labels[labelled_rows]
        if not len(chunk):
            return None

        numbers = self._numbers(chunk, decimal, skipped)
        arrays = self._features(chunk, numbers)
        if schema.classes is None:
            numbers[schema.label] = labels
            labels = labels.astype(np.float32)
        arrays["y"] = labels
        if schema.group:
            arrays["group"] = _group_ids(chunk.column(schema.group), schema)
        arrays[_IDENTITY] = row_identities(chunk, schema, numbers)
        return arrays

    def _numbers(self, chunk: Chunk, decimal: str, skipped: Counter[str] | None) -> Arrays:
        return {name: numbers_of(chunk, name, decimal, skipped) for name in self._schema.numeric}

    def _features(self, chunk: Chunk, numeric_columns: Arrays) -> Arrays:
        numbers = np.empty((len(chunk), len(numeric_columns)), np.float32)
        for index, values in enumerate(numeric_columns.values()):
            numbers[:, index] = values
        categories = np.empty((len(chunk), len(self._schema.categorical)), np.int32)
        for index, name in enumerate(self._schema.categorical):
            categories[:, index] = self._category_ids(chunk, name)
        return {"numbers": numbers, "categories": categories}

    def _category_ids(self, chunk: Chunk, name: str) -> np.ndarray:
        cells, inverse = distinct(chunk.column(name))
        cells = list(map(self._schema.category_key, cells))
        buckets = self._schema.categorical[name].buckets
        if buckets:
            ids = [1 + zlib.crc32(cell.encode()) % buckets if cell else _UNKNOWN_ID for cell in cells]
        else:
            known_ids = self._ids[name]
            ids = [known_ids.get(cell, _UNKNOWN_ID) for cell in cells]
        return np.array(ids)[inverse]


def _class_indices(chunk: Chunk, schema: Schema, classes: list[str]) -> np.ndarray:
    index_of = {class_key(name, schema.tidy): index for index, name in enumerate(classes)}
    cells, inverse = distinct(chunk.column(schema.label), missing_labels(classes))
    keys = [class_key(class_name(cell), schema.tidy) for cell in cells]
    cell_indices = [index_of.get(key, _UNKNOWN_CLASS if key else _NO_CLASS) for key in keys]
    indices = np.array(cell_indices, np.int32)[inverse]

    bad_rows = np.flatnonzero(indices == _UNKNOWN_CLASS)
    if len(bad_rows):
        row = bad_rows[0]
        cell = cells[inverse[row]]
        raise UsageError(
            f"{chunk.where(row)}: the label {schema.label} is the unknown class {cell!r}; {suggest(cell, classes)}"
        )
    return indices


def _group_ids(column: Column, schema: Schema) -> np.ndarray:
    cells, inverse = distinct(column)
    ids = [int(digest(schema.category_key(cell).encode())[:_GROUP_ID_DIGITS], 16) for cell in cells]
    return np.array(ids, np.int64)[inverse]


def encoded_examples(table: Table, schema: Schema, decimal: str | None, skipped: Counter[str]) -> Iterator[Arrays]:
    """Yield `Encoder.examples` of each chunk. Without `decimal`, each file's decimal mark is inferred."""
    number_columns = list(schema.numeric)
    if schema.target:
        number_columns.append(schema.label)
    encoder = Encoder(schema)
    for chunk, mark in with_decimal_marks(table, number_columns, decimal):
        skipped.update(chunk.skipped)
        arrays = encoder.examples(chunk, mark, skipped)
        if arrays is not None:
            yield arrays


class EncodedTable(Columns):
    """A table's rows as arrays.

    Attributes:
        skipped: How many rows and cells were left out, by reason.
    """

    def __init__(self, arrays: Arrays, fingerprint: str | None, skipped: Mapping[str, int]) -> None:
        super().__init__({key: array for key, array in arrays.items() if key != _IDENTITY}, fingerprint)
        self.groups = arrays.get("group")
        self.skipped = skipped
        self._identities = arrays[_IDENTITY]

    def identities(self) -> np.ndarray:
        """Return a hash of each row's cells, which does not depend on what was learned from the table."""
        return self._identities


class _ArrayLayout(NamedTuple):
    """How to read an array's raw bytes."""

    dtype: str
    shape: list[int]


def cached_source(table: Table, schema: Schema, settings: TableData, cache_dir: Path) -> EncodedTable:
    """Return a table's `Encoder.examples`, mapped from the cache, so that a table may be larger than memory."""

    def build(folder: Path) -> None:
        skipped: Counter[str] = Counter()
        layouts = _write_arrays(encoded_examples(table, schema, settings.decimal, skipped), folder)
        if not layouts:
            lack = f"in which the label {schema.label} is missing in every row" if skipped else "without rows"
            raise UsageError(f"{settings.eval or settings.dir or 'the data'} has a table {lack}")
        fingerprint = EncodedTable(_map_arrays(folder, layouts), None, skipped).fingerprint
        (folder / _LAYOUT_FILE).write_text(json.dumps([layouts, fingerprint, skipped]))

    reading = json.dumps([settings.decimal, settings.columns, settings.tidy])
    folder = cached_folder(cache_dir, f"table-2-{digest(table.identity, schema.model_dump_json(), reading)}", build)
    stored_layouts, fingerprint, skipped = json.loads((folder / _LAYOUT_FILE).read_text())
    layouts = {key: _ArrayLayout(*layout) for key, layout in stored_layouts.items()}
    return EncodedTable(_map_arrays(folder, layouts), fingerprint, skipped)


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
