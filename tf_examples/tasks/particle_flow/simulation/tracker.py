"""The tracker, which measures charged particles. It misses some, smears the rest, and adds a few fakes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tf_examples.tasks.particle_flow.events.columns import CLIC_WIDTH, ELECTRON, TRACK, Track, momenta_of
from tf_examples.tasks.particle_flow.simulation.collisions import Collision
from tf_examples.tasks.particle_flow.simulation.geometry import BENDING, MAX_ETA, NO_OWNER

_FAKES_PER_TRACK = 0.01
_FAKE_ANGLE_ERROR = 0.05
# The share of electrons that lose momentum by radiating a photon.
_RADIATING_SHARE = 0.3
_FIRST_LAYER_RADIUS = 13.5
_LATER_LAYER_RADIUS = 35
_TIME_NOT_MEASURED = -1


class Tracks(NamedTuple):
    """An event's tracks.

    Attributes:
        rows: Their elements, in the columns of `Track`.
        owners: The particle that made each, or `NO_OWNER` for a fake.
    """

    rows: np.ndarray
    owners: np.ndarray


def measure_tracks(collision: Collision, random: np.random.Generator) -> Tracks:
    """Return the tracks that the detector finds in a collision."""
    true_pt, true_eta, sin_phi, cos_phi, _ = momenta_of(collision.vectors).T
    true_phi = np.arctan2(sin_phi, cos_phi)
    can_be_found = (collision.charges != 0) & (np.abs(true_eta) < MAX_ETA)
    found = np.flatnonzero(can_be_found & (random.random(len(true_pt)) < _efficiency(true_pt, true_eta)))

    # A fake is a wrong combination of a real track's hits, so it resembles that track.
    fakes = random.poisson(_FAKES_PER_TRACK * len(found))
    owners = np.concatenate([found, np.full(fakes, NO_OWNER)])
    resembles = np.concatenate([found, random.choice(found, fakes)]) if fakes else found
    is_fake = owners == NO_OWNER
    count = len(owners)

    radiates = (collision.classes[resembles] == ELECTRON) & (random.random(count) < _RADIATING_SHARE)
    pt = true_pt[resembles] * np.where(radiates, random.beta(5, 1, count), 1)
    pt = pt * np.where(is_fake, random.uniform(0.1, 1, count), 1)
    pt = pt * np.exp(_pt_resolution(pt, true_eta[resembles]) * random.normal(size=count))
    angle_error = np.where(is_fake, _FAKE_ANGLE_ERROR, _angle_resolution(pt))
    eta = true_eta[resembles] + angle_error * random.normal(size=count)
    phi = true_phi[resembles] + angle_error * random.normal(size=count)

    rows = np.zeros((count, CLIC_WIDTH))
    rows[:, Track.elemtype] = TRACK
    rows[:, Track.pt] = pt
    rows[:, Track.eta] = eta
    rows[:, Track.sin_phi] = np.sin(phi)
    rows[:, Track.cos_phi] = np.cos(phi)
    rows[:, Track.p] = pt * np.cosh(eta)
    rows[:, Track.tanLambda] = np.sinh(eta)
    rows[:, Track.omega] = collision.charges[resembles] * BENDING / pt
    rows[:, Track.time] = _TIME_NOT_MEASURED
    _add_fit_quality(rows, is_fake, radiates, angle_error, random)
    return Tracks(rows, owners)


def _efficiency(pt: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Return the chance of finding a track, which falls for slow particles and near the beam."""
    by_pt = 1 - np.exp(-((pt / 0.15) ** 2))
    by_eta = np.clip(1.15 - 0.5 * (np.abs(eta) - 2), 0, 1)
    return 0.99 * by_pt * by_eta


def _pt_resolution(pt: np.ndarray, eta: np.ndarray) -> np.ndarray:
    from_hit_positions = 2e-5 * pt * np.cosh(eta)
    from_scattering = 2e-3 * np.sqrt(np.cosh(eta))
    return np.hypot(from_hit_positions, from_scattering)


def _angle_resolution(pt: np.ndarray) -> np.ndarray:
    from_hit_positions = 2e-4
    from_scattering = 1e-3 / pt
    return np.hypot(from_hit_positions, from_scattering)


def _add_fit_quality(
    rows: np.ndarray, is_fake: np.ndarray, radiates: np.ndarray, angle_error: np.ndarray, random: np.random.Generator
) -> None:
    """Fill in the columns by which a fake can be told: it has fewer hits, a worse fit, and a later first hit."""
    count = len(rows)
    fake_ndf = random.integers(3, 12, count)
    real_ndf = np.clip(random.normal(19, 5, count).round(), 3, 31)
    ndf = np.where(is_fake, fake_ndf, real_ndf)
    misfit = np.where(is_fake, 4, np.where(radiates, 2, 1))
    rows[:, Track.ndf] = ndf
    rows[:, Track.chi2] = random.chisquare(ndf) * misfit * random.lognormal(0.1, 0.3, count)

    starts_late = random.random(count) < np.where(is_fake, 0.5, 0.05)
    rows[:, Track.radiusOfInnermostHit] = np.where(starts_late, _LATER_LAYER_RADIUS, _FIRST_LAYER_RADIUS)
    origin_error = 0.005 + 15 * angle_error
    rows[:, [Track.D0, Track.Z0]] = random.normal(size=(count, 2)) * origin_error[:, None]
