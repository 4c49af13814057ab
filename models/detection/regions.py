"""RoIAlign over a pyramid."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ..layers.indexing import rows_at
from ..registry import serializable
from .boxes import centres_and_sides


def sample_points(boxes: Any, size: int) -> Any:
    """[..., 2, size]: the x and the y of the centres of a grid over each box."""
    steps = (np.arange(size, dtype=np.float32) + 0.5) / size
    return ops.expand_dims(boxes[..., :2], -1) + ops.expand_dims(boxes[..., 2:] - boxes[..., :2], -1) * steps


@serializable
class RoiAlign(keras.Layer):
    """From `[regions, *levels]`, [batch, regions, size, size, channels], sampled bilinearly once in each bin.

    The levels start at stride 4. A region with sides of `usual_side` reads stride 16, and each doubling the next.
    """

    def __init__(self, size: int, usual_side: float = 224, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.size, self.usual_side, self.built = size, usual_side, True

    def call(self, inputs: list[Any]) -> Any:
        regions, *levels = inputs
        grids, channels = np.array([level.shape[2:0:-1] for level in levels], np.float32), levels[0].shape[3]
        cells = grids.prod(1).astype(np.int32)
        table = ops.concatenate([ops.reshape(x, (-1, int(n), channels)) for x, n in zip(levels, cells, strict=True)], 1)
        sides = centres_and_sides(regions)[1]
        octave = ops.log(sides[..., 0] * sides[..., 1] / self.usual_side**2) / math.log(4)
        level = ops.cast(ops.minimum(ops.relu(2 + octave), len(levels) - 1.0), "int32")
        grid, start, stride = (
            ops.take(ops.convert_to_tensor(values), level, axis=0)
            for values in (grids, np.cumsum(cells, dtype=np.int32) - cells, np.float32(4 << np.arange(len(levels))))
        )
        last = grid[..., None] - 1
        points = ops.minimum(ops.relu(sample_points(regions / stride[..., None], self.size) - 0.5), last)
        below = ops.floor(points)
        ends = [(below, 1 - (points - below)), (ops.minimum(below + 1, last), points - below)]
        columns = ops.cast(grid[:, :, 0, None, None], "int32")

        def corner(x: Any, x_share: Any, y: Any, y_share: Any) -> Any:
            places = ops.cast(y[:, :, 1, :, None], "int32") * columns + ops.cast(x[:, :, 0, None], "int32")
            found = rows_at(table, ops.reshape(places + start[:, :, None, None], (ops.shape(table)[0], -1)))
            shares = ops.reshape(y_share[:, :, 1, :, None] * x_share[:, :, 0, None], (ops.shape(table)[0], -1, 1))
            return found * ops.cast(shares, found.dtype)

        first, *others = (corner(*x, *y) for x in ends for y in ends)
        return ops.reshape(sum(others, first), (-1, ops.shape(regions)[1], self.size, self.size, channels))

    def compute_output_spec(self, inputs: list[Any]) -> Any:
        return keras.KerasTensor((*inputs[0].shape[:2], self.size, self.size, inputs[1].shape[3]), inputs[1].dtype)


@serializable
class EachRegion(keras.Layer):
    """Makes the regions of all examples one batch, with `shape` each."""

    def __init__(self, shape: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape, self.built = tuple(shape), True

    def call(self, inputs: Any) -> Any:
        return ops.reshape(inputs, (-1, *self.shape))

    def compute_output_shape(self, _: Any) -> Any:
        return (None, *self.shape)
