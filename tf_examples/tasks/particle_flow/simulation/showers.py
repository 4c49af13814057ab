"""The showers in the calorimeter: one for each particle that arrives, the fragments of hadrons, and noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tf_examples.tasks.particle_flow.events.columns import CHARGED_HADRON, MUON, NEUTRAL_HADRON, momenta_of
from tf_examples.tasks.particle_flow.simulation.collisions import Collision
from tf_examples.tasks.particle_flow.simulation.geometry import BENDING, NO_OWNER, at_calorimeter

# A cluster with less energy is not recorded.
LEAST_CLUSTER_ENERGY = 0.1

# A muon passes through and leaves little. Above some energy it reaches the muon system.
_MUON_DEPOSIT = 2
_MUON_ECAL_SHARE = 0.12
_MUON_SYSTEM_SHARE = 0.3
_MUON_SYSTEM_THRESHOLD = 3

_ELECTROMAGNETIC_SHOWER_SIZE = 14
# A fragment lies about this far behind its shower, and is scattered this far around that point.
_FRAGMENT_DEPTH = 150
_FRAGMENT_SCATTER = 280

_NOISE_SHOWERS_PER_EVENT = 3
_MEAN_NOISE_ENERGY = 0.15
_MAX_NOISE_ETA = 2.6
# Noise lies inside the calorimeter, this many times as far out as its face.
_NOISE_DISTANCE = 1.2


@dataclass(frozen=True)
class Showers:
    """An event's showers.

    Attributes:
        owners: The particle that made each, or `NO_OWNER` for noise, [n].
        positions: Their centres, [n, 3].
        energies: What they leave in the electromagnetic calorimeter, the hadronic one and the muon system, [n, 3].
        hits: The number of cells that they light, [n].
        sizes: Their widths, [n].
    """

    owners: np.ndarray
    positions: np.ndarray
    energies: np.ndarray
    hits: np.ndarray
    sizes: np.ndarray


@dataclass(frozen=True)
class _MainShowers:
    """The shower of each particle that arrives, before fragments split off. Shares are of the `energy` seen."""

    owners: np.ndarray
    is_hadron: np.ndarray
    positions: np.ndarray
    directions: np.ndarray
    energy: np.ndarray
    electromagnetic_share: np.ndarray
    ecal_share: np.ndarray
    muon_system_share: np.ndarray
    sizes: np.ndarray


def make_showers(collision: Collision, random: np.random.Generator) -> Showers:
    """Return the main showers, followed by the stray ones: fragments, and then noise."""
    main = _main_showers(collision, random)

    fragments_per_shower = random.poisson(main.is_hadron * 0.65 * np.log1p(main.energy))
    parents = np.repeat(np.arange(len(main.owners)), fragments_per_shower)
    fragment_energy = main.energy[parents] * random.beta(1.5, 5, len(parents))
    main_energy = np.maximum(main.energy - np.bincount(parents, fragment_energy, len(main.owners)), 0)

    noise_energy, noise_positions = _noise(random)
    fragment_centres = main.positions[parents] + _FRAGMENT_DEPTH * main.directions[parents]
    fragment_positions = fragment_centres + random.normal(0, _FRAGMENT_SCATTER, (len(parents), 3))

    strays = len(fragment_energy) + len(noise_energy)
    stray_is_in_ecal = random.random(strays) < 0.25
    stray_ecal_share = stray_is_in_ecal * random.beta(4, 1, strays)
    stray_electromagnetic_share = random.beta(2, 5, strays)

    energy = np.concatenate([main_energy, fragment_energy, noise_energy])
    ecal_share = np.concatenate([main.ecal_share, stray_ecal_share])
    muon_system_share = np.concatenate([main.muon_system_share, np.zeros(strays)])
    hcal_share = 1 - ecal_share - muon_system_share
    electromagnetic_share = np.concatenate([main.electromagnetic_share, stray_electromagnetic_share])
    hits = 5 + random.poisson(energy**0.9 * 36 * (1.9 - electromagnetic_share))
    stray_sizes = random.lognormal(3.7, 0.35, strays)
    return Showers(
        owners=np.concatenate([main.owners, main.owners[parents], np.full(len(noise_energy), NO_OWNER)]),
        positions=np.concatenate([main.positions, fragment_positions, noise_positions]),
        energies=energy[:, None] * np.stack([ecal_share, hcal_share, muon_system_share], axis=1),
        hits=hits,
        sizes=np.concatenate([main.sizes, stray_sizes]),
    )


def _main_showers(collision: Collision, random: np.random.Generator) -> _MainShowers:
    pt, eta, sin_phi, cos_phi, all_energies = momenta_of(collision.vectors).T
    arrival = at_calorimeter(np.arctan2(sin_phi, cos_phi), np.sinh(eta), collision.charges * BENDING / pt)
    owners = np.flatnonzero(arrival.arrives)
    true_energy = all_energies[owners]
    is_hadron = np.isin(collision.classes[owners], (CHARGED_HADRON, NEUTRAL_HADRON))
    is_muon = collision.classes[owners] == MUON
    count = len(owners)

    # A hadron's shower is partly electromagnetic. That part is denser, and more of it is seen.
    electromagnetic_share = np.where(is_hadron, random.beta(2 + 0.5 * np.log1p(true_energy), 3.5), 1)
    energy = _energy_seen(true_energy, electromagnetic_share, is_hadron, is_muon, random)
    ecal_share = _ecal_share(true_energy, energy, is_hadron, is_muon, random)
    reaches_muon_system = is_muon & (true_energy > _MUON_SYSTEM_THRESHOLD)

    # What passes into the hadronic calorimeter makes a shower wider and deeper.
    hadron_sizes = (35 + 70 * (1 - ecal_share)) * (1.4 - electromagnetic_share)
    sizes = np.where(is_hadron, hadron_sizes, _ELECTROMAGNETIC_SHOWER_SIZE) * random.lognormal(0, 0.25, count)
    depth = 90 + 600 * (1 - ecal_share)
    position_error = sizes * np.hypot(0.15, 0.4 / np.sqrt(energy + 0.1))
    positions = arrival.point[owners] + arrival.direction[owners] * depth[:, None]
    positions += random.normal(size=(count, 3)) * position_error[:, None]
    return _MainShowers(
        owners=owners,
        is_hadron=is_hadron,
        positions=positions,
        directions=arrival.direction[owners],
        energy=energy,
        electromagnetic_share=electromagnetic_share,
        ecal_share=ecal_share,
        muon_system_share=np.where(reaches_muon_system, _MUON_SYSTEM_SHARE, 0),
        sizes=sizes,
    )


def _energy_seen(
    true_energy: np.ndarray,
    electromagnetic_share: np.ndarray,
    is_hadron: np.ndarray,
    is_muon: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    hadron_response = (0.65 + 0.45 * electromagnetic_share) * true_energy / (true_energy + 0.25)
    response = np.where(is_hadron, hadron_response, 1)
    # Each resolution has a stochastic term and a constant one.
    hadron_resolution = np.hypot(0.55 / np.sqrt(true_energy), 0.04)
    electromagnetic_resolution = np.hypot(0.17 / np.sqrt(true_energy), 0.01)
    resolution = np.where(is_hadron, hadron_resolution, electromagnetic_resolution)

    muon_energy = np.minimum(true_energy, _MUON_DEPOSIT) * random.lognormal(0, 0.2, len(true_energy))
    shower_energy = true_energy * response * random.gamma(resolution**-2, resolution**2)
    return np.where(is_muon, muon_energy, shower_energy)


def _ecal_share(
    true_energy: np.ndarray,
    energy_seen: np.ndarray,
    is_hadron: np.ndarray,
    is_muon: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Return the share of each shower that lies in the electromagnetic calorimeter, which comes first."""
    count = len(true_energy)
    starts_early = random.random(count) < 0.6
    share_if_early = random.beta(1.5, 0.5 + 0.8 * np.log1p(true_energy))
    share_if_late = np.minimum(1, 0.25 / (energy_seen + 0.1))
    hadron_share = np.where(starts_early, share_if_early, share_if_late)
    leakage = random.exponential(0.003, count) * np.log1p(true_energy)
    return np.select([is_hadron, is_muon], [hadron_share, _MUON_ECAL_SHARE], default=1 - leakage)


def _noise(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the energies and the positions of the showers that no particle made."""
    count = random.poisson(_NOISE_SHOWERS_PER_EVENT)
    energy = LEAST_CLUSTER_ENERGY + random.exponential(_MEAN_NOISE_ENERGY, count)
    phi = random.uniform(-np.pi, np.pi, count)
    eta = random.uniform(-_MAX_NOISE_ETA, _MAX_NOISE_ETA, count)
    return energy, _NOISE_DISTANCE * at_calorimeter(phi, np.sinh(eta), omega=np.zeros(count)).point
