"""Groups particles into jets, with FastJet."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

import numpy as np

from tf_examples.errors import import_extra
from tf_examples.tasks.particle_flow.events.columns import FourVector

_STDOUT = 1
_STDERR = 2
_EE_GENKT_RADIUS = 0.7
_EE_GENKT_POWER = -1.0
_ANTIKT_RADIUS = 0.4


def find_jets(vectors: np.ndarray, algorithm: str, least_pt: float) -> np.ndarray:
    """Find the jets of one event.

    Args:
        vectors: The particles' four-vectors, [particles, 4].
        algorithm: `ee_genkt` or `antikt`.
        least_pt: Jets with a lower pt are left out.

    Returns:
        The jets' four-vectors in the order of falling pt, [jets, 4].
    """
    if len(vectors) == 0:
        return np.zeros((0, len(FourVector)))
    sequence = _cluster(vectors, algorithm)
    jets = _fastjet().sorted_by_pt(sequence.inclusive_jets(least_pt))
    return np.array([(jet.px(), jet.py(), jet.pz(), jet.E()) for jet in jets]).reshape(-1, len(FourVector))


def jet_numbers(vectors: np.ndarray, algorithm: str, least_pt: float) -> np.ndarray:
    """Return which jet of `find_jets` each particle belongs to, counted from 1, with 0 for none."""
    numbers = np.zeros(len(vectors), int)
    if len(vectors) == 0:
        return numbers
    # The jets' constituents can be read only while the sequence is alive.
    sequence = _cluster(vectors, algorithm)
    for number, jet in enumerate(_fastjet().sorted_by_pt(sequence.inclusive_jets(least_pt)), start=1):
        members = [particle.cluster_hist_index() for particle in jet.constituents()]
        numbers[members] = number
    return numbers


def _cluster(vectors: np.ndarray, algorithm: str) -> Any:
    fastjet = _fastjet()
    if algorithm == "ee_genkt":
        definition = fastjet.JetDefinition(fastjet.ee_genkt_algorithm, _EE_GENKT_RADIUS, _EE_GENKT_POWER)
    else:
        definition = fastjet.JetDefinition(fastjet.antikt_algorithm, _ANTIKT_RADIUS)
    particles = [fastjet.PseudoJet(*vector) for vector in vectors.tolist()]
    return fastjet.ClusterSequence(particles, definition)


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
