"""Data that a Python caller passes: arrays, anything with `len` and indexing, or one of the streams of `streams.py`.

`nested.py` says which keys an example's parts get.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.nested import PARTS, as_array, is_array, keyed, keyed_example, keys_of, lists_as_tuples, unkeyed
from tf_examples.data.source import ENGINE_KEYS, Arrays, Columns, Shape, Source, Splits, Stream, digest
from tf_examples.data.streams import stream_of_dataset, stream_of_generator, stream_of_py_dataset
from tf_examples.errors import UsageError

_CHECKED_AT_ONCE = 1024
_MOST_ARRAYS_SHOWN = 10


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
    """Wrap any of the kinds of data that `tf_examples.train` takes, so that the engine can read it."""
    if isinstance(data, Source | Stream):
        return data
    if isinstance(data, tf.data.Dataset):
        return stream_of_dataset(data)
    if isinstance(data, keras.utils.PyDataset):
        return stream_of_py_dataset(data)
    if isinstance(data, Iterator):
        return stream_of_generator(data)
    is_tuple_of_parts = isinstance(data, tuple) and len(data) <= len(PARTS)
    if isinstance(data, Mapping | np.ndarray | tf.Tensor) or is_tuple_of_parts:
        return _columns(data)
    if isinstance(data, Indexable):
        return Indexed(data)
    raise UsageError(
        f"data is a {type(data).__name__}; give a path, a data set name, (inputs, targets) arrays, "
        "something with len and indexing, a tf.data.Dataset, a PyDataset or a generator"
    )


def input_keys(batch: Mapping[str, Any]) -> list[str]:
    """Return the keys of a batch that hold the model's inputs."""
    return keys_of(batch, "x")


def model_inputs(batch: Mapping[str, Any]) -> Any:
    """Return a batch's inputs in the structure that the caller gave them: one value, a list or a dictionary."""
    if input_keys(batch):
        return unkeyed(batch, "x")
    # As in Keras, data that is one dictionary is all inputs.
    return {key: value for key, value in batch.items() if key not in ENGINE_KEYS}


def keyed_inputs(inputs: Any) -> dict[str, Any]:
    """Return the inputs of an example under their batch keys. This undoes `model_inputs`."""
    return keyed(inputs, "x")


def example_shapes(source: Source | Stream | None) -> dict[str, Shape]:
    """Return the shape of one example under each of its keys."""
    if isinstance(source, Stream) and source and source.batches:
        return dict(source.batches.shapes)
    return {key: values.shape[1:] for key, values in first_rows(source).items()}


def input_shape_of(source: Source | Stream | None) -> Any:
    """Return the shape of one example's inputs, in their own structure. The examples must have targets."""
    shapes = example_shapes(source)
    if "y" not in shapes:
        raise UsageError("data should be (inputs, targets); a dictionary of other keys needs a Task of your own")
    return model_inputs(shapes)


def read_through(source: Source | Stream, size: int = 256) -> Iterator[Arrays]:
    """Yield the examples in their stored order, at most `size` at a time."""
    if isinstance(source, Source):
        for start in range(0, len(source), size):
            yield source.fetch(np.arange(start, min(start + size, len(source))))
    elif source.batches:
        for rows in source.batches.read_once():
            for start in range(0, count_rows(rows), size):
                yield {key: values[start : start + size] for key, values in rows.items()}
    else:
        yield from source.dataset.batch(size).as_numpy_iterator()


def count_rows(rows: Arrays) -> int:
    """Return the number of examples in a batch."""
    return len(next(iter(rows.values())))


def first_rows(source: Source | Stream | None, count: int = 1) -> Arrays:
    """Return the first example, or up to `count` of them, as a batch."""
    rows = None if source is None else next(read_through(source, count), None)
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
        examples = [keyed_example(_with_unlike_inputs_apart(self.items[int(index)])) for index in indices]
        rows = {key: as_array([example[key] for example in examples], key) for key in examples[0]}
        if self.finite_as:
            _refuse_non_finite(rows, indices, self.finite_as)
        return rows


def _with_unlike_inputs_apart(example: Any) -> Any:
    """In one example a list of arrays may be a sequence, so it is several inputs only if it could not be that."""
    if not isinstance(example, tuple | list):
        return example
    parts = []
    for part in example:
        is_list_of_arrays = isinstance(part, list) and all(map(is_array, part))
        differ = is_list_of_arrays and len({tuple(array.shape) for array in part}) > 1
        parts.append(tuple(part) if differ else part)
    return tuple(parts)


def _columns(data: Any) -> Columns:
    """A list of arrays is several inputs, as in Keras, or else a list of examples. The lengths tell which."""
    as_examples = keyed_example(data)
    as_inputs = keyed_example(lists_as_tuples(data)) if isinstance(data, tuple) else as_examples
    fields = max(as_examples, as_inputs, key=_common_length)
    if _common_length(fields) < 0:
        shown = as_inputs if len(as_inputs) <= _MOST_ARRAYS_SHOWN else as_examples
        raise UsageError(f"data: the arrays differ in length: {_lengths(shown)}")
    return Columns({key: as_array(value, key) for key, value in fields.items()})


def _common_length(fields: Mapping[str, Any]) -> int:
    """It is -1 if the arrays differ in length."""
    lengths = set(_lengths(fields).values())
    return lengths.pop() if len(lengths) == 1 else -1


def _lengths(fields: Mapping[str, Any]) -> dict[str, int]:
    return {key: len(value) if isinstance(value, list) else len(np.atleast_1d(value)) for key, value in fields.items()}
