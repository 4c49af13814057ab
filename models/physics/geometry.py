"""Features from the detector's geometry, which `geometry=True` adds. Lengths are in mm, energies in GeV."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from ..registry import serializable
from . import columns
from .bins import Bins, squared_distances
from .features import MAX_INPUT_ETA, squash

# The inner face of CLIC's calorimeter, and how far behind it a hadron's shower lies.
CALORIMETER_RADIUS = 1500.0
CALORIMETER_HALF_LENGTH = 2307.0
SHOWER_DEPTH = 450.0

_LEAST_CURVATURE = 1e-8
# Stands for the arc to the barrel of a track that curls up before it gets there.
_ENDLESS_ARC = 1e5

# `Directions` gives two vectors of three components.
_DIRECTIONS = 2
ANCHOR_SIZE = 3
# The angles, in radians, over which the first and the last head of attention see.
_REACHES = (0.05, 0.15)
# The widths of the neighbourhoods that energy is summed over, in radians.
ANGLES = (0.02, 0.06, 0.15, 0.3)
_LEAST_EXPONENT = -30
# For each direction and angle, `NeighbourSums` takes four sums, and makes four features of them.
_SUMS = 4
SUMS_OF_AN_ELEMENT = _DIRECTIONS * len(ANGLES) * _SUMS
_NEAR_TRACK_ENERGY = slice(0, None, _SUMS)
_NEAR_CLUSTER_ENERGY = slice(1, None, _SUMS)
_SHARE_FROM_TRACKS = slice(2, None, _SUMS)
_SHARE_FROM_CLUSTERS = slice(3, None, _SUMS)


@serializable
class Directions(keras.Layer):
    """Gives two unit vectors for each element: to where it meets the calorimeter, and to a shower's depth behind that.

    The result is float32 [events, elements, 6]. The vectors differ from the element's own direction only for CLIC's
    tracks, which are followed along their helix.

    Args:
        schema: The detector's name.
    """

    def __init__(self, schema: str, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        self.schema = schema

    def call(self, elements: Any) -> Any:
        slope = ops.sinh(ops.clip(elements[..., columns.ETA], -MAX_INPUT_ETA, MAX_INPUT_ETA))
        straight = _unit_vector(elements[..., columns.COS_PHI], elements[..., columns.SIN_PHI], slope)
        if self.schema != "clic":
            return ops.concatenate([straight, straight], axis=-1)

        is_track = elements[..., columns.ELEMENT_TYPE] == columns.TRACK
        entry_point, shower_point = _follow_helix(elements)
        to_entry = ops.where(is_track, _unit_vector(entry_point), straight)
        to_shower = ops.where(is_track, _unit_vector(shower_point), straight)
        return ops.concatenate([to_entry, to_shower], axis=-1)


@serializable
class DirectionAnchors(keras.Layer):
    """Makes attention prefer the elements that are near in the calorimeter, which takes long to learn.

    It turns the result of `Directions` into the first three values of each head's queries and keys, and zeros for the
    others: float32 [events, elements, width]. Their product lowers the score of two elements by half the square of
    their angle, in units of the head's reach. The heads' reaches go from a shower's width to a jet's.

    Args:
        width: The width of the queries.
        head_size: The width of one head.
    """

    def __init__(self, width: int, head_size: int, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        if head_size <= ANCHOR_SIZE:
            raise ValueError(f"geometry needs heads of more than {ANCHOR_SIZE} values, not {head_size}")
        self.width = width
        self.head_size = head_size

    def call(self, directions: Any) -> Any:
        placement = np.zeros((ANCHOR_SIZE * _DIRECTIONS, self.width), "float32")
        for head, reach in enumerate(np.geomspace(*_REACHES, self.width // self.head_size)):
            start = head * self.head_size
            # The direction is that at a shower's depth. Attention divides the product by the root of the head size.
            placement[-ANCHOR_SIZE:, start : start + ANCHOR_SIZE] = np.eye(ANCHOR_SIZE) * self.head_size**0.25 / reach
        return ops.matmul(directions, placement)


def _follow_helix(tracks: Any) -> tuple[Any, Any]:
    """Return the point where each track enters the calorimeter, and the point a shower's depth further on."""
    omega = tracks[..., columns.CLIC_OMEGA]
    omega = ops.where(ops.abs(omega) < _LEAST_CURVATURE, _LEAST_CURVATURE, omega)
    slope = tracks[..., columns.CLIC_TAN_LAMBDA]

    # Arcs are measured in the plane across the beam. The track ends at the barrel or an end cap, whichever is first.
    sine_of_half_turn = ops.abs(omega) * (CALORIMETER_RADIUS / 2)
    arc_to_barrel = 2 * ops.arcsin(ops.minimum(sine_of_half_turn, 1)) / ops.abs(omega)
    arc_to_barrel = ops.where(sine_of_half_turn < 1, arc_to_barrel, _ENDLESS_ARC)
    arc_to_end_cap = CALORIMETER_HALF_LENGTH / (ops.abs(slope) + 1e-6)
    arc = ops.minimum(arc_to_barrel, arc_to_end_cap)

    turn = omega * arc
    chord = 2 * ops.sin(turn / 2) / omega
    chord_x, chord_y = _heading(tracks, turn / 2)
    entry_point = ops.concatenate([chord * chord_x, chord * chord_y, arc * slope], axis=-1)
    onward_x, onward_y = _heading(tracks, turn)
    return entry_point, entry_point + SHOWER_DEPTH * _unit_vector(onward_x, onward_y, slope)


