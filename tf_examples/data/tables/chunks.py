"""Reads CSV, TSV, Parquet and pre-batched TFRecords some rows at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tf_examples.data import tfrecords
from tf_examples.data.cache import stamp
from tf_examples.data.delimited import column_key, open_delimited
from tf_examples.data.lines import plain_suffix
from tf_examples.errors import UsageError, import_extra, suggest

# Text as it was typed, or numbers with NaN for missing.
Column = Sequence[str] | np.ndarray

CHUNK_ROWS = 32_768
_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".test", ".parquet", ".pq")


@dataclass(frozen=True)
class Chunk:
    # By `column_key`.
    columns: dict[str, Column]
    origin: str
    # For messages: each row's line, or its number.
    places: Sequence[int]
    unit: str = "row"
    separator: str = ""

    def column(self, name: str) -> Column:
        if name not in self.columns:
            raise UsageError(f"{self.origin} has no column {name}; {suggest(name, self.columns)}")
        return self.columns[name]

    def where(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.places[row]}"


@dataclass(frozen=True)
class Table:
    chunks: Callable[[], Iterator[Chunk]]
    # Changes whenever the contents may have.
    identity: str


def is_table_file(path: Path) -> bool:
    is_data = plain_suffix(path) in _SUFFIXES or path.name.startswith("part") or tfrecords.is_shard_name(path)
    return is_data and not path.name.lower().startswith(("readme", "license"))


def table_of_files(paths: Sequence[Path], names: Sequence[str] | None, known_names: Collection[str]) -> Table:
    """`names` are for text files that have no header."""

    def chunks() -> Iterator[Chunk]:
        for path in paths:
            if tfrecords.is_tfrecord(path):
                yield from _record_chunks(path)
            elif plain_suffix(path) in (".parquet", ".pq"):
                yield from _parquet_chunks(path)
            else:
                yield from _text_chunks(path, names, known_names)

    return Table(chunks, stamp(paths))


def _keys(names: Sequence[str], path: Path) -> list[str]:
    keys = [column_key(name) for name in names]
    if twice := [key for key in keys if key and keys.count(key) > 1]:
        raise UsageError(f"{path} has two columns called {twice[0]}")
    return keys


def _text_chunks(path: Path, names: Sequence[str] | None, known_names: Collection[str]) -> Iterator[Chunk]:
    file = open_delimited(path, [*known_names, *(names or ())])
    keys = _keys(file.header or names or [f"column_{number + 1}" for number in range(file.width)], path)
    if len(keys) != file.width:
        raise UsageError(f"{path} has no header and {file.width} columns, where {len(keys)} are expected")
    rows = file.rows()
    while block := list(itertools.islice(rows, CHUNK_ROWS)):
        lines, cells = zip(*block, strict=True)
        columns = {key: column for key, column in zip(keys, zip(*cells, strict=True), strict=True) if key}
        yield Chunk(dict(columns), str(path), lines, "line", file.separator)


def _parquet_chunks(path: Path) -> Iterator[Chunk]:
    arrow, parquet = import_extra("pyarrow", "tables"), import_extra("pyarrow.parquet", "tables")
    done = 0
    try:
        for batch in parquet.ParquetFile(path).iter_batches(CHUNK_ROWS):
            columns: dict[str, Column] = {}
            for key, column in zip(_keys(batch.schema.names, path), batch.columns, strict=True):
                if arrow.types.is_floating(column.type) or (
                    arrow.types.is_integer(column.type) and not column.null_count
                ):
                    columns[key] = column.to_numpy(zero_copy_only=False)
                else:
                    columns[key] = [(cell or "").strip() for cell in column.cast(arrow.string()).to_pylist()]
            columns.pop("index_level_0", None)
            yield Chunk(columns, str(path), range(done + 1, done + batch.num_rows + 1))
            done += batch.num_rows
    except (arrow.ArrowException, OSError) as error:
        raise UsageError(f"{path} cannot be read as Parquet with plain columns: {error}") from error


def _record_chunks(path: Path) -> Iterator[Chunk]:
    """As in the Outbrain files, each record holds many rows."""
    for origin, _, features in tfrecords.examples(path):
        columns: dict[str, Column] = {}
        for name in sorted(features):
            feature = features[name]
            words = [value.decode(errors="replace") for value in feature.bytes_list.value]
            columns[column_key(name)] = words or np.array(feature.int64_list.value or feature.float_list.value)
        if len(lengths := {len(column) for column in columns.values()}) != 1:
            raise UsageError(f"{origin}: every feature should have one value for each row")
        yield Chunk(columns, origin, range(1, lengths.pop() + 1))
