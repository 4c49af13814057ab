"""Tables in Parquet files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tf_examples.data import hugging_face
from tf_examples.data.lines import plain_suffix
from tf_examples.data.readers import Reader
from tf_examples.data.tables.chunks import CHUNK_ROWS, Chunk, ColumnHints
from tf_examples.data.tables.readers.arrow import chunks_of_batches
from tf_examples.errors import UsageError, import_extra


def _recognizes(path: Path) -> bool:
    return plain_suffix(path) in (".parquet", ".pq")


def _read(path: Path, hints: ColumnHints) -> Iterator[Chunk]:
    arrow = import_extra("pyarrow", "tables")
    parquet = import_extra("pyarrow.parquet", "tables")
    has_class_names = hints.tidy and hugging_face.is_shard(path)
    class_names = hugging_face.class_names(path) if has_class_names else {}
    try:
        yield from chunks_of_batches(parquet.ParquetFile(path).iter_batches(CHUNK_ROWS), path, class_names)
    except (arrow.ArrowException, OSError) as error:
        raise UsageError(f"{path} cannot be read as Parquet with plain columns: {error}") from error


READER = Reader(_recognizes, _read)
