"""A table's rows as arrays, under a schema."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf_examples.data.cache import cached_folder
from tf_examples.data.source import Arrays, Columns, digest
from tf_examples.data.tables.cells import distinct, numbers_of
from tf_examples.data.tables.chunks import Chunk, Table
from tf_examples.data.tables.schema import Schema, class_name, with_decimal_marks
from tf_examples.errors import UsageError, suggest
from tf_examples.tasks.shared.tables.config import TableData


def encoded_chunks(table: Table, schema: Schema, settings: TableData, labelled: bool) -> Iterator[tuple[Chunk, Arrays]]:
    """`numbers` are raw, with NaN for missing, and `categories` are ids. Labelled rows also have `y` and `group`."""
    ids = {name: {cell: n for n, cell in enumerate(kind.vocabulary, 1)} for name, kind in schema.categorical.items()}
    measured = [*schema.numeric, *([schema.label] if labelled and schema.target else [])]
    for chunk, decimal in with_decimal_marks(table, measured, settings):
        numbers = np.empty((len(chunk.places), len(schema.numeric)), np.float32)
        categories = np.empty((len(chunk.places), len(ids)), np.int32)
        for place, name in enumerate(schema.numeric):
            numbers[:, place] = numbers_of(chunk, name, decimal)
        for place, (name, kind) in enumerate(schema.categorical.items()):
            cells, which = distinct(chunk.column(name))
            if kind.buckets:
                found = [1 + zlib.crc32(cell.encode()) % kind.buckets if cell else 0 for cell in cells]
            else:
                found = [ids[name].get(cell, 0) for cell in cells]
            categories[:, place] = np.array(found)[which]
        arrays: Arrays = {"numbers": numbers, "categories": categories}
        if labelled:
            arrays["y"] = _labels(chunk, schema, decimal)
        if labelled and schema.group:
            cells, which = distinct(chunk.column(schema.group))
            arrays["group"] = np.array([int(digest(cell.encode())[:15], 16) for cell in cells], np.int64)[which]
        yield chunk, arrays


def _labels(chunk: Chunk, schema: Schema, decimal: str) -> np.ndarray:
    if schema.classes is None:
        labels = numbers_of(chunk, schema.label, decimal).astype(np.float32)
        if len(missing := np.flatnonzero(np.isnan(labels))):
            raise UsageError(f"{chunk.where(missing[0])}: the label {schema.label} is missing")
        return labels
    known = {name.casefold(): index for index, name in enumerate(schema.classes)}
    cells, which = distinct(chunk.column(schema.label))
    indices = np.array([known.get(class_name(cell).casefold(), -1) for cell in cells], np.int32)[which]
    if len(wrong := np.flatnonzero(indices < 0)):
        cell = cells[which[wrong[0]]]
        problem = f"is the unknown class {cell!r}; {suggest(cell, schema.classes)}" if cell else "is missing"
        raise UsageError(f"{chunk.where(wrong[0])}: the label {schema.label} {problem}")
    return indices


def cached_source(table: Table, schema: Schema, settings: TableData, cache_dir: Path) -> Columns:
    """Mapped from the cache, so a table may be larger than memory."""

    def build(folder: Path) -> None:
        layout, rows = {}, 0
        with contextlib.ExitStack() as stack:
            files = {}
            for chunk, arrays in encoded_chunks(table, schema, settings, labelled=True):
                rows += len(chunk.places)
                for key, array in arrays.items():
                    if key not in files:
                        files[key] = stack.enter_context((folder / key).open("wb"))
                    files[key].write(array.tobytes())
                    layout[key] = (array.dtype.str, [rows, *array.shape[1:]])
        if not rows:
            raise UsageError(f"{settings.eval or settings.dir} has a table without rows")
        (folder / "layout.json").write_text(json.dumps([layout, Columns(_mapped(folder, layout)).fingerprint]))

    name = f"table-1-{digest(table.identity, schema.model_dump_json(), settings.decimal)}"
    folder = cached_folder(cache_dir, name, build)
    layout, fingerprint = json.loads((folder / "layout.json").read_text())
    source = Columns(_mapped(folder, layout), fingerprint)
    source.groups = source.columns.get("group")
    return source


def _mapped(folder: Path, layout: dict[str, tuple[str, list[int]]]) -> Arrays:
    return {
        key: np.asarray(np.memmap(folder / key, dtype, "r", shape=tuple(shape)))
        if all(shape)
        else np.empty(shape, dtype)
        for key, (dtype, shape) in layout.items()
    }
