"""Sorts an event's elements into bins of a fixed size by hashing, so that cost grows linearly with its length."""

from __future__ import annotations

from typing import Any

from keras import ops


class Bins:
    """The number of hash buckets follows each event's own length, so padding and other events change nothing."""

    def __init__(self, points: Any, mask: Any, projection: Any, size: int) -> None:
        self._events, self._length = ops.shape(mask)[0], ops.shape(mask)[1]
        self._size = min(size, self._length) if isinstance(self._length, int) else ops.minimum(size, self._length)
        self._padding = (self._length + self._size - 1) // self._size * self._size - self._length

        count, columns = (ops.sum(ops.cast(mask, "int32"), axis=1) + size - 1) // size, projection.shape[1]
        in_use = ops.arange(columns, dtype="int32") < ops.maximum(1, count // 2)[:, None, None]
        projected = ops.matmul(ops.stop_gradient(ops.cast(points, "float32")), ops.cast(projection, "float32"))
        projected = ops.where(in_use, projected, 0.0)
        hashes = ops.cast(ops.top_k(ops.concatenate([projected, -projected], axis=-1), 1)[1][..., 0], "int32")
        # Distinct keys make the sort stable on every back end.
        keys = ops.where(mask, hashes, 2 * columns) * self._length + ops.arange(self._length, dtype="int32")
        self._order = self._sorting(keys)

    def split(self, values: Any) -> Any:
        """From [events, elements, width] to [bins, size, width]."""
        padded = ops.pad(self._gather(values, self._order), [[0, 0], [0, self._padding], [0, 0]])
        return ops.reshape(padded, (-1, self._size, values.shape[-1]))

    def join(self, values: Any) -> Any:
        rows = ops.reshape(values, (self._events, self._length + self._padding, values.shape[-1]))[:, : self._length]
        return self._gather(rows, self._sorting(self._order))

    def _sorting(self, keys: Any) -> Any:
        """Through top_k, because argsort and argmax do not convert to ONNX."""
        return ops.cast(ops.top_k(-keys, self._length)[1], "int32")

    def _gather(self, values: Any, order: Any) -> Any:
        starts = ops.arange(self._events, dtype="int32")[:, None] * self._length
        return ops.take(ops.reshape(values, (-1, values.shape[-1])), order + starts, axis=0)


def squared_distances(points: Any) -> Any:
    """Between all points of each bin. The diagonal is exactly 0, which rounding would not give."""
    squares, places = ops.sum(points * points, axis=-1, keepdims=True), ops.arange(ops.shape(points)[1], dtype="int32")
    ones = ops.ones_like(squares)
    left, right = ops.concatenate([-2 * points, squares, ones], -1), ops.concatenate([points, ones, squares], -1)
    return ops.matmul(left, ops.transpose(right, (0, 2, 1))) * ops.cast(places[:, None] != places, points.dtype)
