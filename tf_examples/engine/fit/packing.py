"""Splits nested Python values into what a checkpoint can hold: JSON values, and arrays of numbers."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays

PREFIX = "value/"
_VALUES_COMPARED = 100_000


class NotPlainData(TypeError):
    """A value that holds some other object. Storing it would take a pickle."""


def pack(value: Any, arrays: Arrays) -> Any:
    """Return `value` as JSON values. Its arrays are put into `arrays`, and named in their place."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic | tf.Tensor):
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise NotPlainData(array.dtype)
        if array.ndim == 0:
            return array.item()
        # The name changes when the array is replaced, and nearly always when it is changed in place.
        name = f"{PREFIX}{id(value)}-{zlib.crc32(array.flat[:_VALUES_COMPARED].tobytes())}"
        arrays[name] = array
        return {"array": name}
    if type(value) in (list, tuple):
        return {type(value).__name__: [pack(item, arrays) for item in value]}
    if type(value) is dict:
        return {"dict": [[pack(key, arrays), pack(item, arrays)] for key, item in value.items()]}
    raise NotPlainData(type(value))


def unpack(packed: Any, arrays: Arrays) -> Any:
    """Undo `pack`. A tensor comes back as a NumPy array."""
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "array":
        return arrays[content]
    if kind == "dict":
        return {unpack(key, arrays): unpack(item, arrays) for key, item in content}
    items = [unpack(item, arrays) for item in content]
    return tuple(items) if kind == "tuple" else items
