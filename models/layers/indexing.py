"""Gathering that every back end, XLA and ONNX take."""

from __future__ import annotations

from typing import Any

from keras import ops


def rows_at(x: Any, places: Any) -> Any:
    """Each example's own rows: [batch, n, ...] at [batch, k] gives [batch, k, ...]."""
    starts = ops.arange(ops.shape(x)[0], dtype="int32")[:, None] * ops.shape(x)[1]
    return ops.take(ops.reshape(x, (-1, *x.shape[2:])), places + starts, axis=0)
