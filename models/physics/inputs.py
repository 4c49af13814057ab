"""From an element's raw columns to what the network reads. All of it is float32."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras import ops

from ..registry import serializable
from .bins import Bins, squared_distances
from .schemas import schema_named

# The inner face of CLIC's calorimeter, in mm, and how far behind it a hadron's shower lies.
CALORIMETER_RADIUS, CALORIMETER_HALF_LENGTH, SHOWER_DEPTH = 1500.0, 2307.0, 450.0
_TAN_LAMBDA, _OMEGA = 11, 13
_ANGLES = (0.02, 0.06, 0.15, 0.3)


@serializable
class ElementFeatures(keras.Layer):
    """The type, one-hot, and the other columns: raw, or with `scaled` standardised for each type."""

    def __init__(self, schema: str, scaled: bool, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.schema, self.scaled = schema, scaled

    def build(self, input_shape: Any) -> None:
        if self.scaled:
            shape = (schema_named(self.schema).element_types, input_shape[-1])
            self.centre = self.add_weight(shape, "zeros", trainable=False, name="centre")
            self.spread = self.add_weight(shape, "ones", trainable=False, name="spread")

    def adapt(self, elements: np.ndarray) -> None:
        """Measure the centres and spreads on rows of real elements."""
        centre, spread = np.zeros(self.centre.shape), np.ones(self.spread.shape)
        for kind in np.unique(elements[:, 0]).astype(int):
            rows = elements[elements[:, 0] == kind]
            low, centre[kind], high = np.quantile(rows, [0.16, 0.5, 0.84], axis=0)
            spread[kind] = np.where(high > low, (high - low) / 2, np.where(np.ptp(rows, axis=0), rows.std(0), 1))
        self.centre.assign(centre)
        self.spread.assign(spread)

    def call(self, x: Any) -> Any:
        kinds = ops.one_hot(ops.cast(x[..., 0], "int32"), schema_named(self.schema).element_types)
        columns = x
        if self.scaled:
            standard = (x - ops.matmul(kinds, self.centre)) / ops.matmul(kinds, self.spread)
            columns = _squash(standard)
        if self.schema != "cms":
            return ops.concatenate([kinds, columns[..., 1:]], axis=-1)
        logs = [ops.log(1 + ops.abs(x[..., column])) for column in (1, 5)]
        eta, ecal, hcal = ops.clip(x[..., 2], -10, 10), x[..., 11], x[..., 13]
        derived = [value for log in logs for value in (log, ops.sqrt(log), log * log)]
        derived += [
            ops.sinh(eta),
            ops.cosh(eta),
            ops.abs(eta),
            ops.sin(ecal),
            ops.cos(ecal),
            ops.sin(hcal),
            ops.cos(hcal),
        ]
        stacked = ops.stack(derived, axis=-1)
        return ops.concatenate([kinds, _squash(stacked) if self.scaled else stacked, columns], axis=-1)


@serializable
class Directions(keras.Layer):
    """Two unit vectors: to where an element meets the calorimeter, and to a shower's depth behind that.

    They differ from the element's own direction only for CLIC's tracks, which are followed along their helix.
    """

    def __init__(self, schema: str, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.schema = schema

    def call(self, x: Any) -> Any:
        sine, cosine, slope = x[..., 3], x[..., 4], ops.sinh(ops.clip(x[..., 2], -10, 10))
        straight = _unit(ops.stack([cosine, sine, slope], axis=-1))
        if self.schema != "clic":
            return ops.concatenate([straight, straight], axis=-1)
        omega, slope = ops.where(ops.abs(x[..., _OMEGA]) < 1e-8, 1e-8, x[..., _OMEGA]), x[..., _TAN_LAMBDA]
        reach = ops.abs(omega) * (CALORIMETER_RADIUS / 2)
        to_barrel = ops.where(reach < 1, 2 * ops.arcsin(ops.minimum(reach, 1)) / ops.abs(omega), 1e5)
        arc = ops.minimum(to_barrel, CALORIMETER_HALF_LENGTH / (ops.abs(slope) + 1e-6))

        def heading(turn: Any) -> list[Any]:
            return [cosine * ops.cos(turn) + sine * ops.sin(turn), sine * ops.cos(turn) - cosine * ops.sin(turn)]

        chord = 2 * ops.sin(omega * arc / 2) / omega
        face = ops.stack([*(chord * part for part in heading(omega * arc / 2)), arc * slope], axis=-1)
        deep = face + SHOWER_DEPTH * _unit(ops.stack([*heading(omega * arc), slope], axis=-1))
        return ops.concatenate([ops.where(x[..., :1] == 1, _unit(point), straight) for point in (face, deep)], axis=-1)


def _squash(x: Any) -> Any:
    return ops.sign(x) * ops.log(1 + ops.abs(x)) * 1.5


def _unit(vectors: Any) -> Any:
    return vectors * ops.rsqrt(ops.sum(vectors * vectors, axis=-1, keepdims=True) + 1e-12)


@serializable
class NeighbourSums(keras.Layer):
    """The energy of type 1 and of the other types around each element, at several angles, and how the two balance."""

    def __init__(self, bin_size: int, max_bins: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.bin_size, self.max_bins = bin_size, max_bins

    def build(self, input_shape: Any) -> None:
        self.projection = self.add_weight((6, self.max_bins // 2), "random_normal", trainable=False, name="projection")

    def call(self, inputs: list[Any]) -> Any:
        x, directions = inputs
        kind, energy = x[..., :1], ops.abs(x[..., 5:6])
        bins = Bins(directions, x[..., 0] != 0, self.projection, self.bin_size)
        energies = bins.split(ops.concatenate([ops.where(kind == 1, energy, 0), ops.where(kind > 1, energy, 0)], -1))
        sums = []
        for points in ops.split(bins.split(directions), 2, axis=-1):
            squares = squared_distances(points)
            for angle in _ANGLES:
                kernel = ops.exp(ops.maximum(squares * (-0.5 / angle**2), -30))
                near = ops.matmul(kernel, energies)
                # Each element hands its energy to the other kind, in proportion to nearness and to their energy.
                sums += [near, ops.matmul(kernel, energies / (ops.flip(near, -1) + 0.1))]
        joined = bins.join(ops.concatenate(sums, axis=-1))
        first, others = joined[..., 0::4], joined[..., 1::4]
        covered = ops.where(kind == 1, joined[..., 3::4], joined[..., 2::4])
        balances = [(others - first) * ops.rsqrt(first + 1), first, 2 * covered, (1 - covered) * ops.sqrt(energy)]
        return ops.concatenate([*map(_squash, balances), ops.log(energy + 0.01)], axis=-1) / 2

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[0][:-1], 8 * len(_ANGLES) + 1)
