"""Turns the nested examples of Keras into flat dictionaries, and back.

`(inputs, targets, sample_weight)` becomes the keys `x`, `y` and `sample_weight`. A part that is a list or a dictionary
becomes `x/0`, `x/1` or `x/name`, and deeper levels follow after `::`, since a column's own name may hold a slash.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_examples.data.source import ENGINE_KEYS
from tf_examples.errors import UsageError

SAMPLE_WEIGHT = "sample_weight"
PARTS = ("x", "y", SAMPLE_WEIGHT)
DEEPER = "::"


def keyed_example(example: Any) -> dict[str, Any]:
    """Return an example, or a batch, under its keys. A dictionary keeps its own, and a bare array is `x`."""
    if isinstance(example, Mapping):
        taken = sorted(example.keys() & ENGINE_KEYS)
        if taken:
            raise UsageError(f"data: the engine adds its own `{taken[0]}` to every batch; give yours another name")
        return dict(example)
    parts = example if isinstance(example, tuple | list) else (example,)
    if not 1 <= len(parts) <= len(PARTS):
        raise UsageError("each example should be (inputs, target), (inputs, target, weight), inputs or a dictionary")
    fields: dict[str, Any] = {}
    for name, part in zip(PARTS, parts, strict=False):
        if part is not None:
            fields |= keyed(part, name)
    return fields


def keyed(value: Any, key: str, separator: str = "/") -> dict[str, Any]:
    """Return the leaves of tuples and dictionaries, under keys that start with `key`. A list is a leaf."""
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        return {key: value}
    leaves: dict[str, Any] = {}
    for name, part in value.items():
        leaves |= keyed(part, f"{key}{separator}{name}", DEEPER)
    return leaves


def keys_of(batch: Mapping[str, Any], part: str) -> list[str]:
    """Return the keys that hold one of `PARTS`."""
    return [key for key in batch if key == part or key.startswith(f"{part}/")]


def unkeyed(batch: Mapping[str, Any], part: str, separator: str = "/") -> Any:
    """Return a part in the structure that the caller gave it, with lists for tuples. It is None if it is absent."""
    if part in batch:
        return batch[part]
    prefix = part + separator
    names = [key.removeprefix(prefix).partition(DEEPER)[0] for key in batch if key.startswith(prefix)]
    if not names:
        return None
    named = {name: unkeyed(batch, prefix + name, DEEPER) for name in dict.fromkeys(names)}
    if all(name.isdecimal() for name in named):
        return [named[name] for name in sorted(named, key=int)]
    return named


def lists_as_tuples(value: Any) -> Any:
    """Return a batch in which each list of arrays is a tuple, since Keras takes such a list for several inputs."""
    if isinstance(value, Mapping):
        return {name: lists_as_tuples(part) for name, part in value.items()}
    is_list_of_arrays = isinstance(value, list) and bool(value) and all(map(is_array, value))
    if isinstance(value, tuple) or is_list_of_arrays:
        return tuple(lists_as_tuples(part) for part in value)
    return value


def is_array(value: Any) -> bool:
    """Return whether `value` is an array, a tensor or a data frame with at least one axis."""
    # These types share no base class.
    return len(getattr(value, "shape", ())) > 0


def as_array(value: Any, key: str) -> np.ndarray:
    """Return numbers with float32 in the place of float64, and texts as an array of UTF-8 `bytes` objects."""
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise UsageError(f"data: the examples' `{key}` differ in shape; pad them to one length") from error
    if array.dtype.kind in "biuf":
        return array.astype(np.float32) if array.dtype == np.float64 else array
    items = array.ravel().tolist()
    if all(isinstance(item, numbers.Real) for item in items):
        return array.astype(np.float32)  # as a data frame with columns of several types gives them
    for position, item in enumerate(items):
        if not isinstance(item, str | bytes):
            row = np.unravel_index(position, array.shape or (1,))[0]
            raise UsageError(f"data: `{key}` should hold either numbers or texts, and row {row} has {item!r:.40}")
    texts = [item.encode() if isinstance(item, str) else item for item in items]
    return np.array(texts, object).reshape(array.shape)
