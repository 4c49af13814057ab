"""Tables that a Python caller passes: columns to train on, and rows to predict."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tf_examples.data.delimited import column_key
from tf_examples.data.source import Arrays, digest
from tf_examples.data.tables.cells import number_as_text
from tf_examples.data.tables.chunks import CHUNK_ROWS, Chunk, Column, Table, default_column_names, unique_keys
from tf_examples.data.tables.schema import Schema
from tf_examples.errors import UsageError

_NUMBER_KINDS = "iuf"
_CELL_TYPES = (str, numbers.Number, np.generic, type(None))


@runtime_checkable
class DataFrame(Protocol):
    """What is used of a pandas data frame."""

    def items(self) -> Iterator[tuple[Any, Any]]:
        """Yield each column's name and values."""

    def to_dict(self, orient: str) -> Any:
        """Return the rows as dictionaries, when `orient` is `records`."""


def table_of_arrays(data: Any) -> Table:
    """Return a table of `(inputs [n, columns], targets [n])`, or of columns by name in a dictionary or a data frame."""
    arrays = _arrays_by_name(data)
    shapes = [array.shape for array in arrays.values()]
    if len(set(shapes)) != 1 or len(shapes[0]) != 1:
        raise UsageError("data should be (inputs [n, columns], targets [n]), or equally long columns by name")

    columns: dict[str, Column] = {}
    for name, array in arrays.items():
        columns[column_key(name)] = array if array.dtype.kind in _NUMBER_KINDS else array.tolist()
    (row_count,) = shapes[0]
    chunk = Chunk(columns, "data", range(1, row_count + 1))
    return Table(lambda: iter([chunk]), digest(*arrays.keys(), *arrays.values()))


def _arrays_by_name(data: Any) -> Arrays:
    """Return arrays of numbers or of text, and none at all if `data` is in no known form."""
    if isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) == 2:
        inputs, targets = data
        input_columns = np.transpose(inputs)
        data = dict(zip(default_column_names(len(input_columns)), input_columns, strict=True))
        data["label"] = targets
    if not isinstance(data, Mapping | DataFrame):
        return {}
    arrays = {}
    for name, values in data.items():
        array = np.asarray(values)
        arrays[str(name)] = array if array.dtype.kind in _NUMBER_KINDS else array.astype(str)
    return arrays


def chunks_of_rows(rows: Sequence[Any], schema: Schema, decimal: str | None) -> Iterator[Chunk]:
    """Turn rows to predict into chunks with the columns that the model needs.

    Args:
        rows: Each is a dictionary by column name, or the values of all columns but the label, in their order.
            Values are numbers, text as it would be in a file, or None for missing.
        schema: The training data's columns.
        decimal: The decimal mark of numbers that are given as text, if the recipe sets one.
    """
    for start in range(0, len(rows), CHUNK_ROWS):
        positions = range(start, min(start + CHUNK_ROWS, len(rows)))
        cells = [_cells_by_key(rows[position], f"inputs, item {position}", schema) for position in positions]
        columns: dict[str, Column] = {}
        for name in schema.numeric:
            columns[name] = _numeric_column([row[name] for row in cells], decimal or ".")
        for name in schema.categorical:
            columns[name] = [_as_text(row[name]) for row in cells]
        yield Chunk(columns, "inputs", positions, unit="item")


def _cells_by_key(row: Any, where: str, schema: Schema) -> dict[str, Any]:
    if isinstance(row, np.ndarray):
        row = row.tolist()
    if isinstance(row, Mapping):
        keys = unique_keys([str(name) for name in row], where)
        cells = dict(zip(keys, row.values(), strict=True))
    elif isinstance(row, list | tuple):
        keys = [name for name in schema.columns if name != schema.label]
        if len(row) != len(keys):
            raise UsageError(f"{where} has {len(row)} values, not {len(keys)}: {', '.join(keys)}")
        cells = dict(zip(keys, row, strict=True))
    else:
        raise UsageError(f"{where} should be a row, such as a dictionary by column name, not {type(row).__name__}")

    for name in (*schema.numeric, *schema.categorical):
        if name not in cells:
            raise UsageError(f"{where} has no column {name}; give None for a value that is missing")
        if not isinstance(cells[name], _CELL_TYPES):
            raise UsageError(f"{where}: {name} should be a number, text or None, not {type(cells[name]).__name__}")
    return cells


def _numeric_column(values: list[Any], decimal: str) -> Column:
    if all(value is None or isinstance(value, numbers.Real) for value in values):
        return np.array([math.nan if value is None else value for value in values], np.float64)
    # Some numbers are text, so the others are written as they would be in the same file.
    return [value.strip() if isinstance(value, str) else _as_text(value).replace(".", decimal) for value in values]


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float | np.floating):
        return number_as_text(float(value))
    return str(value).strip()
