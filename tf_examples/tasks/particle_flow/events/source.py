"""What every source of events has in common, and the rules that an event must meet."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tf_examples.data.order import padded_length
from tf_examples.data.source import Arrays, Source, Stream, Subset, identity_of
from tf_examples.errors import UsageError
from tf_examples.models.physics.schemas import Schema
from tf_examples.tasks.particle_flow.events.cms import CMS_V3, with_missing_pt
from tf_examples.tasks.particle_flow.events.columns import JET_KEYS, Element, Particle

MAX_ELEMENTS = 50_000
LARGEST_INPUT = 1e6
_READ_AT_ONCE = 256


@dataclass(frozen=True)
class Sample:
    """Where some events come from.

    Attributes:
        names: Their data sets.
        version: Their layout, 1 or 3. A mixture has the older one.
    """

    names: tuple[str, ...]
    version: int


SYNTHETIC = Sample(("synthetic",), version=1)


class Events(Source):
    """Numbered events. Each has the elements `X`, and `truth` and `baseline` in the columns of `Particle`.

    Events of version 3 also have `pileup`, the share of each true particle's energy that comes from pileup. With the
    generator's truth they have `genjets` and `targetjets`, in the columns of `Jet`, and the scalar `genmet`.

    Args:
        lengths: The number of elements in each event.
        pad_to: `fetch` pads to at least this many elements.

    Attributes:
        sample: Where the events come from.
        most_jets: `fetch` pads the lists of jets to this length, so that they add no further shapes of batch.
    """

    ragged = frozenset({"X", "truth", "baseline", "pileup"})
    lengths: np.ndarray
    sample: Sample = SYNTHETIC
    most_jets: int = 1

    def __init__(self, lengths: np.ndarray, pad_to: int = 1) -> None:
        self.lengths = lengths
        self.pad_to = pad_to

    def __len__(self) -> int:
        return len(self.lengths)

    @abc.abstractmethod
    def read(self, indices: np.ndarray) -> list[Arrays]:
        """Return the events at `indices`, without padding."""

    def fetch(self, indices: np.ndarray) -> Arrays:
        """Return the events at `indices` as one padded batch."""
        return pad_events(self.read(indices), self.pad_to, self.most_jets)

    def identities(self) -> np.ndarray:
        """Return a hash of each event's elements, which does not depend on the padding."""
        return np.array([identity_of(event["X"]) for event in self._each_event()], np.uint64)

    def data_set_numbers(self) -> np.ndarray:
        """Return the place of each event's data set in `sample.names`, [events]."""
        return np.zeros(len(self), np.int64)

    def class_counts(self, num_classes: int) -> np.ndarray:
        """Return how many elements of each event have a true particle of each class, [events, classes]."""
        return np.stack([count_by_class(event["truth"], num_classes) for event in self._each_event()])

    def _each_event(self) -> Iterator[Arrays]:
        for start in range(0, len(self), _READ_AT_ONCE):
            yield from self.read(np.arange(start, min(start + _READ_AT_ONCE, len(self))))


def sample_of(split: Source | Stream | None) -> Sample:
    """Return where the events of a split, or of a part of one, come from."""
    if isinstance(split, Subset):
        return sample_of(split.whole)
    return split.sample if isinstance(split, Events) else SYNTHETIC


def read_events(split: Source | Stream, indices: np.ndarray) -> list[Arrays]:
    """Return the events at `indices` of a split, or of a part of one, without padding."""
    if isinstance(split, Subset):
        return read_events(split.whole, split.indices[indices])
    assert isinstance(split, Events), "particle flow has no other source"
    return split.read(indices)


def count_by_class(particles: np.ndarray, num_classes: int) -> np.ndarray:
    """Return how many of an event's particles have each class, [classes]. Class 0 is no particle."""
    classes = finite_or_zero(particles[:, Particle.PDG]).astype(np.int64)
    return np.bincount(classes, minlength=num_classes)


def pad_events(events: Sequence[Arrays], pad_to: int = 1, most_jets: int = 1) -> Arrays:
    """Stack events as float32 [events, elements, columns], padded with zeros to one of a few lengths."""
    longest = np.max([len(event["X"]) for event in events])
    length = max(pad_to, int(padded_length(longest)))
    batch = {}
    for key, first in events[0].items():
        if first.ndim == 0:
            batch[key] = np.array([event[key] for event in events], np.float32)
            continue
        size = max(most_jets, *(len(event[key]) for event in events)) if key in JET_KEYS else length
        batch[key] = np.zeros((len(events), size, *first.shape[1:]), np.float32)
        for number, event in enumerate(events):
            batch[key][number, : len(event[key])] = event[key]
    return batch


def schema_key(schema: Schema) -> str:
    """Return what stands for a schema in fingerprints. Stored runs hold those, so the text must not change."""
    return (
        f"Expected(schema={schema.name!r}, features={schema.features}, "
        f"element_types={schema.element_types}, classes={len(schema.classes)})"
    )


def check_elements(elements: np.ndarray, schema: Schema, where: str) -> None:
    """Refuse an event that is too long or has an unknown element type. `where` names it in the message."""
    if len(elements) > MAX_ELEMENTS:
        raise UsageError(f"{where} has {len(elements):,} elements, more than the limit of {MAX_ELEMENTS:,}")
    _check_codes(elements[:, Element.elemtype], "element type", schema.element_types, schema, where)


def check_particles(particles: np.ndarray, schema: Schema, where: str) -> None:
    """Refuse particles of an unknown class. `where` names their event in the message."""
    _check_codes(particles[:, Particle.PDG], "class", len(schema.classes), schema, where)


def _check_codes(codes: np.ndarray, noun: str, count: int, schema: Schema, where: str) -> None:
    wrong = codes[(codes < 0) | (codes >= count)]
    if len(wrong):
        raise UsageError(f"{where} has the {noun} {wrong[0]:g}; the {schema.name} schema expects 0 to {count - 1}")


def count_not_finite(rows: np.ndarray) -> int:
    """Return how many values are NaN or infinite."""
    return int(np.sum(~np.isfinite(rows)))


def finite_or_zero(rows: np.ndarray) -> np.ndarray:
    """Return `rows` with 0 for each value that is NaN or infinite."""
    return np.where(np.isfinite(rows), rows, 0)


def clean_elements(elements: np.ndarray, schema: Schema) -> np.ndarray:
    """Return elements that are safe to give the model: finite, not absurdly large, and each with a pt."""
    cleaned = finite_or_zero(elements).clip(-LARGEST_INPUT, LARGEST_INPUT)
    return with_missing_pt(cleaned) if schema == CMS_V3 else cleaned
