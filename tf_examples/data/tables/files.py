"""Chooses the reader for each file of a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_examples.data import tfrecords
from tf_examples.data.cache import stamp
from tf_examples.data.readers import find_reader
from tf_examples.data.tables.chunks import Chunk, ColumnHints, Table
from tf_examples.data.tables.readers import delimited, parquet
from tf_examples.registry import READERS

# A reader of this kind has `read(path: Path, hints: ColumnHints) -> Iterator[Chunk]`.
TABLE = "table"


def is_table_file(path: Path) -> bool:
    """Return whether a file in a data folder is taken for a table.

    The built-in formats go by the file's name here, because other files, such as TensorBoard's, are TFRecords too.
    """
    if path.name.lower().startswith(("readme", "license")):
        return False
    is_shard = path.name.startswith("part") or tfrecords.is_shard_name(path)
    if is_shard or delimited.READER.recognizes(path) or parquet.READER.recognizes(path):
        return True
    return any(entry.implementation.recognizes(path) for entry in READERS.entries(TABLE) if not entry.built_in)


def table_of_files(paths: Sequence[Path], hints: ColumnHints) -> Table:
    """Return the rows of files, one file after another. A file that no reader recognises is read as CSV.

    Example:
        >>> table = table_of_files([Path("houses.csv")], ColumnHints(label_names=["price"]))
        >>> list(next(table.chunks()).columns)
        ['rooms', 'town', 'price']
    """

    def chunks() -> Iterator[Chunk]:
        for path in paths:
            reader = find_reader(TABLE, path) or delimited.READER
            yield from reader.read(path, hints)

    return Table(chunks, stamp(paths))
