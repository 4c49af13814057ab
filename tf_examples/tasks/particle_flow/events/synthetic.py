"""The events of `--dataset=synthetic`: random numbers in the right columns, with no physics in them."""

from __future__ import annotations

import numpy as np

from tf_examples.data.source import Arrays, digest
from tf_examples.models.physics.schemas import Schema
from tf_examples.tasks.particle_flow.events.columns import (
    CLUSTER,
    ELEMENT_MOMENTUM,
    NO_PARTICLE,
    PARTICLE_MOMENTUM,
    TRACK,
    Element,
    Particle,
    exists,
)
from tf_examples.tasks.particle_flow.events.source import Events, schema_key

# The truth follows from two of the random columns, so that a model can learn it.
_DECIDES_EXISTENCE = 6
_DECIDES_CHARGE = 7
_MEAN_PT = 3
_BASELINE_RESOLUTION = 0.1


def random_lengths(count: int, mean: int, seed: int) -> np.ndarray:
    """Draw the lengths of `count` events. They vary as much as CLIC's, which have 140 +- 40 elements."""
    lengths = np.random.RandomState(seed).normal(mean, mean * 2 / 7, count)
    return np.maximum(2, lengths).astype(np.int64)


class SyntheticEvents(Events):
    """Events that are made when they are read.

    Args:
        lengths: The number of elements in each event.
        schema: The detector whose columns they have.
        seed: With an event's number, this fixes its values.
        pad_to: `fetch` pads to at least this many elements.
    """

    def __init__(self, lengths: np.ndarray, schema: Schema, seed: int, pad_to: int = 1) -> None:
        super().__init__(lengths, pad_to)
        self.fingerprint = digest("synthetic", lengths, schema_key(schema), seed)
        self._schema = schema
        self._seed = seed

    def read(self, indices: np.ndarray) -> list[Arrays]:
        """Return the events at `indices`, without padding."""
        return [self._make_event(int(index)) for index in indices]

    def _make_event(self, index: int) -> Arrays:
        random = np.random.default_rng([self._seed, index])
        length = self.lengths[index]

        elements = random.normal(size=(length, self._schema.features)).astype(np.float32)
        pt = random.exponential(_MEAN_PT, length)
        phi = random.uniform(-np.pi, np.pi, length)
        elements[:, Element.elemtype] = np.where(elements[:, Element.elemtype] > 0, CLUSTER, TRACK)
        elements[:, Element.pt] = pt
        elements[:, Element.sin_phi] = np.sin(phi)
        elements[:, Element.cos_phi] = np.cos(phi)
        elements[:, Element.energy] = pt * np.cosh(elements[:, Element.eta])

        truth = np.zeros((length, len(Particle)), np.float32)
        is_noise = elements[:, _DECIDES_EXISTENCE] > 1
        truth[:, Particle.PDG] = np.where(is_noise, NO_PARTICLE, elements[:, Element.elemtype])
        truth[:, Particle.charge] = np.sign(elements[:, _DECIDES_CHARGE])
        truth[:, PARTICLE_MOMENTUM] = elements[:, ELEMENT_MOMENTUM]
        truth[:, Particle.jet_idx] = np.where(phi > 0, 2, 1)
        truth *= exists(truth)[:, None]

        baseline = truth.copy()
        baseline[:, [Particle.pt, Particle.energy]] *= random.lognormal(0, _BASELINE_RESOLUTION, (length, 1))
        return {"X": elements, "truth": truth, "baseline": baseline}
