"""The multi-resolution hash grid (Müller et al., 2022), with tiny-cuda-nn's layout.

Each level is a grid over the unit square or cube, finer than the one before. Every corner of a grid has its learned
features in one table that the levels share. A point's features are blended from the corners of the cell around it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from ..registry import serializable

# The native kernel knows these by their position.
INTERPOLATIONS = ("nearest", "linear", "smoothstep")
GRID_TYPES = ("hash", "dense", "tiled")

# The hash multiplies each coordinate by one of these.
_PRIMES = (1, 2654435761, 805459861)
# tiny-cuda-nn pads each level to a multiple of this many rows.
_ROW_MULTIPLE = 8
_INITIAL_RANGE = 1e-4
# These limits keep every cell and every index within 32 bits.
_MAX_TABLE_VALUES = 2**31 - 1
_MAX_BITS = 30


class Levels(NamedTuple):
    """The layout of a grid. Each field has an entry for each level.

    Attributes:
        scales: What a coordinate is multiplied by to count in cells.
        resolutions: The number of corners along an axis.
        rows: The number of rows that the level has in the table.
        hashed: 1 if corners find their rows by a hash, and 0 if by their position.
    """

    scales: Sequence[float]
    resolutions: Sequence[int]
    rows: Sequence[int]
    hashed: Sequence[int]


@serializable
class HashGrid(keras.Layer):
    """Encodes 2-D or 3-D points in [0, 1] as learned features, from [..., 2 or 3] to [..., levels * features].

    It always computes in float32.

    Args:
        levels: The number of grids.
        features: The number of learned values at each corner.
        log2_table_size: A level of a hashed grid has at most 2 to this power rows.
        base_resolution: The number of corners along an axis of the coarsest level.
        growth: How many times finer each level is than the one before.
        interpolation: How a cell's corners are blended: `nearest`, `linear` or `smoothstep`.
        grid_type: How a level with many corners is stored. With `hash`, corners share rows by a hash. With `dense`,
            each has its own row. With `tiled`, the coarsest level's number of rows is used over and over.

    Example:
        >>> HashGrid(levels=8, features=2, log2_table_size=15)(np.random.rand(100, 2)).shape
        (100, 16)
    """

    def __init__(
        self,
        levels: int = 16,
        features: int = 2,
        log2_table_size: int = 19,
        base_resolution: int = 16,
        growth: float = 2.0,
        interpolation: str = "linear",
        grid_type: str = "hash",
        **kwargs: Any,
    ) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        self.levels = levels
        self.features = features
        self.log2_table_size = log2_table_size
        self.base_resolution = base_resolution
        self.growth = growth
        self.interpolation = interpolation.lower()
        self.grid_type = grid_type.lower()
        if self.interpolation not in INTERPOLATIONS or self.grid_type not in GRID_TYPES:
            raise ValueError(f"interpolation is one of {INTERPOLATIONS}, and grid_type one of {GRID_TYPES}")
        if not (min(levels, features, base_resolution, growth) >= 1 and 0 <= log2_table_size <= _MAX_BITS):
            raise ValueError(
                f"levels, features, base_resolution and growth start at 1; log2_table_size is 0 to {_MAX_BITS}"
            )
        finest_resolution_bits = math.log2(base_resolution) + (levels - 1) * math.log2(growth)
        if finest_resolution_bits >= _MAX_BITS:
            raise ValueError(f"the finest level's resolution should be below 2^{_MAX_BITS}")

    def build(self, input_shape: Sequence[int]) -> None:
        """Lay the levels out for points with this many axes, and create their table."""
        axes = input_shape[-1]
        if axes not in (2, 3):
            raise ValueError(f"HashGrid takes 2-D or 3-D points, not {axes}-D")
        self.layout = self._lay_out(axes)
        table_shape = (sum(self.layout.rows), self.features)
        if math.prod(table_shape) > _MAX_TABLE_VALUES:
            raise ValueError(f"the table would have more than the limit of {_MAX_TABLE_VALUES:,} values")
        initializer = keras.initializers.RandomUniform(-_INITIAL_RANGE, _INITIAL_RANGE)
        self.table = self.add_weight(table_shape, initializer, name="table")
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: axes})

    def _lay_out(self, axes: int) -> Levels:
        row_limits: dict[str, Any] = {
            "hash": 2**self.log2_table_size,
            "dense": math.inf,
            "tiled": self.base_resolution**axes,
        }
        most_rows = row_limits[self.grid_type]
        scales = [self.base_resolution * self.growth**level - 1 for level in range(self.levels)]
        resolutions = [math.ceil(scale) + 1 for scale in scales]
        rows = []
        hashed = []
        for resolution in resolutions:
            corners = resolution**axes
            padding = -corners % _ROW_MULTIPLE
            rows.append(min(corners + padding, most_rows))
            hashed.append(int(self.grid_type == "hash" and corners > most_rows))
        return Levels(scales, resolutions, rows, hashed)

    def call(self, inputs: Any) -> Any:
        """Encode the points along the last axis of `inputs`."""
        points = ops.reshape(inputs, (-1, inputs.shape[-1]))
        encoded = grid_lookup(points, self.table, self.layout, self.interpolation)
        return ops.reshape(encoded, (*ops.shape(inputs)[:-1], self.levels * self.features))

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        """Return `input_shape` with `levels * features` as its last size."""
        return (*input_shape[:-1], self.levels * self.features)


def grid_lookup(x: Any, table: Any, levels: Levels, interpolation: str) -> Any:
    """Compute what `HashGrid` does, from its table.

    Args:
        x: Points, [n, axes].
        table: The rows of all levels, one level after another, [rows, features].
        levels: The layout of the table.
        interpolation: One of `INTERPOLATIONS`.

    Returns:
        [n, levels * features].
    """
    # From here on, tensors broadcast to [n, levels, corners of a cell, axes].
    scales = np.array(levels.scales, np.float32)[:, None, None]
    position = x[:, None, None, :] * scales + 0.5
    whole = ops.stop_gradient(ops.floor(position))
    fraction = _eased(position - whole, interpolation)
    corner_offsets = np.array(list(itertools.product((0, 1), repeat=x.shape[-1])), np.int32)

    # A wild coordinate reads cell 0, so that it stays inside the table. One that is not finite still gives NaN.
    cell = ops.cast(ops.where(ops.abs(whole) < float(2**_MAX_BITS), whole, 0.0), "int32")
    first_rows = _as_int32(np.cumsum([0, *levels.rows[:-1]]))[:, None]
    rows = corner_rows(cell + corner_offsets, levels) + first_rows

    weight_by_axis = ops.where(corner_offsets == 1, fraction, 1 - fraction)
    weights: Any = math.prod(ops.unstack(weight_by_axis, axis=-1))
    blended = ops.sum(ops.take(table, rows, axis=0) * weights[..., None], axis=2)
    return ops.reshape(blended, (-1, len(levels.rows) * table.shape[1]))


def corner_rows(corners: Any, levels: Levels) -> Any:
    """Return each corner's row within its level, from int32 [..., levels, corners, axes] to [..., levels, corners]."""
    axes = corners.shape[-1]
    factors: list[Sequence[int]] = []
    for resolution, hashed in zip(levels.resolutions, levels.hashed, strict=True):
        strides = [resolution**axis % 2**32 for axis in range(axes)]
        factors.append(_PRIMES[:axes] if hashed else strides)
    terms = ops.unstack(corners * _as_int32(factors)[:, None], axis=-1)

    hashed_index = terms[0]
    dense_index = terms[0]
    for term in terms[1:]:
        hashed_index = ops.bitwise_xor(hashed_index, term)
        dense_index = dense_index + term
    index = ops.where(np.array(levels.hashed, bool)[:, None], hashed_index, dense_index)

    # The original's index is unsigned, so a negative one here stands for one that is 2^32 higher.
    correction = _as_int32([2**32 % rows for rows in levels.rows])[:, None]
    index = ops.where(index < 0, index + correction, index)
    return ops.mod(index, _as_int32(levels.rows)[:, None])


def _eased(fraction: Any, interpolation: str) -> Any:
    """From a point's place within its cell, in 0..1, to the weight of the far corner."""
    if interpolation == "nearest":
        # A product, and not zeros, so that NaN passes through and the points have a gradient.
        return 0 * fraction
    if interpolation == "smoothstep":
        return fraction * fraction * (3 - 2 * fraction)
    return fraction


def _as_int32(values: Any) -> np.ndarray:
    """Indices are computed in 32-bit integers that wrap around, the only kind that every back end has."""
    return np.asarray(values, np.int64).astype(np.int32)
