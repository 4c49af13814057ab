"""The multi-resolution hash grid (Müller et al., 2022), with tiny-cuda-nn's layout."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from ..registry import serializable

PRIMES = (1, 2654435761, 805459861)
# The native kernel numbers these by position.
INTERPOLATIONS = ("nearest", "linear", "smoothstep")
GRID_TYPES = ("hash", "dense", "tiled")
MAX_TABLE_VALUES = 2**31 - 1
_FARTHEST_CELL = 2.0**30


class Levels(NamedTuple):
    """Each field has an entry for each level."""

    scales: Sequence[float]
    resolutions: Sequence[int]
    rows: Sequence[int]
    hashed: Sequence[int]


def _as_int32(values: Any) -> np.ndarray:
    """Arithmetic is in wrapping 32-bit integers, the only kind that every back end has."""
    return np.asarray(values, np.int64).astype(np.int32)


def corner_rows(corners: Any, levels: Levels) -> Any:
    """From int32 corners [..., levels, corners, axes] to their rows within each level."""
    axes = corners.shape[-1]
    steps = [
        PRIMES[:axes] if hashed else [resolution**axis % 2**32 for axis in range(axes)]
        for resolution, hashed in zip(levels.resolutions, levels.hashed, strict=True)
    ]
    mixed, *others = ops.unstack(corners * _as_int32(steps)[:, None], axis=-1)
    summed = mixed
    for term in others:
        mixed, summed = ops.bitwise_xor(mixed, term), summed + term
    index = ops.where(np.array(levels.hashed, bool)[:, None], mixed, summed)
    # A negative index stands for one 2^32 higher.
    rows, wrap = _as_int32(levels.rows)[:, None], _as_int32([2**32 % rows for rows in levels.rows])[:, None]
    return ops.mod(ops.where(index < 0, index + wrap, index), rows)


def grid_lookup(x: Any, table: Any, levels: Levels, interpolation: str) -> Any:
    """From points [n, axes] to features [n, levels * features]."""
    position = x[:, None, None, :] * np.array(levels.scales, np.float32)[:, None, None] + 0.5
    whole = ops.stop_gradient(ops.floor(position))
    fraction = position - whole
    if interpolation != "linear":
        fraction = 0 * fraction if interpolation == "nearest" else fraction * fraction * (3 - 2 * fraction)
    offsets = np.array(list(itertools.product((0, 1), repeat=x.shape[-1])), np.int32)
    cells = ops.cast(ops.where(ops.abs(whole) < _FARTHEST_CELL, whole, 0.0), "int32")
    rows = corner_rows(cells + offsets, levels) + _as_int32(np.cumsum([0, *levels.rows[:-1]]))[:, None]
    weights: Any = math.prod(ops.unstack(ops.where(offsets == 1, fraction, 1 - fraction), axis=-1))
    blended = ops.sum(ops.take(table, rows, axis=0) * weights[..., None], axis=2)
    return ops.reshape(blended, (-1, len(levels.rows) * table.shape[1]))


@serializable
class HashGrid(keras.Layer):
    """Encodes 2-D or 3-D points in [0, 1] as `levels * features` learned values. It always computes in float32."""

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
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.levels, self.features, self.log2_table_size = levels, features, log2_table_size
        self.base_resolution, self.growth = base_resolution, growth
        self.interpolation, self.grid_type = interpolation.lower(), grid_type.lower()
        if self.interpolation not in INTERPOLATIONS or self.grid_type not in GRID_TYPES:
            raise ValueError(f"interpolation is one of {INTERPOLATIONS}, and grid_type one of {GRID_TYPES}")
        if not (min(levels, features, base_resolution, growth) >= 1 and 0 <= log2_table_size <= 30):
            raise ValueError("levels, features, base_resolution and growth start at 1; log2_table_size is 0 to 30")
        if math.log2(base_resolution) + (levels - 1) * math.log2(growth) >= 30:
            raise ValueError("the finest level's resolution should be below 2^30")

    def build(self, input_shape: Sequence[int]) -> None:
        if (axes := input_shape[-1]) not in (2, 3):
            raise ValueError(f"HashGrid takes 2-D or 3-D points, not {axes}-D")
        scales = [self.base_resolution * self.growth**level - 1 for level in range(self.levels)]
        resolutions = [math.ceil(scale) + 1 for scale in scales]
        cap = {"hash": 2**self.log2_table_size, "tiled": self.base_resolution**axes}.get(self.grid_type, math.inf)
        rows = [min(-(-(resolution**axes) // 8) * 8, cap) for resolution in resolutions]
        if sum(rows) * self.features > MAX_TABLE_VALUES:
            raise ValueError(f"the table would have more than the limit of {MAX_TABLE_VALUES:,} values")
        hashed = [int(self.grid_type == "hash" and resolution**axes > cap) for resolution in resolutions]
        self.layout = Levels(scales, resolutions, rows, hashed)
        initializer = keras.initializers.RandomUniform(-1e-4, 1e-4)
        self.table = self.add_weight((sum(rows), self.features), initializer, name="table")
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: axes})

    def call(self, inputs: Any) -> Any:
        encoded = grid_lookup(ops.reshape(inputs, (-1, inputs.shape[-1])), self.table, self.layout, self.interpolation)
        return ops.reshape(encoded, (*ops.shape(inputs)[:-1], self.levels * self.features))

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.levels * self.features)
