"""Collects the jets and particles of many events, in the flat arrays that the scores and the plots are made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.tasks.particle_flow.events.columns import (
    PARTICLE_WITHOUT_JET,
    Element,
    Jet,
    exists,
    four_vectors,
)
from tf_examples.tasks.particle_flow.events.jets import PAIRINGS, PARTICLE_SETS, JetDefinition, event_jets, match_jets
from tf_examples.tasks.particle_flow.statistics import Pairs


@dataclass(frozen=True)
class Comparison:
    """Some events, as each method reconstructs them.

    The dictionaries' keys are `truth` (the target), `model`, `baseline` if the data has one, and for jets and missing
    momentum `gen`, if the data has the generator's truth.

    Attributes:
        event_count: The number of events.
        element_types: Each element's type, [elements].
        element_events: Each element's event, [elements].
        particles: Each element's particle, [elements, 7] in the columns of `Particle`.
        jets: The jets, [jets, 4] in the columns of `Jet`.
        jet_events: Each jet's event, [jets].
        matches: For a reference and a method, the rows of their matched jets, [matches, 2].
        missing_pt: The length of each event's summed transverse momentum, [events].
        momentum: The length of each event's summed momentum, [events].
        probabilities: The model's probability of each class, [elements, classes], if it is known.
        pileup: The share of each true particle's energy that is pileup, [elements], if it is known.
    """

    event_count: int
    element_types: np.ndarray
    element_events: np.ndarray
    particles: Arrays
    jets: Arrays
    jet_events: Arrays
    matches: dict[tuple[str, str], np.ndarray]
    missing_pt: Arrays
    momentum: Arrays
    probabilities: np.ndarray | None
    pileup: np.ndarray | None

    def methods(self, reference: str = "truth") -> list[str]:
        """Return what is compared with a reference, the model first. It is empty if there is no such reference."""
        return [method for paired, method in self.matches if paired == reference]

    def jet_pairs(self, reference: str, method: str) -> Pairs:
        """Return the pt of each reference jet that was matched, with that of its match."""
        true_rows, rows = self.matches[reference, method].T
        events = self.jet_events[reference][true_rows]
        return Pairs(self.jets[reference][true_rows, Jet.pt], self.jets[method][rows, Jet.pt], events, self.event_count)

    def event_pairs(self, values: Arrays, reference: str, method: str) -> Pairs:
        """Return `missing_pt` or `momentum` as a pair for each event. A true value of 0 has no response."""
        return Pairs(values[reference], values[method], np.arange(self.event_count), self.event_count).above(0)


def compare(events: Sequence[Arrays], definition: JetDefinition, jets: Sequence[Arrays] | None = None) -> Comparison:
    """Find and match the jets of some events.

    Args:
        events: One or more, without padding. Each has the elements `X`, of which only the type is read, `truth`, and
            `baseline` or `model` or both. It may have `genjets` with `genmet`, `probabilities` and `pileup`.
        definition: What counts as a jet.
        jets: The `event_jets` of each event, if they have been found already.

    Example:
        >>> comparison = compare(events, JetDefinition("ee_genkt", radius=0.4, least_pt=5))
        >>> comparison.jet_pairs("gen", "model").median_and_iqr()
    """
    if jets is None:
        jets = [event_jets(event, definition) for event in events]
    names = [name for name in PARTICLE_SETS if name in events[0]]
    particles = {name: _joined(events, name)[:, PARTICLE_WITHOUT_JET] for name in names}
    # The hit sets store zeros in the place of a baseline.
    if "baseline" in particles and not exists(particles["baseline"]).any():
        del particles["baseline"]

    element_events = _event_numbers(events, "truth")
    sums = {name: summed_vectors(rows, element_events, len(events)) for name, rows in particles.items()}
    missing_pt = {name: np.linalg.norm(vectors[:, :2], axis=1) for name, vectors in sums.items()}
    if "genmet" in events[0]:
        missing_pt["gen"] = np.array([event["genmet"] for event in events], np.float64)

    jet_events = {name: _event_numbers(jets, name) for name in missing_pt}
    return Comparison(
        event_count=len(events),
        element_types=np.concatenate([event["X"][:, Element.elemtype] for event in events]),
        element_events=element_events,
        particles=particles,
        jets={name: _joined(jets, name) for name in jet_events},
        jet_events=jet_events,
        matches={pair: _matches(jets, *pair) for pair in PAIRINGS if set(pair) <= jet_events.keys()},
        missing_pt=missing_pt,
        momentum={name: np.linalg.norm(vectors[:, :3], axis=1) for name, vectors in sums.items()},
        probabilities=_joined(events, "probabilities") if "probabilities" in events[0] else None,
        pileup=_joined(events, "pileup") if "pileup" in events[0] else None,
    )


def summed_vectors(particles: np.ndarray, events: np.ndarray, event_count: int) -> np.ndarray:
    """Return the sum of each event's four-vectors, [events, 4]. `events` has the event of each row of `particles`."""
    is_particle = exists(particles)
    components = four_vectors(particles[is_particle]).T
    return np.stack([np.bincount(events[is_particle], values, event_count) for values in components], axis=1)


def _joined(events: Sequence[Arrays], key: str) -> np.ndarray:
    return np.concatenate([event[key] for event in events])


def _event_numbers(events: Sequence[Arrays], key: str) -> np.ndarray:
    return np.repeat(np.arange(len(events)), [len(event[key]) for event in events])


def _matches(jets: Sequence[Arrays], reference: str, method: str) -> np.ndarray:
    matches = []
    first_rows = np.zeros(2, np.int64)
    for event in jets:
        matches.append(first_rows + match_jets(event[reference], event[method]))
        first_rows += (len(event[reference]), len(event[method]))
    return np.concatenate(matches)
