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
from tf_examples.models.physics.schemas import SCHEMAS, Schema
from tf_examples.tasks.particle_flow.events.cms import CMS_V3, relabelled
from tf_examples.tasks.particle_flow.events.columns import JET_KEYS, PARTICLE_WITHOUT_JET, ParticleV3, exists
from tf_examples.tasks.particle_flow.events.records import Shard, parse_event
from tf_examples.tasks.particle_flow.events.source import (
    LARGEST_INPUT,
    Events,
    Sample,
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
# Delphes's elements and the hits of version 3 are equally wide, so only the version tells them apart.
_ONLY_VERSION = {"delphes": 1, "clic_hits_v3": 3, "cld_hits": 3}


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
        has_baseline: Whether any event has a rule-based particle. The hit sets of version 3 have none.
        keeps_events: Set this to have each event read from its file only once.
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
        self._schema = schema
        self.keeps_events = False
        self._kept: dict[int, Arrays] = {}

        names = dict.fromkeys(shard.data_set for shard in self._shards)
        self.sample = Sample(tuple(names), min((shard.version for shard in self._shards), default=1))
        self.most_jets = int(entries["jets"].max(initial=1))
        self.has_baseline = bool(entries["has_baseline"].any())
        self._has_generator_truth = bool(entries["has_generator_truth"].all())

    def identities(self) -> np.ndarray:
        """Return a hash of each event's elements, from the index."""
        return self._entries["identity"].copy()

    def class_counts(self, num_classes: int) -> np.ndarray:
        """Return how many elements of each event have a true particle of each class, from the index."""
        return self._entries["classes"]

    def data_set_numbers(self) -> np.ndarray:
        """Return the place of each event's data set in `sample.names`, [events]."""
        return np.array([self.sample.names.index(shard.data_set) for shard in self._shards])[self._shard_numbers]

    def read(self, indices: np.ndarray) -> list[Arrays]:
        """Return the events at `indices`, without padding."""
        if not self.keeps_events:
            return self._read_from_files(indices)
        missing = [index for index in indices if index not in self._kept]
        if missing:
            self._kept.update(zip(missing, self._read_from_files(np.array(missing)), strict=True))
        return [dict(self._kept[index]) for index in indices]

    def _read_from_files(self, indices: np.ndarray) -> list[Arrays]:
        shard_numbers = self._shard_numbers[indices]
        records = self._readers.read(shard_numbers, self._entries["record"][indices])
        events = []
        for shard_number, record in zip(shard_numbers, records, strict=True):
            events.append(self._cleaned(parse_event(record, self._shards[shard_number])))
        return events

    def _cleaned(self, stored: Arrays) -> Arrays:
        """All events get the same keys, so what only some of the data sets have is left out."""
        event = {
            "X": clean_elements(stored["X"], self._schema),
            "truth": _clean_particles(_targets(stored, self._schema)),
            "baseline": _clean_particles(stored["baseline"]),
        }
        if self.sample.version == 3:
            event["pileup"] = finite_or_zero(stored["truth"][:, ParticleV3.ispu]) * exists(event["truth"])
        if self._has_generator_truth:
            event |= {key: finite_or_zero(stored[key]) for key in (*JET_KEYS, "genmet")}
        return event


def _targets(stored: Arrays, schema: Schema) -> np.ndarray:
    return relabelled(stored["truth"], stored["X"]) if schema == CMS_V3 else stored["truth"]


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
    numbers = [(name, "i8") for name in ("record", "length", "not_finite", "clipped", "checksum", "jets")]
    flags = [("has_baseline", "?"), ("has_generator_truth", "?")]
    return np.dtype([*numbers, *flags, ("identity", "u8"), ("classes", "i4", (len(schema.classes),))])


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
        cached = cached_arrays(cache_dir, f"event-index-4-{key}", functools.partial(_build_index, shard, schema))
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
        identity = identity_of(clean_elements(elements, schema))
        classes = count_by_class(_targets(event, schema), len(schema.classes))
        jets = max(len(event.get(key, ())) for key in JET_KEYS)
        flags = (exists(event["baseline"]).any(), "genjets" in event)
        entries.append((number, len(elements), not_finite, clipped, checksum, jets, *flags, identity, classes))
    return {"entries": np.array(entries, _index_entry(schema)), "empty_records": np.array(empty_records, np.int64)}


def _fits(shard: Shard, schema: Schema) -> bool:
    return shard.element_width == schema.features and _ONLY_VERSION.get(schema.name, shard.version) == shard.version


def _check_widths(shard: Shard, schema: Schema) -> None:
    fitting = [name for name, other in SCHEMAS.items() if _fits(shard, other)]
    advice = f"set model.schema to {' or '.join(fitting)}" if fitting else "no model.schema fits it"
    if shard.element_width != schema.features:
        raise UsageError(
            f"{shard.origin}: X is {shard.element_width} wide, and the {schema.name} schema expects "
            f"{schema.features}; {advice}"
        )
    if not _fits(shard, schema):
        raise UsageError(
            f"{shard.origin} has the layout of version {shard.version}, whose columns are not those of the "
            f"{schema.name} schema, although they are as many; {advice}"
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
