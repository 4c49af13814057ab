"""What the columns of an event's arrays mean.

An event has a row for each element, which is a track or a calorimeter cluster, and a matching row for the particle that
the element stands for. The columns' names are those of the published data sets, and are written into files.

The simulation imports this module without TensorFlow, so it does not share `models.physics.columns`.
"""

from __future__ import annotations

from enum import IntEnum

import numpy as np

# Element types.
PADDING = 0
TRACK = 1
CLUSTER = 2

# Particle classes.
NO_PARTICLE = 0
CHARGED_HADRON = 1
NEUTRAL_HADRON = 2
PHOTON = 3
ELECTRON = 4
MUON = 5
# Parquet files write each of these classes as the Particle Data Group's code for a typical member.
CLASS_CODES = (0, 211, 130, 22, 11, 13)


class Element(IntEnum):
    """The first columns of an element, which are the same for every detector."""

    elemtype = 0
    pt = 1
    eta = 2
    sin_phi = 3
    cos_phi = 4
    energy = 5


class Track(IntEnum):
    """The columns of a CLIC track."""

    elemtype = 0
    pt = 1
    eta = 2
    sin_phi = 3
    cos_phi = 4
    p = 5
    chi2 = 6
    ndf = 7  # the fit's degrees of freedom
    dEdx = 8
    dEdxError = 9
    radiusOfInnermostHit = 10
    tanLambda = 11  # the slope along the beam
    D0 = 12  # the nearest approach to the collision point, across the beam
    omega = 13  # the signed curvature
    Z0 = 14  # the nearest approach along the beam
    time = 15


class Cluster(IntEnum):
    """The columns of a CLIC calorimeter cluster."""

    elemtype = 0
    et = 1
    eta = 2
    sin_phi = 3
    cos_phi = 4
    energy = 5
    x = 6
    y = 7
    z = 8
    iTheta = 9  # the polar angle
    energy_ecal = 10  # in the electromagnetic calorimeter
    energy_hcal = 11  # in the hadronic calorimeter
    energy_other = 12  # in the muon system
    num_hits = 13
    sigma_x = 14
    sigma_y = 15
    sigma_z = 16


class Particle(IntEnum):
    """The columns of a particle, whether it is true, rule-based or predicted."""

    PDG = 0  # the class
    charge = 1
    pt = 2
    eta = 3
    sin_phi = 4
    cos_phi = 5
    energy = 6
    jet_idx = 7  # its jet, counted from 1, or 0 for none


class ParticleV3(IntEnum):
    """The columns of a particle in the files of version 3, after the seven that every version has."""

    ispu = 7  # the share of its energy that comes from pileup
    generatorStatus = 8
    simulatorStatus = 9
    gp_to_track = 10
    gp_to_cluster = 11
    jet_idx = 12  # its jet, counted from 0, or -1 for none
    particle_number = 13


class Jet(IntEnum):
    """The columns of a jet, as in `genjets` and `targetjets`."""

    pt = 0
    eta = 1
    phi = 2
    energy = 3


class Momentum(IntEnum):
    """The columns of `ELEMENT_MOMENTUM`, of `PARTICLE_MOMENTUM`, and of what `momenta_of` returns."""

    pt = 0
    eta = 1
    sin_phi = 2
    cos_phi = 3
    energy = 4


class FourVector(IntEnum):
    """The columns of a four-vector."""

    px = 0
    py = 1
    pz = 2
    energy = 3


# Tracks have one column less than clusters, and are padded to the same width.
CLIC_WIDTH = len(Cluster)
V3_PARTICLE_WIDTH = max(ParticleV3) + 1

# What an event of version 3 has besides its elements and particles. It also has `genmet`, a scalar.
JET_KEYS = ("genjets", "targetjets")

ELEMENT_MOMENTUM = slice(Element.pt, Element.energy + 1)
PARTICLE_MOMENTUM = slice(Particle.pt, Particle.energy + 1)
PARTICLE_WITHOUT_JET = slice(Particle.PDG, Particle.jet_idx)
CLUSTER_POSITION = slice(Cluster.x, Cluster.z + 1)
CLUSTER_ENERGIES = slice(Cluster.energy_ecal, Cluster.energy_other + 1)
CLUSTER_SPREAD = slice(Cluster.sigma_x, Cluster.sigma_z + 1)


def exists(particles: np.ndarray) -> np.ndarray:
    """Return whether each row of `particles` holds a particle."""
    return particles[:, Particle.PDG] > NO_PARTICLE


def four_vectors(particles: np.ndarray) -> np.ndarray:
    """Convert rows in the columns of `Particle` to float64 rows in those of `FourVector`."""
    rows = particles.astype(np.float64)
    pt = rows[:, Particle.pt]
    phi = np.arctan2(rows[:, Particle.sin_phi], rows[:, Particle.cos_phi])
    pz = pt * np.sinh(rows[:, Particle.eta])
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), pz, rows[:, Particle.energy]], axis=1)


def momenta_of(vectors: np.ndarray) -> np.ndarray:
    """Convert rows in the columns of `FourVector` to rows in those of `Momentum`."""
    px, py, pz, energy = vectors.T
    pt = np.hypot(px, py)
    nonzero_pt = np.maximum(pt, 1e-12)
    return np.stack([pt, np.arcsinh(pz / nonzero_pt), py / nonzero_pt, px / nonzero_pt, energy], axis=1)


def jet_rows(vectors: np.ndarray) -> np.ndarray:
    """Convert rows in the columns of `FourVector` to rows in those of `Jet`."""
    pt, eta, sin_phi, cos_phi, energy = momenta_of(vectors).T
    return np.stack([pt, eta, np.arctan2(sin_phi, cos_phi), energy], axis=1)


def jet_vectors(jets: np.ndarray) -> np.ndarray:
    """Convert rows in the columns of `Jet` to float64 rows in those of `FourVector`."""
    pt, eta, phi, energy = jets.astype(np.float64).T
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), energy], axis=1)