def _heading(tracks: Any, turn: Any) -> tuple[Any, Any]:
    """Return the cosine and the sine of `phi - turn`."""
    cos_phi = tracks[..., columns.COS_PHI]
    sin_phi = tracks[..., columns.SIN_PHI]
    cosine = cos_phi * ops.cos(turn) + sin_phi * ops.sin(turn)
    sine = sin_phi * ops.cos(turn) - cos_phi * ops.sin(turn)
    return cosine, sine


def _unit_vector(*components: Any) -> Any:
    """Join the components along the last axis, and scale the result to length 1."""
    vector = ops.concatenate(components, axis=-1)
    return vector * ops.rsqrt(ops.sum(vector * vector, axis=-1, keepdims=True) + 1e-12)


@serializable
class NeighbourSums(keras.Layer):
    """Gives the energy of the tracks and of the clusters around each element, and how well the two balance.

    It is called on `[elements, directions]`, with the result of `Directions`, and returns float32
    [events, elements, 33].

    Args:
        bin_size: The number of elements among which neighbours are sought.
        max_bins: The most hash buckets that an event is spread over.
    """

    def __init__(self, bin_size: int, max_bins: int, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        self.bin_size = bin_size
        self.max_bins = max_bins

    def build(self, input_shape: Any) -> None:
        shape = (3 * _DIRECTIONS, self.max_bins // 2)
        self.projection = self.add_weight(shape, "random_normal", trainable=False, name="projection")

    def call(self, inputs: list[Any]) -> Any:
        return self.features(inputs, sum_neighbours)

    def features(self, inputs: list[Any], summing: Callable[[Any, Any], Any]) -> Any:
        """Return the layer's result. `summing` is `sum_neighbours`, or a faster way to the same sums."""
        elements, directions = inputs
        element_type = elements[..., columns.ELEMENT_TYPE]
        is_track = element_type == columns.TRACK
        is_real = ops.squeeze(element_type, axis=-1) != columns.PADDING
        energy = ops.abs(elements[..., columns.ENERGY])
        track_energy = ops.where(is_track, energy, 0)
        cluster_energy = ops.where(element_type > columns.TRACK, energy, 0)

        bins = Bins(directions, is_real, self.projection, self.bin_size)
        energies = bins.split(ops.concatenate([track_energy, cluster_energy], axis=-1))
        sums = bins.join(summing(energies, bins.split(directions)))

        near_tracks = sums[..., _NEAR_TRACK_ENERGY]
        excess = (sums[..., _NEAR_CLUSTER_ENERGY] - near_tracks) * ops.rsqrt(near_tracks + 1)
        # The share of an element's energy that the other kind of element accounts for.
        covered = ops.where(is_track, sums[..., _SHARE_FROM_CLUSTERS], sums[..., _SHARE_FROM_TRACKS])
        uncovered = (1 - covered) * ops.sqrt(energy)
        features = [squash(excess), squash(near_tracks), squash(2 * covered), squash(uncovered), ops.log(energy + 0.01)]
        return ops.concatenate(features, axis=-1) / 2

    def compute_output_shape(self, input_shape: Any) -> Any:
        elements_shape = input_shape[0]
        return (*elements_shape[:-1], SUMS_OF_AN_ELEMENT + 1)


def sum_neighbours(energies: Any, directions: Any) -> Any:
    """Return the four sums for each direction and angle. `energies` has a column for tracks and one for clusters."""
    sums = []
    for points in ops.split(directions, _DIRECTIONS, axis=-1):
        squares = squared_distances(points)
        for angle in ANGLES:
            nearness = ops.exp(ops.maximum(squares * (-0.5 / angle**2), _LEAST_EXPONENT))
            near_energies = ops.matmul(nearness, energies)
            # Each element hands its energy to the other kind, in proportion to their nearness and their energy.
            near_other_kind = ops.flip(near_energies, -1)
            shares = ops.matmul(nearness, energies / (near_other_kind + 0.1))
            sums += [near_energies, shares]
    return ops.concatenate(sums, axis=-1)
