"""Random access to the events in ArrayRecord files, through an index that is built once and checks every event."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from tf_examples.console import warn
from tf_examples.data import array_records
from tf_examples.data.cache import cached_arrays, stamp
from tf_examples.data.source import Arrays, digest
from tf_examples.errors import UsageError
from tf_examples.models.physics.schemas import Schema
from tf_examples.tasks.particle_flow.events.columns import PARTICLE_WITHOUT_JET, exists
from tf_examples.tasks.particle_flow.events.records import Shard, parse_event
from tf_examples.tasks.particle_flow.events.source import (
    Events,
    check_elements,
    check_particles,
    clean_elements,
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

# A shard's index has one of these for each event that is not empty.
_INDEX_ENTRY = np.dtype([("record", "i8"), ("length", "i8"), ("not_finite", "i8"), ("checksum", "i8")])


class StoredEvents(Events):
    """The events of one split, from one or more data sets.

    Args:
        data_sets: The split's shards, for each data set.
        limit: How many events to take from the start of each data set. None takes all.
        schema: What the events must look like.
        cache_dir: Where the shards' indexes are kept.
        pad_to: `fetch` pads to at least this many elements.
    """

    def __init__(
        self, data_sets: Sequence[Sequence[Shard]], limit: int | None, schema: Schema, cache_dir: Path, pad_to: int = 1
    ) -> None:
        indexed: list[tuple[Shard, np.ndarray]] = []
        for shards in data_sets:
            indexed += _index_first_events(shards, limit, schema, cache_dir)
        indexes = [index for _, index in indexed]
        entries = np.concatenate([np.zeros(0, _INDEX_ENTRY), *indexes])

        super().__init__(entries["length"], pad_to)
        self.fingerprint = digest(entries["checksum"])
        self._shards = [shard for shard, _ in indexed]
        self._shard_numbers = np.repeat(np.arange(len(indexes)), [len(index) for index in indexes])
        self._record_numbers = entries["record"]
        self._readers = array_records.Readers([shard.path for shard in self._shards])
        self._warn_of_values_not_finite(entries["not_finite"])

    def _warn_of_values_not_finite(self, counts: np.ndarray) -> None:
        affected = np.flatnonzero(counts)
        if len(affected):
            first_shard = self._shards[self._shard_numbers[affected[0]]]
            warn(
                f"{counts.sum():,} input values in {len(affected):,} events are NaN or infinite, "
                f"and are read as 0; the first is in {first_shard.origin}"
            )

    def read(self, indices: np.ndarray) -> list[Arrays]:
        """Return the events at `indices`, without padding."""
        shard_numbers = self._shard_numbers[indices]
        records = self._readers.read(shard_numbers, self._record_numbers[indices])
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


def _index_first_events(
    shards: Sequence[Shard], limit: int | None, schema: Schema, cache_dir: Path
) -> list[tuple[Shard, np.ndarray]]:
    """Return the shards that hold the first `limit` events, each with its index entries. Later shards are not read."""
    indexed = []
    remaining = limit
    for shard in shards:
        if remaining == 0:
            break
        key = digest(stamp([shard.path]), schema_key(schema), shard.element_width, shard.particle_width)
        cached = cached_arrays(cache_dir, f"event-index-2-{key}", functools.partial(_build_index, shard, schema))
        index = cached["entries"][:remaining]
        indexed.append((shard, index))
        if remaining is not None:
            remaining -= len(index)
    return indexed


def _build_index(shard: Shard, schema: Schema) -> Arrays:
    _check_widths(shard, schema)
    entries = []
    for number, record in array_records.scan(shard.path):
        event = _parse_and_check(record, shard, schema, f"{shard.origin}: event {number}")
        length = len(event["X"])
        if length:
            not_finite = sum(count_not_finite(rows) for rows in event.values())
            checksum = zlib.crc32(event["X"].tobytes() + event["truth"].tobytes())
            entries.append((number, length, not_finite, checksum))
    return {"entries": np.array(entries, _INDEX_ENTRY)}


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
