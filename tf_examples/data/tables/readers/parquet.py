"""Tables in Parquet files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_examples.data.lines import plain_suffix
from tf_examples.data.readers import Reader
from tf_examples.data.tables.chunks import CHUNK_ROWS, Chunk, Column, ColumnHints, unique_keys
from tf_examples.errors import UsageError, import_extra

# The key of the column in which pandas stores a data frame's index.
_PANDAS_INDEX = "index_level_0"


def _recognizes(path: Path) -> bool:
    return plain_suffix(path) in (".parquet", ".pq")


def _read(path: Path, hints: ColumnHints) -> Iterator[Chunk]:
    arrow = import_extra("pyarrow", "tables")
    parquet = import_extra("pyarrow.parquet", "tables")
    first_row = 1
    try:
        for batch in parquet.ParquetFile(path).iter_batches(CHUNK_ROWS):
            keys = unique_keys(batch.schema.names, path)
            columns = {key: _as_column(array) for key, array in zip(keys, batch.columns, strict=True)}
            columns.pop(_PANDAS_INDEX, None)
            yield Chunk(columns, str(path), range(first_row, first_row + batch.num_rows))
            first_row += batch.num_rows
    except (arrow.ArrowException, OSError) as error:
        raise UsageError(f"{path} cannot be read as Parquet with plain columns: {error}") from error


def _as_column(array: Any) -> Column:
    arrow = import_extra("pyarrow", "tables")
    # Integers with gaps would become floats, in which large ids lose digits, so they are read as text.
    is_full_integers = arrow.types.is_integer(array.type) and array.null_count == 0
    if is_full_integers or arrow.types.is_floating(array.type):
        return array.to_numpy(zero_copy_only=False)
    return [(cell or "").strip() for cell in array.cast(arrow.string()).to_pylist()]


READER = Reader(_recognizes, _read)
