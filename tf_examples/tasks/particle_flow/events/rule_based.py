"""The baseline: rule-based particle flow. It links tracks to clusters, and subtracts their energy."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tf_examples.tasks.particle_flow.events.columns import (
    CHARGED_HADRON,
    ELECTRON,
    MUON,
    NEUTRAL_HADRON,
    PHOTON,
    TRACK,
    C,
    T,
    Y,
)
from tf_examples.tasks.particle_flow.events.detector import at_calorimeter

_PION_MASS = 0.1396


class Rules(NamedTuple):
    """The defaults are what benchmarks/tune_rule_based.py finds."""

    max_chi2_per_ndf: float = 3.48
    # A hadron's energy from its deposits.
    ecal_weight: float = 1.05
    hcal_weight: float = 1.08
    hadron_offset: float = 0.15
    # A track links to a cluster within this many of its widths, plus this many mm.
    link_widths: float = 6.75
    link_distance: float = 20.0
    # Where tracks lack this many standard deviations of energy, hadronic clusters this near are theirs too.
    deficit_sigmas: float = 0.5
    recluster_distance: float = 865.15
    # Hadronic clusters this near to a track, and with less than this share of its momentum, are always its fragments.
    fragment_distance: float = 419.01
    fragment_share: float = 0.13
    # An excess of this many standard deviations is a neutral particle.
    excess_sigmas: float = 1.18
    least_hadron: float = 0.29
    photon_ecal_share: float = 0.97
    photon_width: float = 37.6


def reconstruct(elements: np.ndarray, rules: Rules = Rules()) -> np.ndarray:  # noqa: B008
    """A row of targets for each element. Tracks come first."""
    is_track = elements[:, 0] == TRACK
    tracks, clusters = elements[is_track], elements[~is_track]
    p, measured, ecal = tracks[:, T.p], clusters[:, C.energy], clusters[:, C.energy_ecal]
    width = np.sqrt(np.mean(clusters[:, C.sigma_x :] ** 2, 1))
    is_photon = (ecal > rules.photon_ecal_share * measured) & (width < rules.photon_width)
    hadronic = rules.ecal_weight * ecal + rules.hcal_weight * (measured - ecal)
    energy = np.where(is_photon, measured, hadronic)

    point, direction, arrives = at_calorimeter(
        np.arctan2(tracks[:, T.sin_phi], tracks[:, T.cos_phi]), tracks[:, T.tanLambda], tracks[:, T.omega]
    )
    offsets = clusters[:, C.x : C.iTheta] - point[:, None]
    depth = np.clip(np.einsum("tcx,tx->tc", offsets, direction), 0, 900)
    distances = np.linalg.norm(offsets - depth[..., None] * direction[:, None], axis=-1)
    good = tracks[:, T.chi2] < rules.max_chi2_per_ndf * tracks[:, T.ndf]
    distances[~(good & arrives)] = np.inf
    closeness = distances / (rules.link_widths * width + rules.link_distance)
    nearest = closeness.argmin(1)
    linked = closeness.min(1) < 1

    muon = linked & (clusters[nearest, C.energy_other] > 0) & (p > 3)
    electron = linked & is_photon[nearest] & (np.abs(measured[nearest] - p) < 0.5 * np.sqrt(p) + 0.05 * p) & (p > 1)
    expected = np.bincount(nearest[linked], np.where(muon, 2.4, p)[linked], len(clusters))
    variance = np.where(electron, 0.04, 0.36) * p + (0.05 * p) ** 2
    sigma = np.sqrt(np.bincount(nearest[linked], variance[linked], len(clusters)))
    charged = expected > 0
    for cluster in np.flatnonzero(charged)[np.argsort(-expected[charged])]:
        away = distances[linked & (nearest == cluster)].min(0)
        near = np.flatnonzero(~charged & ~is_photon & (away < max(rules.recluster_distance, rules.fragment_distance)))
        for other in near[np.argsort(away[near])]:
            lacking = expected[cluster] - energy[cluster]
            mends = lacking > rules.deficit_sigmas * sigma[cluster] and energy[other] < 2 * lacking
            is_fragment = (
                away[other] < rules.fragment_distance and energy[other] < rules.fragment_share * expected[cluster]
            )
            if mends or is_fragment:
                energy[cluster], energy[other] = energy[cluster] + energy[other], 0

    left = energy - expected
    neutral = np.where(charged, left > rules.excess_sigmas * sigma, is_photon | (left > rules.least_hadron))
    left += rules.hadron_offset * (~charged & ~is_photon)
    # An excess that fits into the electromagnetic calorimeter is taken for a photon.
    kinds = np.where(is_photon | (charged & (left < ecal)), PHOTON, NEUTRAL_HADRON)

    rows = np.zeros((len(elements), len(Y)))
    rows[:, Y.pt : Y.jet_idx] = elements[:, 1:6]
    rows[:, Y.PDG] = np.r_[np.where(muon, MUON, np.where(electron, ELECTRON, CHARGED_HADRON)) * good, kinds * neutral]
    rows[is_track, Y.charge] = np.sign(tracks[:, T.omega])
    rows[:, Y.energy] = np.r_[np.hypot(p, _PION_MASS), left]
    rows[~is_track, Y.pt] *= left / measured
    return rows * (rows[:, :1] > 0)
