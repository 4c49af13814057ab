"""Calorimeter clusters, into which showers merge where they touch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tf_examples.tasks.particle_flow.events.columns import (
    CLIC_WIDTH,
    CLUSTER,
    CLUSTER_ENERGIES,
    CLUSTER_POSITION,
    CLUSTER_SPREAD,
    ELEMENT_MOMENTUM,
    Cluster,
    momenta_of,
)
from tf_examples.tasks.particle_flow.simulation.geometry import unit
from tf_examples.tasks.particle_flow.simulation.showers import LEAST_CLUSTER_ENERGY, Showers

# Two showers touch if they are nearer than this many times the sum of their sizes.
_TOUCHING_SIZES = 2.7
_NO_SEED = -1


class Clusters(NamedTuple):
    """An event's clusters.

    Attributes:
        rows: Their elements, in the columns of `Cluster`.
        deposits: The energy that each particle left in each, [particles, clusters].
    """

    rows: np.ndarray
    deposits: np.ndarray


def merge_showers(showers: Showers, particle_count: int) -> Clusters:
    """Return the clusters that the detector sees. `particle_count` is the number of particles in the collision."""
    shower_energy = showers.energies.sum(axis=1)
    members = _members(showers, shower_energy)
    energy = members @ shower_energy
    shares = members * shower_energy / energy[:, None]
    centres = shares @ showers.positions
    directions = unit(centres)

    # A shower is longest along its direction of flight.
    shower_variances = showers.sizes[:, None] ** 2 * (0.4 + 3 * unit(showers.positions) ** 2)
    variances = shares @ (shower_variances + showers.positions**2) - centres**2
    massless_vectors = np.column_stack([directions * energy[:, None], energy])
    _, _, cos_theta = directions.T

    rows = np.zeros((len(energy), CLIC_WIDTH))
    rows[:, Cluster.elemtype] = CLUSTER
    rows[:, ELEMENT_MOMENTUM] = momenta_of(massless_vectors)
    rows[:, CLUSTER_POSITION] = centres
    rows[:, Cluster.iTheta] = np.arccos(cos_theta)
    rows[:, CLUSTER_ENERGIES] = members @ showers.energies
    rows[:, Cluster.num_hits] = members @ showers.hits
    rows[:, CLUSTER_SPREAD] = np.sqrt(np.maximum(variances, 1))

    owns_shower = showers.owners == np.arange(particle_count)[:, None]
    return Clusters(rows, deposits=owns_shower @ (members * shower_energy).T)


def _members(showers: Showers, shower_energy: np.ndarray) -> np.ndarray:
    """Return which showers each cluster has, [clusters, showers]. The strongest free shower takes all it touches."""
    distances = np.linalg.norm(showers.positions[:, None] - showers.positions, axis=-1)
    touches = distances < _TOUCHING_SIZES * (showers.sizes[:, None] + showers.sizes)
    seeds = np.full(len(shower_energy), _NO_SEED)
    for shower in np.argsort(-shower_energy):
        if seeds[shower] == _NO_SEED:
            seeds[touches[shower] & (seeds == _NO_SEED)] = shower
    members = seeds == np.unique(seeds)[:, None]
    return members[members @ shower_energy > LEAST_CLUSTER_ENERGY]
