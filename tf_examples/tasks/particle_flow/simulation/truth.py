"""Decides which true particle each element stands for, which is what the model learns."""

from __future__ import annotations

import numpy as np

from tf_examples.tasks.particle_flow.events.columns import (
    ELECTRON,
    NEUTRAL_HADRON,
    PARTICLE_MOMENTUM,
    PHOTON,
    FourVector,
    Particle,
    momenta_of,
)
from tf_examples.tasks.particle_flow.simulation.collisions import Collision
from tf_examples.tasks.particle_flow.simulation.geometry import NO_OWNER

# A particle without a track counts only if it leaves this share of its energy in the clusters.
_LEAST_VISIBLE_SHARE = 0.1


def true_particles(collision: Collision, track_owners: np.ndarray, deposits: np.ndarray) -> np.ndarray:
    """Give each particle its track, or else its best free cluster, or else add it to the owner of its best cluster.

    Args:
        collision: The particles.
        track_owners: The particle that made each track, as in `Tracks`.
        deposits: The energy that each particle left in each cluster, as in `Clusters`.

    Returns:
        A row in the columns of `Particle` for each track, and then for each cluster. Jets are not yet numbered.
    """
    first_cluster = len(track_owners)
    owners = np.concatenate([track_owners, np.full(deposits.shape[1], NO_OWNER)])
    vectors = np.where(owners[:, None] != NO_OWNER, collision.vectors[owners], 0)

    energy = collision.vectors[:, FourVector.energy]
    needs_cluster = deposits.sum(axis=1) > _LEAST_VISIBLE_SHARE * energy
    needs_cluster[track_owners[track_owners != NO_OWNER]] = False
    for particle in sorted(np.flatnonzero(needs_cluster), key=lambda number: -energy[number]):
        in_free_clusters = deposits[particle] * (owners[first_cluster:] == NO_OWNER)
        if in_free_clusters.any():
            element = first_cluster + in_free_clusters.argmax()
            owners[element] = particle
        else:
            element = first_cluster + deposits[particle].argmax()
        vectors[element] += collision.vectors[particle]

    # Without a track there is no telling a charged particle from a neutral one.
    is_track = np.arange(len(owners)) < first_cluster
    classes = collision.classes[owners]
    neutral_classes = np.where(np.isin(classes, (PHOTON, ELECTRON)), PHOTON, NEUTRAL_HADRON)
    rows = np.zeros((len(owners), len(Particle)))
    rows[:, Particle.PDG] = np.where(is_track, classes, neutral_classes)
    rows[:, Particle.charge] = collision.charges[owners] * is_track
    rows[:, PARTICLE_MOMENTUM] = momenta_of(vectors)
    return rows * (owners != NO_OWNER)[:, None]
