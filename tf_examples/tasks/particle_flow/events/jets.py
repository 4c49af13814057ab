"""Groups particles into jets, with FastJet, and pairs the jets of two reconstructions."""

from __future__ import annotations

import functools
import os
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.errors import import_extra
from tf_examples.tasks.particle_flow.events.columns import FourVector, Jet, exists, four_vectors, jet_rows

# Two jets match if they are this near in eta and phi.
MATCH_DISTANCE = 0.1
# An event's sets of particles: the target, the rule-based reconstruction and the model's.
PARTICLE_SETS = ("truth", "baseline", "model")
# Each reference, with what is compared with it. `gen` is the generator's truth.
PAIRINGS = (("truth", "model"), ("truth", "baseline"), ("gen", "model"), ("gen", "baseline"), ("gen", "truth"))

_STDOUT = 1
_STDERR = 2
_EE_GENKT_POWER = -1.0


@dataclass(frozen=True)
class JetDefinition:
    """What counts as a jet.

    Attributes:
        algorithm: `ee_genkt` or `antikt`.
        radius: The algorithm's R.
        least_pt: Jets with a lower pt, in GeV, are left out.
    """

    algorithm: str
    radius: float
    least_pt: float


def published_jets(detector: str, version: int, algorithm: str | None = None) -> JetDefinition:
    """Return particleflow's jets for a detector and a version of the data, 1 or 3. `algorithm` replaces its choice."""
    algorithm = algorithm or ("antikt" if detector in ("CMS", "Delphes") else "ee_genkt")
    radius = 0.7 if algorithm == "ee_genkt" and version == 1 else 0.4
    least_pt = 3.0 if detector == "CMS" and version == 3 else 5.0
    return JetDefinition(algorithm, radius, least_pt)


def find_jets(vectors: np.ndarray, definition: JetDefinition) -> np.ndarray:
    """Find the jets of one event.

    Args:
        vectors: The particles' four-vectors, [particles, 4].
        definition: What counts as a jet.

    Returns:
        The jets in the order of falling pt, [jets, 4] in the columns of `Jet`.
    """
    if len(vectors) == 0:
        return np.zeros((0, len(Jet)))
    sequence = _cluster(vectors, definition)
    jets = _fastjet().sorted_by_pt(sequence.inclusive_jets(definition.least_pt))
    return jet_rows(np.array([(jet.px(), jet.py(), jet.pz(), jet.E()) for jet in jets]).reshape(-1, len(FourVector)))


def jet_numbers(vectors: np.ndarray, definition: JetDefinition) -> np.ndarray:
    """Return which jet of `find_jets` each particle belongs to, counted from 1, with 0 for none."""
    numbers = np.zeros(len(vectors), int)
    if len(vectors) == 0:
        return numbers
    # The jets' constituents can be read only while the sequence is alive.
    sequence = _cluster(vectors, definition)
    for number, jet in enumerate(_fastjet().sorted_by_pt(sequence.inclusive_jets(definition.least_pt)), start=1):
        members = [particle.cluster_hist_index() for particle in jet.constituents()]
        numbers[members] = number
    return numbers


def jets_of_particles(particles: np.ndarray, definition: JetDefinition) -> np.ndarray:
    """Return `find_jets` of rows in the columns of `Particle`, of which some may hold no particle."""
    return find_jets(four_vectors(particles[exists(particles)]), definition)


def event_jets(event: Arrays, definition: JetDefinition) -> Arrays:
    """Return the jets of each of an event's `PARTICLE_SETS`, and under `gen` the generator's, if it has those."""
    jets = {name: jets_of_particles(event[name], definition) for name in PARTICLE_SETS if name in event}
    if "genjets" in event:
        stored = event["genjets"].astype(np.float64)
        jets["gen"] = stored[stored[:, Jet.pt] > definition.least_pt]
    return jets


def match_jets(reference: np.ndarray, jets: np.ndarray) -> np.ndarray:
    """Give each reference jet the nearest of `jets`, if that is within `MATCH_DISTANCE`. One may be taken twice.

    Args:
        reference: One event's true jets, [n, 4] in the columns of `Jet`.
        jets: Its reconstructed jets, [m, 4].

    Returns:
        For each match, the row in `reference` and the row in `jets`, [matches, 2].
    """
    if len(reference) == 0 or len(jets) == 0:
        return np.zeros((0, 2), np.int64)
    delta_eta = reference[:, Jet.eta, None] - jets[:, Jet.eta]
    # The short way round.
    delta_phi = (reference[:, Jet.phi, None] - jets[:, Jet.phi] + np.pi) % (2 * np.pi) - np.pi
    distances = np.hypot(delta_eta, delta_phi)
    matched = np.flatnonzero(distances.min(axis=1) < MATCH_DISTANCE)
    return np.stack([matched, distances.argmin(axis=1)[matched]], axis=1)


def _cluster(vectors: np.ndarray, definition: JetDefinition) -> Any:
    fastjet = _fastjet()
    if definition.algorithm == "ee_genkt":
        rules = fastjet.JetDefinition(fastjet.ee_genkt_algorithm, definition.radius, _EE_GENKT_POWER)
    else:
        rules = fastjet.JetDefinition(fastjet.antikt_algorithm, definition.radius)
    particles = [fastjet.PseudoJet(*vector) for vector in vectors.tolist()]
    return fastjet.ClusterSequence(particles, rules)


@functools.cache
def _fastjet() -> Any:
    fastjet = import_extra("fastjet._swig", "jets")
    # FastJet prints its banner once, from C++, on standard output. That belongs to the result, so send it elsewhere.
    sys.stdout.flush()
    real_stdout = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        fastjet.ClusterSequence.print_banner()
    finally:
        os.dup2(real_stdout, _STDOUT)
        os.close(real_stdout)
    return fastjet
