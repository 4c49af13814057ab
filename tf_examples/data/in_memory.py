"""Data that a Python caller passes: arrays, anything with `len` and indexing, or a `tf.data.Dataset`.

An example is `(inputs, target)`, which becomes the keys `x` and `y`, or a dictionary with keys of the caller's own.
Several inputs, as a tuple or a dictionary, become `x/0`, `x/1` or `x/name`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.source import ENGINE_KEYS, Arrays, Columns, Source, Splits, Stream, digest
from tf_examples.errors import UsageError

# A `tf.data.Dataset` of unknown length is counted, and taken to be endless if it reaches this.
MAX_COUNTED_EXAMPLES = 10_000_000
_INPUT_PREFIX = "x/"
_CHECKED_AT_ONCE = 1024


@runtime_checkable
class Indexable(Protocol):
    """Anything with `len` and indexing, such as a list of pairs or a PyTorch data set."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def as_splits(data: Any, eval_data: Any = None, *, allow_non_finite: bool = False) -> Splits:
    """Return the splits for the `data` and `eval_data` of `tf_examples.train`."""
    splits = Splits(as_source(data), None if eval_data is None else as_source(eval_data))
    if not allow_non_finite:
        _require_finite(splits.train, "data")
        _require_finite(splits.eval, "eval_data")
    return splits


def _require_finite(source: Source | Stream | None, name: str) -> None:
    """Arrays are checked now. Indexed items are checked as they are read, since reading them may be slow."""
    if isinstance(source, Indexed):
        source.finite_as = name
    elif isinstance(source, Columns):
        for start in range(0, len(source), _CHECKED_AT_ONCE):
            block = {key: column[start : start + _CHECKED_AT_ONCE] for key, column in source.columns.items()}
            _refuse_non_finite(block, np.arange(start, start + _CHECKED_AT_ONCE), name)


def _refuse_non_finite(rows: Arrays, indices: np.ndarray, name: str) -> None:
    for key, values in rows.items():
        if values.dtype.kind != "f" or np.isfinite(values).all():
            continue
        position = tuple(np.argwhere(~np.isfinite(values))[0])
        raise UsageError(
            f"{name}: row {indices[position[0]]} of `{key}` holds {values[position]}, which spoils every step that "
            "it is in; fill or remove such values, or set allow_non_finite_data=true if the model masks them"
        )


def as_source(data: Any) -> Source | Stream:
    """Wrap arrays, an indexable object or a `tf.data.Dataset`, so that the engine can read it."""
    if isinstance(data, Source):
        return data
    if isinstance(data, tf.data.Dataset):
        return _stream(data)
    if isinstance(data, Mapping) or (isinstance(data, tuple) and len(data) == 2):
        return _columns(data)
    if isinstance(data, Indexable):
        return Indexed(data)
    raise UsageError(
        f"data is a {type(data).__name__}; give a path, a data set name, (inputs, targets) arrays, "
        "something with len and indexing, or a tf.data.Dataset"
    )


def input_keys(batch: Mapping[str, Any]) -> list[str]:
    """Return the keys of a batch that hold the model's inputs."""
    return [key for key in batch if key == "x" or key.startswith(_INPUT_PREFIX)]


def model_inputs(batch: Mapping[str, Any]) -> Any:
    """Return a batch's inputs in the structure that the caller gave them: one value, a list or a dictionary."""
    if "x" in batch:
        return batch["x"]
    named = {key.removeprefix(_INPUT_PREFIX): batch[key] for key in input_keys(batch)}
    if all(name.isdecimal() for name in named):
        return [named[name] for name in sorted(named, key=int)]
    return named


def keyed_inputs(inputs: Any) -> dict[str, Any]:
    """Return the inputs of an example under their batch keys. This undoes `model_inputs`."""
    if isinstance(inputs, tuple):
        inputs = dict(enumerate(inputs))
    if isinstance(inputs, Mapping):
        return {f"{_INPUT_PREFIX}{name}": value for name, value in inputs.items()}
    return {"x": inputs}


