"""A parametric CLIC-like detector, in GeV and mm. It is a fast simulation: no particle is followed through matter."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tf_examples.tasks.particle_flow.events.columns import (
    CHARGED_HADRON,
    CLUSTER,
    ELECTRON,
    MUON,
    NEUTRAL_HADRON,
    PHOTON,
    TRACK,
    C,
    T,
    Y,
    kinematics,
)

# Curvature in 1/mm is this over pt, in a field of 4 T.
BENDING = 3e-4 * 4
RADIUS, HALF_LENGTH = 1500.0, 2307.0
MAX_ETA = 2.7
_LONGEST_ARC = 15_000.0
_LEAST_CLUSTER = 0.1


class Particles(NamedTuple):
    # px, py, pz, energy
    vectors: np.ndarray
    classes: np.ndarray
    charges: np.ndarray


class _Showers(NamedTuple):
    # The particle that made each, or -1 for noise.
    owner: np.ndarray
    position: np.ndarray
    # In the electromagnetic calorimeter, the hadronic one, and the muon system.
    energies: np.ndarray
    hits: np.ndarray
    size: np.ndarray


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def at_calorimeter(phi: np.ndarray, slope: np.ndarray, omega: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where a helix from the origin meets the calorimeter, its direction there, and whether it gets there."""
    omega = np.where(omega == 0, 1e-12, omega)
    reach = np.abs(omega) * RADIUS / 2
    to_barrel = np.where(reach < 1, 2 * np.arcsin(np.minimum(reach, 1)) / np.abs(omega), np.inf)
    arc = np.minimum(to_barrel, HALF_LENGTH / (np.abs(slope) + 1e-9))
    turn = omega * arc
    chord = 2 * np.sin(turn / 2) / omega
    point = np.stack([chord * np.cos(phi - turn / 2), chord * np.sin(phi - turn / 2), arc * slope], 1)
    arrives = (arc < _LONGEST_ARC) & (np.abs(chord) > HALF_LENGTH / np.sinh(MAX_ETA))
    return point, unit(np.stack([np.cos(phi - turn), np.sin(phi - turn), slope], 1)), arrives


