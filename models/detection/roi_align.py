"""RoIAlign over a feature pyramid (He et al., 2017)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from ..layers.indexing import rows_at
from ..registry import serializable
from .boxes import centres_and_sides

_FINEST_STRIDE = 4
# Among the levels, counted from the finest, the one that a region of the usual size reads. It has stride 16.
_USUAL_LEVEL = 2


def bin_centres(boxes: Any, size: int) -> Any:
    """Return the x and the y of the centres of `size` x `size` bins over each box: [..., 4] gives [..., 2, size]."""
    steps = (np.arange(size, dtype=np.float32) + 0.5) / size
    corners = ops.expand_dims(boxes[..., :2], -1)
    sides = ops.expand_dims(boxes[..., 2:] - boxes[..., :2], -1)
    return corners + sides * steps


class _Neighbours(NamedTuple):
    """The cells on one side of the sampled points, and their bilinear weights. Both are [batch, regions, 2, size]."""

    cells: Any
    weights: Any


@serializable
class RoiAlign(keras.Layer):
    """Crops each region from the pyramid level that suits its size, by one bilinear sample in each bin.

    It takes `[regions, *levels]`: boxes of [batch, regions, 4], and feature maps of the strides 4, 8, 16 and so on. It
    returns [batch, regions, size, size, channels].

    Args:
        size: The number of bins along each side.
        usual_side: A region with this side, in pixels, reads stride 16. Each doubling reads the next level.
    """

    def __init__(self, size: int, usual_side: float = 224, **kwargs: Any) -> None:
        # Half precision would round the regions' coordinates.
        kwargs["autocast"] = False
        super().__init__(**kwargs)
        self.size = size
        self.usual_side = usual_side
        self.built = True

    def call(self, inputs: list[Any]) -> Any:
        regions, *levels = inputs
        channels = levels[0].shape[3]
        map_sizes = np.array([(x.shape[2], x.shape[1]) for x in levels], np.float32)
        cell_counts = map_sizes.prod(1).astype(np.int32)
        first_cells = np.cumsum(cell_counts, dtype=np.int32) - cell_counts
        strides = np.array([_FINEST_STRIDE * 2**number for number in range(len(levels))], np.float32)

        # With the cells of all levels in one table, a single gather serves regions of every size.
        flat_levels = [ops.reshape(x, (-1, int(n), channels)) for x, n in zip(levels, cell_counts, strict=True)]
        table = ops.concatenate(flat_levels, 1)

        level = self._choose_levels(regions, len(levels))
        map_size = _look_up(map_sizes, level)
        first_cell = _look_up(first_cells, level)[:, :, None, None]
        stride = _look_up(strides, level)
        columns = ops.cast(map_size[:, :, 0, None, None], "int32")

        neighbours = self._neighbours(regions / stride[..., None], map_size)
        corners = []
        for along_x in neighbours:
            for along_y in neighbours:
                corners.append(_weighted_corner(table, first_cell, columns, along_x, along_y))
        crops = sum(corners[1:], corners[0])
        return ops.reshape(crops, (-1, ops.shape(regions)[1], self.size, self.size, channels))

    def compute_output_spec(self, inputs: list[Any]) -> Any:
        regions, finest_level, *_ = inputs
        shape = (*regions.shape[:2], self.size, self.size, finest_level.shape[3])
        return keras.KerasTensor(shape, finest_level.dtype)

    def _choose_levels(self, regions: Any, level_count: int) -> Any:
        _, sides = centres_and_sides(regions)
        octaves = ops.log(sides[..., 0] * sides[..., 1] / self.usual_side**2) / math.log(4)
        return ops.cast(ops.minimum(ops.relu(_USUAL_LEVEL + octaves), level_count - 1.0), "int32")

    def _neighbours(self, regions: Any, map_size: Any) -> tuple[_Neighbours, _Neighbours]:
        """The cells before and after the centre of each bin. `regions` are measured in cells."""
        last_cell = map_size[..., None] - 1
        points = ops.minimum(ops.relu(bin_centres(regions, self.size) - 0.5), last_cell)
        before = ops.floor(points)
        after = ops.minimum(before + 1, last_cell)
        fraction = points - before
        return _Neighbours(before, 1 - fraction), _Neighbours(after, fraction)


def _look_up(values: np.ndarray, level: Any) -> Any:
    return ops.take(ops.convert_to_tensor(values), level, axis=0)


def _weighted_corner(table: Any, first_cell: Any, columns: Any, along_x: _Neighbours, along_y: _Neighbours) -> Any:
    """One of the four terms of the bilinear interpolation, [batch, regions * size * size, channels]."""
    batch_size = ops.shape(table)[0]
    column = ops.cast(along_x.cells[:, :, 0, None], "int32")
    row = ops.cast(along_y.cells[:, :, 1, :, None], "int32")
    values = rows_at(table, ops.reshape(row * columns + column + first_cell, (batch_size, -1)))
    weights = along_y.weights[:, :, 1, :, None] * along_x.weights[:, :, 0, None]
    return values * ops.cast(ops.reshape(weights, (batch_size, -1, 1)), values.dtype)


@serializable
class EachRegion(keras.Layer):
    """Makes the regions of all images one batch: [batch, regions, ...] gives [batch * regions, *shape]."""

    def __init__(self, shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape = tuple(shape)
        self.built = True

    def call(self, inputs: Any) -> Any:
        return ops.reshape(inputs, (-1, *self.shape))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (None, *self.shape)