def input_shape_of(source: Source | Stream | None) -> Any:
    """Return the shape of one example's inputs, in their own structure. The examples must have targets."""
    rows = first_rows(source)
    if "y" not in rows:
        raise UsageError("data should be (inputs, targets); a dictionary of other keys needs a Task of your own")
    return keras.tree.map_structure(lambda array: np.shape(array)[1:], model_inputs(rows))


def read_through(source: Source | Stream, size: int = 256) -> Iterator[Arrays]:
    """Yield the examples in their stored order, `size` at a time."""
    if isinstance(source, Stream):
        yield from source.dataset.batch(size).as_numpy_iterator()
        return
    for start in range(0, len(source), size):
        yield source.fetch(np.arange(start, min(start + size, len(source))))


def first_rows(source: Source | Stream | None) -> Arrays:
    """Return the first example, as a batch of one."""
    rows = None if source is None else next(read_through(source, 1), None)
    if rows is None:
        raise UsageError("the data has no examples")
    return rows


class Indexed(Source):
    """An indexable object. Its items are read when a step needs them, and each rank reads only its own.

    Attributes:
        finite_as: What a message calls this data, if an item that is not finite is to be refused.
    """

    def __init__(self, items: Indexable) -> None:
        self.items = items
        self.finite_as: str | None = None
        # Items may be drawn at random when they are read, so only their number and shape identify them.
        first = self.fetch(np.arange(1)) if len(items) else {}
        shapes = {key: value.shape for key, value in first.items()}
        self.fingerprint = digest(len(items), str(shapes))

    def __len__(self) -> int:
        return len(self.items)

    def fetch(self, indices: np.ndarray) -> Arrays:
        examples = [_keyed(self.items[int(index)]) for index in indices]
        rows = {key: _numeric_array([example[key] for example in examples], key) for key in examples[0]}
        if self.finite_as:
            _refuse_non_finite(rows, indices, self.finite_as)
        return rows


def _keyed(example: Any) -> dict[str, Any]:
    if isinstance(example, Mapping):
        taken = sorted(example.keys() & ENGINE_KEYS)
        if taken:
            raise UsageError(f"data: the engine adds its own `{taken[0]}` to every batch; give yours another name")
        return dict(example)
    if not isinstance(example, tuple | list) or len(example) != 2:
        raise UsageError("each example should be (inputs, target) or a dictionary")
    inputs, target = example
    return {**keyed_inputs(inputs), "y": target}


def _numeric_array(value: Any, key: str) -> np.ndarray:
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise UsageError(f"data: the examples' `{key}` differ in shape") from error
    if array.dtype.kind not in "biuf":
        raise UsageError(f"data: `{key}` should hold numbers, not {array.dtype}")
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _columns(data: Any) -> Columns:
    columns = {key: _numeric_array(value, key) for key, value in _keyed(data).items()}
    lengths = {key: len(np.atleast_1d(column)) for key, column in columns.items()}
    if len(set(lengths.values())) != 1:
        raise UsageError(f"data: the arrays differ in length: {lengths}")
    return Columns(columns)


def _stream(dataset: tf.data.Dataset) -> Stream:
    def keyed(*example: Any) -> dict[str, Any]:
        fields = _keyed(example[0] if len(example) == 1 else example)
        return {key: _without_float64(value) for key, value in fields.items()}

    dataset = dataset.map(keyed)
    is_batched = all(spec.shape.rank and spec.shape[0] is None for spec in dataset.element_spec.values())
    if is_batched:
        dataset = dataset.unbatch()
    length = _length_of(dataset)
    shapes = {key: spec.shape for key, spec in dataset.element_spec.items()}
    return Stream(dataset, length, digest(length, str(shapes)))


def _without_float64(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor, tf.float32) if tensor.dtype == tf.float64 else tensor


def _length_of(dataset: tf.data.Dataset) -> int | None:
    """None if it has no end."""
    length = int(dataset.cardinality())
    if length == tf.data.UNKNOWN_CARDINALITY:
        length = int(dataset.take(MAX_COUNTED_EXAMPLES).reduce(0, lambda count, _: count + 1))
    return None if length in (tf.data.INFINITE_CARDINALITY, MAX_COUNTED_EXAMPLES) else length
