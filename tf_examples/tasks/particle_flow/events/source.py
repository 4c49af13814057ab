"""Random access to checked events, padded to a few lengths."""

from __future__ import annotations

import abc
import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from tf_examples.console import warn
from tf_examples.data import array_records
from tf_examples.data.cache import cached_arrays, stamp
from tf_examples.data.order import padded_length
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.errors import UsageError
from tf_examples.tasks.particle_flow.events.catalog import Shard
from tf_examples.tasks.particle_flow.events.columns import Y
from tf_examples.tasks.particle_flow.events.records import parse_event

MAX_ELEMENTS = 50_000
_LARGEST_INPUT = 1e6
# Target width -> the column of `jet_idx` and what it counts from.
_JET_COLUMNS = {7: None, 8: (7, 1), 13: (12, 0), 14: (12, 0)}


@dataclass(frozen=True)
class Expected:
    schema: str
    features: int
    element_types: int
    classes: int


class Events(Source):
    """`X`, and `truth` and `baseline` in the columns of `Y`."""

    ragged = frozenset({"X", "truth", "baseline"})
    lengths: np.ndarray
    # Pad every batch at least this far.
    least_length = 1

    def __len__(self) -> int:
        return len(self.lengths)

    @abc.abstractmethod
    def read(self, indices: np.ndarray) -> list[Arrays]:
        """Without padding."""

    def fetch(self, indices: np.ndarray) -> Arrays:
        events, length = self.read(indices), max(self.least_length, int(padded_length(self.lengths[indices].max())))
        batch = {key: np.zeros((len(events), length, rows.shape[1]), np.float32) for key, rows in events[0].items()}
        for row, event in enumerate(events):
            for key, rows in event.items():
                batch[key][row, : len(rows)] = rows
        return batch


class StoredEvents(Events):
    def __init__(
        self, groups: Sequence[Sequence[Shard]], limit: int | None, expected: Expected, cache_dir: Path
    ) -> None:
        """The first `limit` events of each group."""
        self.shards: list[Shard] = []
        tables = [np.zeros((0, 5), np.int64)]
        for group in groups:
            left = limit
            for shard in group:
                if left != 0:
                    name = f"event-index-1-{digest(stamp([shard.path]), str(expected), shard.widths)}"
                    index = cached_arrays(cache_dir, name, functools.partial(_index, shard, expected))["rows"][:left]
                    tables.append(np.c_[np.full(len(index), len(self.shards)), index])
                    self.shards.append(shard)
                    left = left and left - len(index)
        self.files, self.numbers, self.lengths, not_finite, checksums = np.concatenate(tables).T
        self.fingerprint, self.not_finite = digest(checksums), int(not_finite.sum())
        if self.not_finite:
            first = self.shards[self.files[not_finite > 0][0]].origin
            warn(
                f"{self.not_finite:,} input values in {np.sum(not_finite > 0):,} events are NaN or infinite, "
                f"and are read as 0; the first is in {first}"
            )
        self._readers = array_records.Readers([shard.path for shard in self.shards])

    def read(self, indices: np.ndarray) -> list[Arrays]:
        files = self.files[indices]
        records = self._readers.read(files, self.numbers[indices])
        return [_cleaned(_shaped(record, self.shards[file])) for file, record in zip(files, records, strict=True)]


def _shaped(record: bytes, shard: Shard) -> Arrays:
    flat = parse_event(record)
    elements = flat["X"].reshape(-1, shard.widths[0])
    truth = flat["ytarget" if "ytarget" in flat else "ygen"]
    shape = (len(elements), shard.widths[1])
    return {"X": elements, "truth": truth.reshape(shape), "baseline": flat["ycand"].reshape(shape)}


def _cleaned(event: Arrays) -> Arrays:
    finite = {key: np.where(np.isfinite(rows), rows, 0) for key, rows in event.items()}
    cleaned = {"X": finite.pop("X").clip(-_LARGEST_INPUT, _LARGEST_INPUT)}
    for key, rows in finite.items():
        jet = _JET_COLUMNS[rows.shape[1]]
        numbers = rows[:, jet[0]] + 1 - jet[1] if jet else np.zeros(len(rows), np.float32)
        cleaned[key] = np.c_[rows[:, : Y.jet_idx], numbers] * (rows[:, :1] > 0)
    return cleaned


def _index(shard: Shard, expected: Expected) -> Arrays:
    """For each event: its number, its length, its count of values that are not finite, and a checksum."""
    if shard.widths[0] != expected.features:
        raise UsageError(
            f"{shard.origin}: X is {shard.widths[0]} wide, and the {expected.schema} schema expects "
            f"{expected.features}; see model.schema"
        )
    if shard.widths[1] not in _JET_COLUMNS:
        raise UsageError(f"{shard.origin}: the targets are {shard.widths[1]} wide; expected one of {[*_JET_COLUMNS]}")
    rows = []
    for number, record in array_records.scan(shard.path):
        where = f"{shard.origin}: event {number}"
        try:
            event = _shaped(record, shard)
        except (DecodeError, KeyError, ValueError) as error:
            raise UsageError(f"{where} does not hold elements and targets {shard.widths} wide: {error}") from error
        if len(event["X"]) > MAX_ELEMENTS:
            raise UsageError(f"{where} has {len(event['X']):,} elements, more than the limit of {MAX_ELEMENTS:,}")
        for key, values in event.items():
            kind, count = ("element type", expected.element_types) if key == "X" else ("class", expected.classes)
            if len(wrong := values[(values[:, 0] < 0) | (values[:, 0] >= count), 0]):
                raise UsageError(
                    f"{where} has the {kind} {wrong[0]:g}; the {expected.schema} schema expects 0 to {count - 1}"
                )
        if len(event["X"]):
            not_finite = sum(int(np.sum(~np.isfinite(values))) for values in event.values())
            rows.append(
                (number, len(event["X"]), not_finite, zlib.crc32(event["X"].tobytes() + event["truth"].tobytes()))
            )
    return {"rows": np.array(rows, np.int64).reshape(-1, 4)}


class SyntheticEvents(Events):
    """Random numbers in the right columns, with targets that follow from them. There is no physics in it."""

    def __init__(self, count: int, mean_length: int, expected: Expected, seed: int) -> None:
        spread = np.random.RandomState(seed).normal(mean_length, mean_length * 2 / 7, count)
        self.lengths, self.expected, self.seed = np.maximum(2, spread).astype(np.int64), expected, seed
        self.fingerprint = digest("synthetic", self.lengths, str(expected), seed)

    def read(self, indices: np.ndarray) -> list[Arrays]:
        return [self._event(int(index)) for index in indices]

    def _event(self, index: int) -> Arrays:
        random, length = np.random.default_rng([self.seed, index]), self.lengths[index]
        x = random.normal(size=(length, self.expected.features)).astype(np.float32)
        pt, phi = random.exponential(3, length), random.uniform(-np.pi, np.pi, length)
        x[:, :6] = np.c_[1 + (x[:, 0] > 0), pt, x[:, 2], np.sin(phi), np.cos(phi), pt * np.cosh(x[:, 2])]
        classes = np.where(x[:, 6] > 1, 0, x[:, 0])
        truth = (np.c_[classes, np.sign(x[:, 7]), x[:, 1:6], 1 + (phi > 0)] * (classes > 0)[:, None]).astype(np.float32)
        baseline = truth.copy()
        baseline[:, [Y.pt, Y.energy]] *= random.lognormal(0, 0.1, (length, 1))
        return {"X": x, "truth": truth, "baseline": baseline}