def detect(particles: Particles, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An event's elements, tracks first, and the true particle of each."""
    tracks, tracked = _tracks(particles, random)
    clusters, deposits = _clusters(_showers(particles, random), len(particles.classes))
    return np.concatenate([tracks, clusters]), _attach(particles, tracked, deposits)


def _tracks(particles: Particles, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows, and the particle of each, or -1 for a fake."""
    pt, eta, sine, cosine, _ = kinematics(particles.vectors).T
    efficiency = 0.99 * (1 - np.exp(-((pt / 0.15) ** 2))) * np.clip(1.15 - 0.5 * (np.abs(eta) - 2), 0, 1)
    found = np.flatnonzero((particles.charges != 0) & (np.abs(eta) < MAX_ETA) & (random.random(len(pt)) < efficiency))
    fakes = random.poisson(0.01 * len(found))
    owner = np.concatenate([found, np.full(fakes, -1)])
    count, is_fake = len(owner), owner < 0
    # A fake is a wrong combination of a real track's hits, so it lies near one.
    like = np.concatenate([found, random.choice(found, fakes)]) if fakes else found
    pt, eta, phi, charge = pt[like], eta[like], np.arctan2(sine, cosine)[like], particles.charges[like]
    radiates = (particles.classes[like] == ELECTRON) & (random.random(count) < 0.3)
    pt = pt * np.where(radiates, random.beta(5, 1, count), 1) * np.where(is_fake, random.uniform(0.1, 1, count), 1)
    pt = pt * np.exp(np.hypot(2e-5 * pt * np.cosh(eta), 2e-3 * np.sqrt(np.cosh(eta))) * random.normal(size=count))
    scatter = np.where(is_fake, 0.05, np.hypot(2e-4, 1e-3 / pt))
    eta, phi = eta + scatter * random.normal(size=count), phi + scatter * random.normal(size=count)
    ndf = np.where(is_fake, random.integers(3, 12, count), np.clip(random.normal(19, 5, count).round(), 3, 31))

    rows = np.zeros((count, len(C)))
    rows[:, : T.chi2] = np.stack([np.full(count, TRACK), pt, eta, np.sin(phi), np.cos(phi), pt * np.cosh(eta)], 1)
    rows[:, T.chi2] = random.chisquare(ndf) * np.where(is_fake, 4, 1 + radiates) * random.lognormal(0.1, 0.3, count)
    rows[:, [T.ndf, T.tanLambda, T.omega]] = np.stack([ndf, np.sinh(eta), charge * BENDING / pt], 1)
    rows[:, T.radiusOfInnermostHit] = np.where(random.random(count) < np.where(is_fake, 0.5, 0.05), 35, 13.5)
    rows[:, [T.D0, T.Z0]] = random.normal(size=(count, 2)) * (0.005 + 15 * scatter)[:, None]
    rows[:, T.time] = -1
    return rows, owner


def _showers(particles: Particles, random: np.random.Generator) -> _Showers:
    pt, eta, sine, cosine, _ = kinematics(particles.vectors).T
    point, direction, arrives = at_calorimeter(np.arctan2(sine, cosine), np.sinh(eta), particles.charges * BENDING / pt)
    owner = np.flatnonzero(arrives)
    point, direction, energy, kind = (
        point[owner],
        direction[owner],
        particles.vectors[owner, 3],
        particles.classes[owner],
    )
    count, hadron, muon = len(owner), np.isin(kind, (CHARGED_HADRON, NEUTRAL_HADRON)), kind == MUON

    # A hadron's shower is partly electromagnetic. That part is denser, and more of it is seen.
    dense = np.where(hadron, random.beta(2 + 0.5 * np.log1p(energy), 3.5), 1)
    response = np.where(hadron, (0.65 + 0.45 * dense) * energy / (energy + 0.25), 1)
    resolution = np.where(hadron, np.hypot(0.55 / np.sqrt(energy), 0.04), np.hypot(0.17 / np.sqrt(energy), 0.01))
    seen = np.where(
        muon,
        np.minimum(energy, 2) * random.lognormal(0, 0.2, count),
        energy * response * random.gamma(resolution**-2, resolution**2),
    )
    early = np.where(
        random.random(count) < 0.6, random.beta(1.5, 0.5 + 0.8 * np.log1p(energy)), np.minimum(1, 0.25 / (seen + 0.1))
    )
    in_ecal = np.where(hadron, early, np.where(muon, 0.12, 1 - random.exponential(0.003, count) * np.log1p(energy)))
    other = np.where(muon & (energy > 3), 0.3, 0)
    size = np.where(hadron, (35 + 70 * (1 - in_ecal)) * (1.4 - dense), 14) * random.lognormal(0, 0.25, count)
    position = point + direction * (90 + 600 * (1 - in_ecal))[:, None]
    position += random.normal(size=(count, 3)) * (size * np.hypot(0.15, 0.4 / np.sqrt(seen + 0.1)))[:, None]

    # Hadrons also leave fragments some way off, and there is noise.
    parent = np.repeat(np.arange(count), random.poisson(hadron * 0.65 * np.log1p(seen)))
    pieces, noise = seen[parent] * random.beta(1.5, 5, len(parent)), random.poisson(3)
    seen = np.maximum(seen - np.bincount(parent, pieces, count), 0)
    extra = np.concatenate([pieces, _LEAST_CLUSTER + random.exponential(0.15, noise)])
    stray = at_calorimeter(
        random.uniform(-np.pi, np.pi, noise), np.sinh(random.uniform(-2.6, 2.6, noise)), np.zeros(noise)
    )[0]
    displaced = position[parent] + 150 * direction[parent] + random.normal(0, 280, (len(parent), 3))
    extra_ecal = (random.random(len(extra)) < 0.25) * random.beta(4, 1, len(extra))

    seen, in_ecal, other = np.r_[seen, extra], np.r_[in_ecal, extra_ecal], np.r_[other, np.zeros(len(extra))]
    density = np.r_[dense, random.beta(2, 5, len(extra))]
    return _Showers(
        np.r_[owner, owner[parent], np.full(noise, -1)],
        np.concatenate([position, displaced, 1.2 * stray]),
        seen[:, None] * np.stack([in_ecal, 1 - in_ecal - other, other], 1),
        5 + random.poisson(seen**0.9 * 36 * (1.9 - density)),
        np.r_[size, random.lognormal(3.7, 0.35, len(extra))],
    )


def _clusters(showers: _Showers, particles: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows, and the energy [particle, cluster] that each particle left in each."""
    energy = showers.energies.sum(1)
    distances = np.linalg.norm(showers.position[:, None] - showers.position, axis=-1)
    touches, host = distances < 2.7 * (showers.size[:, None] + showers.size), np.full(len(energy), -1)
    for seed in np.argsort(-energy):
        if host[seed] < 0:
            host[touches[seed] & (host < 0)] = seed
    members = host == np.unique(host)[:, None]
    members = members[members @ energy > _LEAST_CLUSTER]
    total = members @ energy
    shares = members * energy / total[:, None]
    centre = shares @ showers.position
    own = showers.size[:, None] ** 2 * (0.4 + 3 * unit(showers.position) ** 2)
    spread = np.sqrt(np.maximum(shares @ (own + showers.position**2) - centre**2, 1))

    rows = np.zeros((len(total), len(C)))
    rows[:, C.elemtype], rows[:, C.et : C.x] = (
        CLUSTER,
        kinematics(np.c_[unit(centre), np.ones(len(total))] * total[:, None]),
    )
    rows[:, C.x :] = np.c_[
        centre, np.arccos(unit(centre)[:, 2]), members @ showers.energies, members @ showers.hits, spread
    ]
    return rows, (showers.owner == np.arange(particles)[:, None]) @ (members * energy).T


def _attach(particles: Particles, tracked: np.ndarray, deposits: np.ndarray) -> np.ndarray:
    """Each particle takes its track, else its best free cluster, else joins the owner of its best cluster."""
    vectors, first = particles.vectors, len(tracked)
    owners = np.concatenate([tracked, np.full(deposits.shape[1], -1)])
    sums = np.where(owners[:, None] >= 0, vectors[owners], 0)
    visible = deposits.sum(1) > 0.1 * vectors[:, 3]
    visible[tracked[tracked >= 0]] = False
    for particle in sorted(np.flatnonzero(visible), key=lambda number: -vectors[number, 3]):
        free = deposits[particle] * (owners[first:] < 0)
        place = first + (free if free.any() else deposits[particle]).argmax()
        owners[place] = particle if free.any() else owners[place]
        sums[place] += vectors[particle]
    classes, on_track = particles.classes[owners], np.arange(len(owners)) < first
    neutral = np.where(np.isin(classes, (PHOTON, ELECTRON)), PHOTON, NEUTRAL_HADRON)
    targets = np.zeros((len(owners), len(Y)))
    targets[:, : Y.jet_idx] = np.c_[
        np.where(on_track, classes, neutral), particles.charges[owners] * on_track, kinematics(sums)
    ]
    return targets * (owners >= 0)[:, None]
