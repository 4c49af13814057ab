"""Random access to the events in ArrayRecord files, through an index that is built once and checks every event."""

from __future__ import annotations

import collections
import functools
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tf_examples.data import array_records
from tf_examples.data.cache import cached_arrays, stamp
from tf_examples.data.source import Arrays, digest, identity_of
from tf_examples.errors import UsageError
from tf_examples.models.physics.schemas import Schema
from tf_examples.tasks.particle_flow.events.columns import PARTICLE_WITHOUT_JET, exists
from tf_examples.tasks.particle_flow.events.records import Shard, parse_event
from tf_examples.tasks.particle_flow.events.source import (
    LARGEST_INPUT,
    Events,
    check_elements,
    check_particles,
    clean_elements,
    count_by_class,
    count_not_finite,
    finite_or_zero,
    schema_key,
)


class _JetColumn(NamedTuple):
    position: int
    first_jet: int


# The published versions differ in the width of a particle, and with it in where and how they number the jets.
_JET_COLUMNS = {
    7: None,
    8: _JetColumn(position=7, first_jet=1),
    13: _JetColumn(position=12, first_jet=0),
    14: _JetColumn(position=12, first_jet=0),
}


class _IndexedShard(NamedTuple):
    """A shard, with an entry of `_index_entry` for each event that is taken from it."""

    shard: Shard
    entries: np.ndarray


class StoredEvents(Events):
    """The events of one split, from one or more data sets.

    Args:
        data_sets: The split's shards, for each data set.
        limit: How many events to take from the start of each data set. None takes all.
        schema: What the events must look like.
        cache_dir: Where the shards' indexes are kept.
        pad_to: `fetch` pads to at least this many elements.

    Attributes:
        skipped: How many events were left out and how many values were changed, under the reason.
    """

    def __init__(
        self, data_sets: Sequence[Sequence[Shard]], limit: int | None, schema: Schema, cache_dir: Path, pad_to: int = 1
    ) -> None:
        skipped: collections.Counter[str] = collections.Counter()
        indexed: list[_IndexedShard] = []
        for shards in data_sets:
            indexed += _index_first_events(shards, limit, schema, cache_dir, skipped)
        indexes = [index for _, index in indexed]
        entries = np.concatenate([np.zeros(0, _index_entry(schema)), *indexes])
        skipped["NaN or infinite values read as 0"] = int(entries["not_finite"].sum())
        skipped[f"input values clipped to {LARGEST_INPUT:,.0f}"] = int(entries["clipped"].sum())

        super().__init__(entries["length"], pad_to)
        self.fingerprint = digest(entries["checksum"])
        self._shards = [shard for shard, _ in indexed]
        self._shard_numbers = np.repeat(np.arange(len(indexes)), [len(index) for index in indexes])
        self._entries = entries
        self._readers = array_records.Readers([shard.path for shard in self._shards])
        self.skipped = +skipped  # without the zeros

    def identities(self) -> np.ndarray:
        """Return a hash of each event's elements, from the index."""
        return self._entries["identity"].copy()

    def class_counts(self, num_classes: int) -> np.ndarray:
        """Return how many elements of each event have a true particle of each class, from the index."""
        return self._entries["classes"]

    def read(self, indices: np.ndarray) -> list[Arrays]:
        """Return the events at `indices`, without padding."""
        shard_numbers = self._shard_numbers[indices]
        records = self._readers.read(shard_numbers, self._entries["record"][indices])
        events = []
        for shard_number, record in zip(shard_numbers, records, strict=True):
            event = parse_event(record, self._shards[shard_number])
            events.append(
                {
                    "X": clean_elements(event["X"]),
                    "truth": _clean_particles(event["truth"]),
                    "baseline": _clean_particles(event["baseline"]),
                }
            )
        return events


def _clean_particles(stored: np.ndarray) -> np.ndarray:
    """Convert any published version's rows to the columns of `Particle`, with zeros where there is no particle."""
    stored = finite_or_zero(stored)
    jet_column = _JET_COLUMNS[stored.shape[1]]
    if jet_column is None:
        jets = np.zeros(len(stored), np.float32)
    else:
        jets = stored[:, jet_column.position] + 1 - jet_column.first_jet
    return np.column_stack([stored[:, PARTICLE_WITHOUT_JET], jets]) * exists(stored)[:, None]


def _index_entry(schema: Schema) -> np.dtype:
    """A shard's index has one of these for each event that is not empty."""
    numbers = [(name, "i8") for name in ("record", "length", "not_finite", "clipped", "checksum")]
    return np.dtype([*numbers, ("identity", "u8"), ("classes", "i4", (len(schema.classes),))])


def _index_first_events(
    shards: Sequence[Shard], limit: int | None, schema: Schema, cache_dir: Path, skipped: collections.Counter[str]
) -> list[_IndexedShard]:
    """Return the shards that hold the first `limit` events, and count the rest in `skipped`, without reading them."""
    past_the_limit = f"events after the first {limit} (data.train_events, data.eval_events)"
    indexed = []
    remaining = limit
    for shard in shards:
        if remaining == 0:
            skipped[past_the_limit] += array_records.count(shard.path)
            continue
        key = digest(stamp([shard.path]), schema_key(schema), shard.element_width, shard.particle_width)
        cached = cached_arrays(cache_dir, f"event-index-3-{key}", functools.partial(_build_index, shard, schema))
        index = cached["entries"][:remaining]
        indexed.append(_IndexedShard(shard, index))
        skipped["events without elements"] += len(cached["empty_records"])
        skipped[past_the_limit] += len(cached["entries"]) - len(index)
        if remaining is not None:
            remaining -= len(index)
    return indexed


def _build_index(shard: Shard, schema: Schema) -> Arrays:
    _check_widths(shard, schema)
    entries = []
    empty_records = []
    for number, record in array_records.scan(shard.path):
        event = _parse_and_check(record, shard, schema, f"{shard.origin}: event {number}")
        elements = event["X"]
        if not len(elements):
            empty_records.append(number)
            continue
        not_finite = sum(count_not_finite(rows) for rows in event.values())
        clipped = np.sum(np.abs(finite_or_zero(elements)) > LARGEST_INPUT)
        checksum = zlib.crc32(elements.tobytes() + event["truth"].tobytes())
        identity = identity_of(clean_elements(elements))
        classes = count_by_class(event["truth"], len(schema.classes))
        entries.append((number, len(elements), not_finite, clipped, checksum, identity, classes))
    return {"entries": np.array(entries, _index_entry(schema)), "empty_records": np.array(empty_records, np.int64)}


def _check_widths(shard: Shard, schema: Schema) -> None:
    if shard.element_width != schema.features:
        raise UsageError(
            f"{shard.origin}: X is {shard.element_width} wide, and the {schema.name} schema expects "
            f"{schema.features}; see model.schema"
        )
    if shard.particle_width not in _JET_COLUMNS:
        raise UsageError(
            f"{shard.origin}: the targets are {shard.particle_width} wide; expected one of {list(_JET_COLUMNS)}"
        )


def _parse_and_check(record: bytes, shard: Shard, schema: Schema, where: str) -> Arrays:
    try:
        event = parse_event(record, shard)
    except (DecodeError, KeyError, ValueError) as error:
        widths = (shard.element_width, shard.particle_width)
        raise UsageError(f"{where} does not hold elements and targets {widths} wide: {error}") from error
    check_elements(event["X"], schema, where)
    check_particles(event["truth"], schema, where)
    check_particles(event["baseline"], schema, where)
    return event
