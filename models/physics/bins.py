"""Sorts an event's elements into bins of a fixed size, so that the cost grows linearly with the event's length."""

from __future__ import annotations

from typing import Any

from keras import ops

from ..layers.indexing import rows_at


class Bins:
    """An assignment of elements to bins by locality-sensitive hashing: points that are near tend to share a bin.

    The number of hash buckets follows each event's own length, so padding and other events change nothing.

    Args:
        points: Where each element lies, [events, elements, axes].
        is_real: False for padding, [events, elements].
        projection: The random directions to hash along, [axes, max_bins // 2].
        bin_size: The number of elements in a bin.
    """

    def __init__(self, points: Any, is_real: Any, projection: Any, bin_size: int) -> None:
        self._events = ops.shape(is_real)[0]
        self._length = ops.shape(is_real)[1]
        if isinstance(self._length, int):
            self._bin_size = min(bin_size, self._length)
        else:
            self._bin_size = ops.minimum(bin_size, self._length)
        bins_per_event = (self._length + self._bin_size - 1) // self._bin_size
        self._padding = bins_per_event * self._bin_size - self._length

        buckets = _hash_buckets(points, is_real, projection, bin_size)
        # Adding the position makes the keys distinct, and so the sort stable on every back end.
        self._order = self._argsort(buckets * self._length + ops.arange(self._length, dtype="int32"))

    def split(self, values: Any) -> Any:
        """Rearrange [events, elements, width] as [bins, bin_size, width]."""
        padded = ops.pad(rows_at(values, self._order), [[0, 0], [0, self._padding], [0, 0]])
        return ops.reshape(padded, (-1, self._bin_size, values.shape[-1]))

    def join(self, values: Any) -> Any:
        """Undo `split`."""
        padded = ops.reshape(values, (self._events, self._length + self._padding, values.shape[-1]))
        return rows_at(padded[:, : self._length], self._argsort(self._order))

    def _argsort(self, keys: Any) -> Any:
        # Through top_k, because argsort does not convert to ONNX.
        _, indices = ops.top_k(-keys, self._length)
        return ops.cast(indices, "int32")


def _hash_buckets(points: Any, is_real: Any, projection: Any, bin_size: int) -> Any:
    """Return the direction, or opposite direction, along which each point lies furthest. Padding comes after all."""
    directions = projection.shape[1]
    real_elements = ops.sum(ops.cast(is_real, "int32"), axis=1)
    bins_needed = (real_elements + bin_size - 1) // bin_size
    in_use = ops.arange(directions, dtype="int32") < ops.maximum(1, bins_needed // 2)[:, None, None]

    projected = ops.matmul(ops.stop_gradient(ops.cast(points, "float32")), ops.cast(projection, "float32"))
    projected = ops.where(in_use, projected, 0.0)
    # Through top_k, because argmax does not convert to ONNX.
    _, furthest = ops.top_k(ops.concatenate([projected, -projected], axis=-1), 1)
    return ops.where(is_real, ops.cast(furthest[..., 0], "int32"), 2 * directions)


def squared_distances(points: Any) -> Any:
    """Return the squared distances [bins, bin_size, bin_size] among the points [bins, bin_size, axes] of each bin."""
    # |a - b|^2 = -2 a.b + |a|^2 + |b|^2, as one matrix product.
    squares = ops.sum(points * points, axis=-1, keepdims=True)
    ones = ops.ones_like(squares)
    left = ops.concatenate([-2 * points, squares, ones], axis=-1)
    right = ops.concatenate([points, ones, squares], axis=-1)
    distances = ops.matmul(left, ops.transpose(right, (0, 2, 1)))

    # Rounding would not leave the diagonal at exactly 0.
    positions = ops.arange(ops.shape(points)[1], dtype="int32")
    return distances * ops.cast(positions[:, None] != positions, points.dtype)
