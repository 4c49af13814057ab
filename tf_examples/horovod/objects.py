"""Passes Python values between the ranks as JSON. Horovod uses pickle, with which a message can run any code."""

from __future__ import annotations

import base64
import functools
import io
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_examples.errors import UsageError
from tf_examples.horovod.arguments import global_process_set, require_all_ranks
from tf_examples.horovod.collectives import allgather, require_rank
from tf_examples.horovod.job import rank

_JSON_SCALARS = (type(None), bool, int, float, str)


def allgather_object(
    obj: Any, session: None = None, name: str | None = None, process_set: object = global_process_set
) -> list[Any]:
    """Return every rank's value, in rank order.

    Args:
        obj: None, a boolean, number, string or bytes, a NumPy array or scalar, or lists, tuples and dicts of those.
            Anything else is refused, on every rank.
        session: Must be None.
        name: The name of the operation.
        process_set: Must be `global_process_set`.

    Example:
        counts = hvd.allgather_object({"examples": len(shard)})
    """
    require_all_ranks(process_set)
    if session is not None:
        raise UsageError("session: TensorFlow 1's sessions are not supported")
    if not tf.executing_eagerly():
        raise UsageError("Python objects cannot be sent inside a tf.function; use hvd.allgather or hvd.broadcast")

    # A refusal travels too, so that no rank is left waiting.
    try:
        message = {"value": encode(obj)}
    except UsageError as error:
        message = {"refusal": f"rank {rank()}: {error}"}
    line = json.dumps(message).encode() + b"\n"
    lines = allgather(np.frombuffer(line, np.uint8), name).numpy().tobytes().splitlines()

    values = []
    for received in map(json.loads, lines):
        if "refusal" in received:
            raise UsageError(received["refusal"])
        values.append(decode(received["value"]))
    return values


def broadcast_object(
    obj: Any,
    root_rank: int = 0,
    session: None = None,
    name: str | None = None,
    process_set: object = global_process_set,
) -> Any:
    """Return the value of `root_rank` on every rank. It takes what `allgather_object` takes.

    Example:
        settings = hvd.broadcast_object(read_settings() if hvd.rank() == 0 else None)
    """
    require_rank(root_rank)
    sent = obj if rank() == root_rank else None
    return allgather_object(sent, session, name, process_set)[root_rank]


def broadcast_object_fn(
    root_rank: int = 0, session: None = None, name: str | None = None, process_set: object = global_process_set
) -> Callable[[Any], Any]:
    """Return `broadcast_object` as a function of the value alone."""
    return functools.partial(broadcast_object, root_rank=root_rank, session=session, name=name, process_set=process_set)


def encode(value: Any) -> Any:
    """Return `value` as JSON values. All but JSON's own scalars become a pair: a kind, and the contents."""
    # The types must match exactly, since a subclass would arrive as something else.
    kind = type(value)
    if kind in _JSON_SCALARS:
        return value
    if kind in (list, tuple):
        return [kind.__name__, [encode(item) for item in value]]
    if kind is dict:
        return ["dict", [[encode(key), encode(item)] for key, item in value.items()]]
    if kind is bytes:
        return ["bytes", base64.b64encode(value).decode()]
    if kind is np.ndarray:
        return ["array", _encode_array(value)]
    if isinstance(value, np.generic):
        return ["scalar", _encode_array(np.asarray(value))]
    raise UsageError(
        f"cannot send a {kind.__module__}.{kind.__qualname__}, because nothing is pickled. Convert it to numbers, "
        "strings, bytes or NumPy arrays, or to lists, tuples and dicts of those"
    )


def decode(encoded: Any) -> Any:
    """Undo `encode`."""
    if not isinstance(encoded, list):
        return encoded
    kind, contents = encoded
    if kind == "list":
        return [decode(item) for item in contents]
    if kind == "tuple":
        return tuple(decode(item) for item in contents)
    if kind == "dict":
        return {decode(key): decode(item) for key, item in contents}
    data = base64.b64decode(contents)
    if kind == "bytes":
        return data
    array = np.load(io.BytesIO(data), allow_pickle=False)
    return array if kind == "array" else array[()]


def _encode_array(array: np.ndarray) -> str:
    # NumPy's format would store an add-on dtype, such as bfloat16, as nameless bytes.
    is_add_on = array.dtype.isbuiltin == 2
    if array.dtype.hasobject or is_add_on:
        raise UsageError(f"cannot send a NumPy array of dtype {array.dtype}; convert it with `astype`")
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return base64.b64encode(file.getvalue()).decode()
