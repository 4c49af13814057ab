"""What the columns of an event's arrays mean."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

TRACK, CLUSTER = 1, 2
NONE, CHARGED_HADRON, NEUTRAL_HADRON, PHOTON, ELECTRON, MUON = range(6)
# How parquet files write each class.
CLASS_CODES = (0, 211, 130, 22, 11, 13)

# Targets. `jet_idx` counts from 1, with 0 for none.
Y = IntEnum("Y", "PDG charge pt eta sin_phi cos_phi energy jet_idx", start=0)
# CLIC's elements.
T = IntEnum(
    "T",
    "elemtype pt eta sin_phi cos_phi p chi2 ndf dEdx dEdxError radiusOfInnermostHit tanLambda D0 omega Z0 time",
    start=0,
)
C = IntEnum(
    "C",
    "elemtype et eta sin_phi cos_phi energy x y z iTheta energy_ecal energy_hcal energy_other "
    "num_hits sigma_x sigma_y sigma_z",
    start=0,
)


def four_vectors(particles: np.ndarray) -> np.ndarray:
    """From target rows to px, py, pz and energy."""
    rows = particles.astype(np.float64)
    pt, phi = rows[:, Y.pt], np.arctan2(rows[:, Y.sin_phi], rows[:, Y.cos_phi])
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(rows[:, Y.eta]), rows[:, Y.energy]], 1)


def kinematics(vectors: np.ndarray) -> np.ndarray:
    """From px, py, pz and energy to pt, eta, sin phi, cos phi and energy."""
    pt = np.hypot(vectors[:, 0], vectors[:, 1])
    safe = np.maximum(pt, 1e-12)
    return np.stack(
        [pt, np.arcsinh(vectors[:, 2] / safe), vectors[:, 1] / safe, vectors[:, 0] / safe, vectors[:, 3]], 1
    )
