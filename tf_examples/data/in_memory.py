"""Data that a Python caller passes: arrays, anything with `len` and indexing, or a `tf.data.Dataset`.

An example is `(inputs, target)`, which becomes the keys `x` and `y`, or a dictionary with keys of the caller's own.
Several inputs, as a tuple or a dictionary, become `x/0`, `x/1` or `x/name`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays, Columns, Source, Stream, digest
from tf_examples.errors import UsageError

MAX_COUNTED_EXAMPLES = 10_000_000


def as_source(data: Any) -> Source | Stream:
    if isinstance(data, Source):
        return data
    if isinstance(data, tf.data.Dataset):
        return _stream(data)
    if isinstance(data, Mapping) or (isinstance(data, tuple) and len(data) == 2):
        return _columns(data)
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return Indexed(data)
    raise UsageError(
        f"data is a {type(data).__name__}; give a path, a data set name, (inputs, targets) arrays, "
        "something with len and indexing, or a tf.data.Dataset"
    )


def model_inputs(batch: Mapping[str, Any]) -> Any:
    """The inputs, in the structure that the caller gave them."""
    if "x" in batch:
        return batch["x"]
    named = {key[2:]: value for key, value in batch.items() if key.startswith("x/")}
    if all(name.isdecimal() for name in named):
        return [named[name] for name in sorted(named, key=int)]
    return named


def _keyed(example: Any) -> dict[str, Any]:
    if isinstance(example, Mapping):
        return dict(example)
    if not isinstance(example, tuple | list) or len(example) != 2:
        raise UsageError("each example should be (inputs, target) or a dictionary")
    inputs, target = example
    if isinstance(inputs, tuple):
        inputs = dict(enumerate(inputs))
    if isinstance(inputs, Mapping):
        return {**{f"x/{name}": value for name, value in inputs.items()}, "y": target}
    return {"x": inputs, "y": target}


def _array(value: Any, key: str) -> np.ndarray:
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise UsageError(f"data: the examples' `{key}` differ in shape") from error
    if array.dtype.kind not in "biuf":
        raise UsageError(f"data: `{key}` should hold numbers, not {array.dtype}")
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _columns(data: Any) -> Columns:
    columns = {key: _array(value, key) for key, value in _keyed(data).items()}
    lengths = {key: len(np.atleast_1d(column)) for key, column in columns.items()}
    if len(set(lengths.values())) != 1:
        raise UsageError(f"data: the arrays differ in length: {lengths}")
    return Columns(columns)


class Indexed(Source):
    """Items are read when a step needs them, and each rank reads only its own."""

    def __init__(self, items: Any) -> None:
        self.items = items
        # Items may be drawn at random when read, so only their number and shape identify them.
        shapes = {key: value.shape for key, value in self.fetch(np.arange(1)).items()} if len(items) else {}
        self.fingerprint = digest(len(items), str(shapes))

    def __len__(self) -> int:
        return len(self.items)

    def fetch(self, indices: np.ndarray) -> Arrays:
        examples = [_keyed(self.items[int(index)]) for index in indices]
        return {key: _array([example[key] for example in examples], key) for key in examples[0]}


def _stream(dataset: tf.data.Dataset) -> Stream:
    def keyed(*example: Any) -> dict[str, Any]:
        fields = _keyed(example[0] if len(example) == 1 else example)
        return {key: tf.cast(v, tf.float32) if v.dtype == tf.float64 else v for key, v in fields.items()}

    dataset = dataset.map(keyed)
    if all(spec.shape.rank and spec.shape[0] is None for spec in dataset.element_spec.values()):
        dataset = dataset.unbatch()
    length: int | None = int(dataset.cardinality())
    if length == tf.data.UNKNOWN_CARDINALITY:
        length = int(dataset.take(MAX_COUNTED_EXAMPLES).reduce(0, lambda count, _: count + 1))
    if length in (tf.data.INFINITE_CARDINALITY, MAX_COUNTED_EXAMPLES):
        length = None
    return Stream(dataset, length, digest(length, str({key: s.shape for key, s in dataset.element_spec.items()})))


def read_through(source: Source | Stream, size: int = 256) -> Iterator[Arrays]:
    """The examples in their stored order, `size` at a time."""
    if isinstance(source, Stream):
        return source.dataset.batch(size).as_numpy_iterator()
    return (source.fetch(np.arange(start, min(start + size, len(source)))) for start in range(0, len(source), size))


def first_rows(source: Source | Stream | None) -> Arrays:
    """The first example, as a batch of one."""
    rows = None if source is None else next(read_through(source, 1), None)
    if rows is None:
        raise UsageError("the data has no examples")
    return rows
