"""The detector's shape, and the path of a particle through its magnetic field."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# A track's curvature in 1/mm is this divided by its pt, in a field of 4 T.
BENDING = 3e-4 * 4
# The calorimeter's inner face is a cylinder.
RADIUS = 1500.0
HALF_LENGTH = 2307.0
# Beyond this, a particle leaves through the beam pipe.
MAX_ETA = 2.7
_LONGEST_ARC = 15_000.0

# The owner of a track or a shower that no particle made.
NO_OWNER = -1


class Arrival(NamedTuple):
    """Where particles meet the calorimeter.

    Attributes:
        point: The place, [n, 3].
        direction: The unit vector of their flight there, [n, 3].
        arrives: False for those that curl up for too long or leave through the beam pipe, [n].
    """

    point: np.ndarray
    direction: np.ndarray
    arrives: np.ndarray


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector to length 1."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def at_calorimeter(phi: np.ndarray, slope: np.ndarray, omega: np.ndarray) -> Arrival:
    """Follow helices from the origin to the calorimeter.

    Args:
        phi: The azimuth at the origin, [n].
        slope: The distance along the beam for each unit across it, [n].
        omega: The signed curvature, which is 0 for a neutral particle, [n].
    """
    omega = np.where(omega == 0, 1e-12, omega)
    # Arcs are measured in the plane across the beam. A helix ends at the barrel or an end cap, whichever is first.
    sine_of_half_turn = np.abs(omega) * RADIUS / 2
    arc_to_barrel = 2 * np.arcsin(np.minimum(sine_of_half_turn, 1)) / np.abs(omega)
    arc_to_barrel = np.where(sine_of_half_turn < 1, arc_to_barrel, np.inf)
    arc_to_end_cap = HALF_LENGTH / (np.abs(slope) + 1e-9)
    arc = np.minimum(arc_to_barrel, arc_to_end_cap)

    turn = omega * arc
    chord = 2 * np.sin(turn / 2) / omega
    point = np.stack([chord * np.cos(phi - turn / 2), chord * np.sin(phi - turn / 2), arc * slope], axis=1)
    direction = unit(np.stack([np.cos(phi - turn), np.sin(phi - turn), slope], axis=1))
    beam_hole_radius = HALF_LENGTH / np.sinh(MAX_ETA)
    return Arrival(point, direction, arrives=(arc < _LONGEST_ARC) & (np.abs(chord) > beam_hole_radius))
