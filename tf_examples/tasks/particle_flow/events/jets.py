"""Jets, by FastJet."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

import numpy as np

from tf_examples.errors import import_extra


@functools.cache
def _fastjet() -> Any:
    fastjet = import_extra("fastjet._swig", "jets")
    # It prints its banner once, on standard output, which belongs to the result.
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        fastjet.ClusterSequence.print_banner()
    finally:
        os.dup2(original, 1)
        os.close(original)
    return fastjet


def find_jets(
    vectors: np.ndarray, algorithm: str, least_pt: float, with_members: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Jets as four-vectors by falling pt, and if asked each particle's jet, from 1, with 0 for none."""
    fastjet, members = _fastjet(), np.zeros(len(vectors), int)
    if not len(vectors):
        return np.zeros((0, 4)), members
    settings = (fastjet.ee_genkt_algorithm, 0.7, -1.0) if algorithm == "ee_genkt" else (fastjet.antikt_algorithm, 0.4)
    sequence = fastjet.ClusterSequence(
        [fastjet.PseudoJet(*row) for row in vectors.tolist()], fastjet.JetDefinition(*settings)
    )
    jets = fastjet.sorted_by_pt(sequence.inclusive_jets(least_pt))
    for number, jet in enumerate(jets if with_members else (), 1):
        members[[particle.cluster_hist_index() for particle in jet.constituents()]] = number
    return np.array([(jet.px(), jet.py(), jet.pz(), jet.E()) for jet in jets]).reshape(-1, 4), members
