"""The baseline, which is particle flow by rules: it links tracks to clusters, and subtracts their energy.

Every good track becomes a charged particle. What remains of a cluster becomes a neutral one.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tf_examples.tasks.particle_flow.events.columns import (
    CHARGED_HADRON,
    CLUSTER_POSITION,
    CLUSTER_SPREAD,
    ELECTRON,
    ELEMENT_MOMENTUM,
    MUON,
    NEUTRAL_HADRON,
    NO_PARTICLE,
    PARTICLE_MOMENTUM,
    PHOTON,
    TRACK,
    Cluster,
    Element,
    Particle,
    Track,
    exists,
)
from tf_examples.tasks.particle_flow.simulation.geometry import at_calorimeter

_PION_MASS = 0.1396
# A track is followed this far into the calorimeter.
_MAX_DEPTH = 900
_LEAST_MUON_MOMENTUM = 3
_LEAST_ELECTRON_MOMENTUM = 1
_MUON_DEPOSIT = 2.4
# The variance of a deposit is one of the first two times the momentum, plus the square of the third times it.
_ELECTRON_VARIANCE = 0.04
_HADRON_VARIANCE = 0.36
_CONSTANT_RESOLUTION = 0.05


@dataclass(frozen=True)
class Rules:
    """The numbers that can be tuned. The defaults are what benchmarks/tune_rule_based.py finds."""

    # A track with a worse fit is taken for a fake.
    max_chi2_per_ndf: float = 3.48
    # A hadron's energy is the weighted sum of its deposits, and a neutral one's has this offset.
    ecal_weight: float = 1.05
    hcal_weight: float = 1.08
    hadron_offset: float = 0.15
    # A track links to a cluster within this many of the cluster's widths, plus this many mm.
    link_widths: float = 6.75
    link_distance: float = 20.0
    # Where tracks lack this many standard deviations of energy, hadronic clusters this near are theirs too.
    deficit_sigmas: float = 0.5
    recluster_distance: float = 865.15
    # Hadronic clusters this near to a track, and with less than this share of its momentum, are always its fragments.
    fragment_distance: float = 419.01
    fragment_share: float = 0.13
    # An excess of this many standard deviations over the tracks is a neutral particle.
    excess_sigmas: float = 1.18
    # A hadronic cluster without a track needs this much energy.
    least_hadron: float = 0.29
    # A photon's cluster has at least this share in the electromagnetic calorimeter, and at most this width.
    photon_ecal_share: float = 0.97
    photon_width: float = 37.6


TUNED_RULES = Rules()


@dataclass(frozen=True)
class _Links:
    """Each track's `nearest` cluster, whether it `is_linked` to it, and the `distances` [tracks, clusters]."""

    nearest: np.ndarray
    is_linked: np.ndarray
    distances: np.ndarray

    def sum_by_cluster(self, track_values: np.ndarray) -> np.ndarray:
        cluster_count = self.distances.shape[1]
        return np.bincount(self.nearest[self.is_linked], track_values[self.is_linked], cluster_count)


@dataclass(frozen=True)
class _Expectation:
    """The `energy` that the linked tracks should leave in each cluster, and its standard deviation `sigma`."""

    energy: np.ndarray
    sigma: np.ndarray


def reconstruct(elements: np.ndarray, rules: Rules = TUNED_RULES) -> np.ndarray:
    """Return a row in the columns of `Particle` for each of an event's elements, whose tracks must come first."""
    is_track = elements[:, Element.elemtype] == TRACK
    tracks = elements[is_track]
    clusters = elements[~is_track]

    measured = clusters[:, Cluster.energy]
    in_ecal = clusters[:, Cluster.energy_ecal]
    widths = np.sqrt(np.mean(clusters[:, CLUSTER_SPREAD] ** 2, axis=1))
    is_photon = (in_ecal > rules.photon_ecal_share * measured) & (widths < rules.photon_width)
    energy = np.where(is_photon, measured, rules.ecal_weight * in_ecal + rules.hcal_weight * (measured - in_ecal))

    is_good = tracks[:, Track.chi2] < rules.max_chi2_per_ndf * tracks[:, Track.ndf]
    links = _link(tracks, is_good, clusters, widths, rules)
    is_muon, is_electron = _find_leptons(tracks, clusters, is_photon, links)
    track_classes = np.select([~is_good, is_muon, is_electron], [NO_PARTICLE, MUON, ELECTRON], default=CHARGED_HADRON)
    expected = _expect_deposits(tracks, is_muon, is_electron, links)
    energy = _absorb_fragments(energy, is_photon, links, expected, rules)
    cluster_classes, neutral_energy = _find_neutrals(energy, in_ecal, is_photon, expected, rules)

    rows = np.zeros((len(elements), len(Particle)))
    rows[:, PARTICLE_MOMENTUM] = elements[:, ELEMENT_MOMENTUM]
    rows[is_track, Particle.PDG] = track_classes
    rows[is_track, Particle.charge] = np.sign(tracks[:, Track.omega])
    rows[is_track, Particle.energy] = np.hypot(tracks[:, Track.p], _PION_MASS)
    rows[~is_track, Particle.PDG] = cluster_classes
    rows[~is_track, Particle.energy] = neutral_energy
    rows[~is_track, Particle.pt] *= neutral_energy / measured
    return rows * exists(rows)[:, None]


