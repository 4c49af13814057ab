"""Tables in Arrow files, such as those that Hugging Face's `save_to_disk` writes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tf_examples.data import hugging_face
from tf_examples.data.readers import Reader
from tf_examples.data.tables.chunks import CHUNK_ROWS, Chunk, Column, ColumnHints, unique_keys
from tf_examples.errors import UsageError, import_extra

# The key of the column in which pandas stores a data frame's index.
_PANDAS_INDEX = "index_level_0"


def _recognizes(path: Path) -> bool:
    # The library's `map` and `filter` leave `cache-*.arrow` beside the data.
    return path.suffix.lower() == ".arrow" and not path.name.startswith("cache-")


def _read(path: Path, hints: ColumnHints) -> Iterator[Chunk]:
    class_names = hugging_face.class_names(path) if hints.tidy else {}
    return chunks_of_batches(_in_pieces(hugging_face.read_batches(path)), path, class_names)


def _in_pieces(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        for start in range(0, len(batch), CHUNK_ROWS):
            yield batch.slice(start, CHUNK_ROWS)


def chunks_of_batches(batches: Iterable[Any], path: Path, class_names: dict[str, list[str]]) -> Iterator[Chunk]:
    """Yield a chunk for each `pyarrow.RecordBatch` of a file. The columns in `class_names` hold indices."""
    first_row = 1
    for batch in batches:
        keys = unique_keys(batch.schema.names, path)
        columns = {}
        for key, name, array in zip(keys, batch.schema.names, batch.columns, strict=True):
            if key != _PANDAS_INDEX:
                columns[key] = _as_column(array, class_names.get(name), f"{path}: the column {name}")
        yield Chunk(columns, str(path), range(first_row, first_row + batch.num_rows), had_index=_PANDAS_INDEX in keys)
        first_row += batch.num_rows


def _as_column(array: Any, class_names: list[str] | None, subject: str) -> Column:
    arrow = import_extra("pyarrow", "tables")
    if arrow.types.is_nested(array.type):
        raise UsageError(f"{subject} holds {array.type}, where a table has one number or word in each cell")
    if class_names and arrow.types.is_integer(array.type):
        # The index -1 stands for no label.
        names: dict[int | None, str] = {None: "", -1: ""}
        names.update(enumerate(class_names))
        try:
            return [names[index] for index in array.to_pylist()]
        except KeyError as error:
            raise UsageError(f"{subject} has the class {error}, but only {len(class_names)} names") from error
    # Integers with gaps would become floats, in which large ids lose digits, so they are read as text.
    is_full_integers = arrow.types.is_integer(array.type) and array.null_count == 0
    if is_full_integers or arrow.types.is_floating(array.type):
        return array.to_numpy(zero_copy_only=False)
    try:
        return [(cell or "").strip() for cell in array.cast(arrow.string()).to_pylist()]
    except arrow.ArrowException as error:
        raise UsageError(f"{subject} is neither numbers nor text: {error}") from error


READER = Reader(_recognizes, _read)
