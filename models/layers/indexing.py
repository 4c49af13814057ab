"""Gathering in a form that every Keras back end, XLA and ONNX accept."""

from __future__ import annotations

from typing import Any

from keras import ops


def rows_at(x: Any, indices: Any) -> Any:
    """Gather different rows for each example of a batch.

    Args:
        x: The rows to choose from, [batch, n, ...].
        indices: Each example's own row numbers, [batch, k] int32.

    Returns:
        The chosen rows, [batch, k, ...].

    Example:
        >>> rows_at(ops.array([[10, 11, 12], [20, 21, 22]]), ops.array([[2], [0]]))  # [[12], [20]]
    """
    first_rows = ops.arange(ops.shape(x)[0], dtype="int32")[:, None] * ops.shape(x)[1]
    all_rows = ops.reshape(x, (-1, *x.shape[2:]))
    return ops.take(all_rows, indices + first_rows, axis=0)