def _link(tracks: np.ndarray, is_good: np.ndarray, clusters: np.ndarray, widths: np.ndarray, rules: Rules) -> _Links:
    """Continue each good track straight on into the calorimeter, and link it to the cluster that it passes best."""
    phi = np.arctan2(tracks[:, Track.sin_phi], tracks[:, Track.cos_phi])
    arrival = at_calorimeter(phi, tracks[:, Track.tanLambda], tracks[:, Track.omega])
    offsets = clusters[:, CLUSTER_POSITION] - arrival.point[:, None]
    depths = np.clip(np.einsum("tcx,tx->tc", offsets, arrival.direction), 0, _MAX_DEPTH)
    distances = np.linalg.norm(offsets - depths[..., None] * arrival.direction[:, None], axis=-1)
    distances[~(is_good & arrival.arrives)] = np.inf
    share_of_reach = distances / (rules.link_widths * widths + rules.link_distance)
    return _Links(nearest=share_of_reach.argmin(axis=1), is_linked=share_of_reach.min(axis=1) < 1, distances=distances)


def _find_leptons(
    tracks: np.ndarray, clusters: np.ndarray, is_photon: np.ndarray, links: _Links
) -> tuple[np.ndarray, np.ndarray]:
    """Return which tracks look like muons, and which like electrons, whose clusters resemble a photon's."""
    momentum = tracks[:, Track.p]
    nearest = clusters[links.nearest]
    is_muon = links.is_linked & (nearest[:, Cluster.energy_other] > 0) & (momentum > _LEAST_MUON_MOMENTUM)
    tolerance = 0.5 * np.sqrt(momentum) + _CONSTANT_RESOLUTION * momentum
    energy_agrees = np.abs(nearest[:, Cluster.energy] - momentum) < tolerance
    is_electron = links.is_linked & is_photon[links.nearest] & energy_agrees & (momentum > _LEAST_ELECTRON_MOMENTUM)
    return is_muon, is_electron


def _expect_deposits(tracks: np.ndarray, is_muon: np.ndarray, is_electron: np.ndarray, links: _Links) -> _Expectation:
    momentum = tracks[:, Track.p]
    deposits = np.where(is_muon, _MUON_DEPOSIT, momentum)
    variances = np.where(is_electron, _ELECTRON_VARIANCE, _HADRON_VARIANCE) * momentum
    variances += (_CONSTANT_RESOLUTION * momentum) ** 2
    return _Expectation(energy=links.sum_by_cluster(deposits), sigma=np.sqrt(links.sum_by_cluster(variances)))


def _absorb_fragments(
    energy: np.ndarray, is_photon: np.ndarray, links: _Links, expected: _Expectation, rules: Rules
) -> np.ndarray:
    """Return the clusters' energies after those with tracks have taken in the hadronic clusters around them."""
    energy = energy.copy()
    has_track = expected.energy > 0
    reach = max(rules.recluster_distance, rules.fragment_distance)
    strongest_first = np.flatnonzero(has_track)[np.argsort(-expected.energy[has_track])]
    for cluster in strongest_first:
        its_tracks = links.is_linked & (links.nearest == cluster)
        distances = links.distances[its_tracks].min(axis=0)
        candidates = np.flatnonzero(~has_track & ~is_photon & (distances < reach))
        for other in candidates[np.argsort(distances[candidates])]:
            deficit = expected.energy[cluster] - energy[cluster]
            fills_deficit = deficit > rules.deficit_sigmas * expected.sigma[cluster] and energy[other] < 2 * deficit
            is_small = energy[other] < rules.fragment_share * expected.energy[cluster]
            is_fragment = is_small and distances[other] < rules.fragment_distance
            if fills_deficit or is_fragment:
                energy[cluster] += energy[other]
                energy[other] = 0
    return energy


def _find_neutrals(
    energy: np.ndarray, in_ecal: np.ndarray, is_photon: np.ndarray, expected: _Expectation, rules: Rules
) -> tuple[np.ndarray, np.ndarray]:
    """Return the class and the energy of the neutral particle that is left in each cluster."""
    has_track = expected.energy > 0
    excess = energy - expected.energy
    stands_out = excess > rules.excess_sigmas * expected.sigma
    stands_alone = is_photon | (excess > rules.least_hadron)
    is_particle = np.where(has_track, stands_out, stands_alone)

    excess += rules.hadron_offset * (~has_track & ~is_photon)
    # An excess that fits into the electromagnetic calorimeter is taken for a photon.
    classes = np.where(is_photon | (has_track & (excess < in_ecal)), PHOTON, NEUTRAL_HADRON)
    return np.where(is_particle, classes, NO_PARTICLE), excess
