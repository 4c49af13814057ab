"""Random access to examples, which every reader provides."""

from __future__ import annotations

import abc
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_examples.data.order import mix

# Arrays by name, each with one row for each example.
Arrays = dict[str, np.ndarray]
# The shape of one example. An axis whose length differs between batches is None.
Shape = tuple[int | None, ...]
# The keys that the engine adds to every batch. `tasks/base.py` describes them.
ENGINE_KEYS = ("index", "place", "seed", "weight")

_DIGEST_CHARACTERS = 16
_HASHED_BLOCK_BYTES = 16 << 20
_IDENTIFIED_AT_ONCE = 256
# So many examples are read twice, to see whether they are drawn at random.
_PROBED_EXAMPLES = 32
# A source that can only be identified by fetching all of it is left unidentified above these sizes.
_MAX_FETCHED_EXAMPLES = 1_000_000
_MAX_FETCHED_BYTES = 1 << 30
# Rows of up to this many numbers are hashed a column at a time, and wider ones a row at a time.
_MAX_NARROW_ROW = 128
_NARROW_ROWS_AT_ONCE = 16_384


class Source(abc.ABC):
    """Numbered examples, any of which can be read at any time. A subclass sets `fingerprint` and writes two methods.

    Attributes:
        fingerprint: Says what the examples are, wherever they are stored. Ranks and resumed runs compare it.
        ragged: The keys whose second axis differs from one fetch to the next, because each fetch is padded to its
            longest example.
        lengths: Each example's length, [examples], for batching by length. None if examples have no length.
        groups: Each example's group, [examples]. A hold-out keeps every group whole. None if there are no groups.

    Example:
        >>> class Squares(Source):
        ...     fingerprint = "squares-100"
        ...
        ...     def __len__(self):
        ...         return 100
        ...
        ...     def fetch(self, indices):
        ...         return {"x": indices, "y": indices**2}
    """

    fingerprint: str
    ragged: frozenset[str] = frozenset()
    lengths: np.ndarray | None = None
    groups: np.ndarray | None = None

    @abc.abstractmethod
    def __len__(self) -> int:
        """Return the number of examples."""

    @abc.abstractmethod
    def fetch(self, indices: np.ndarray) -> Arrays:
        """Read examples. This runs on one thread, so return paths or bytes, and leave decoding to the task.

        Args:
            indices: The examples' numbers, [n].

        Returns:
            Arrays with one row for each index.
        """

    def identities(self) -> np.ndarray:
        """Return a hash of each example's content, [examples] uint64, so that none is both trained on and scored.

        The same example must get the same hash in any file, at any position and under any name, so this default suits
        only a source whose `fetch` gives the content itself. A source of files overrides it, and caches the result.
        """
        starts = range(0, len(self), _IDENTIFIED_AT_ONCE)
        blocks = [np.arange(start, min(start + _IDENTIFIED_AT_ONCE, len(self))) for start in starts]
        hashes = [_row_identities(self.fetch(indices), self.ragged) for indices in blocks]
        return np.concatenate([np.zeros(0, np.uint64), *hashes])

    def has_identities(self) -> bool:
        """Return whether `identities` can be relied on, at a fair cost.

        A source's own method can. The default cannot if `fetch` gives objects, or other values each time, or if it
        would have to read more than a million examples or a gigabyte.
        """
        if type(self).identities is not Source.identities:
            return True
        if not 0 < len(self) <= _MAX_FETCHED_EXAMPLES:
            return False
        indices = np.arange(min(len(self), _PROBED_EXAMPLES))
        rows = self.fetch(indices)
        if any(column.dtype == object and not isinstance(column.flat[0], bytes | str) for column in rows.values()):
            return False
        example_bytes = sum(column.nbytes for column in rows.values()) / len(indices)
        if example_bytes * len(self) > _MAX_FETCHED_BYTES:
            return False
        return np.array_equal(_row_identities(rows, self.ragged), _row_identities(self.fetch(indices), self.ragged))

    def example_count(self) -> int:
        """Return how many examples `identities` and `select` count. It exceeds `len` if a row shows several."""
        return len(self)

    def select(self, indices: np.ndarray) -> Source:
        """Return the examples at `indices` as a source of their own."""
        return Subset(self, indices)


class Columns(Source):
    """Examples that are the rows of arrays, in memory or mapped from disk.

    Args:
        columns: Equally long arrays by name.
        fingerprint: By default, a hash of the names and the arrays.
    """

    def __init__(self, columns: Mapping[str, np.ndarray], fingerprint: str | None = None) -> None:
        self.columns = dict(columns)
        self.fingerprint = fingerprint or digest(*self.columns.keys(), *self.columns.values())

    def __len__(self) -> int:
        first_column = next(iter(self.columns.values()))
        return len(first_column)

    def fetch(self, indices: np.ndarray) -> Arrays:
        """Return the rows `indices` of every column."""
        return {key: column[indices] for key, column in self.columns.items()}

    def identities(self) -> np.ndarray:
        """Return a hash of each row."""
        hashes = []
        for start in range(0, len(self), _NARROW_ROWS_AT_ONCE):
            rows = {key: column[start : start + _NARROW_ROWS_AT_ONCE] for key, column in self.columns.items()}
            hashes.append(_row_identities(rows, self.ragged))
        return np.concatenate([np.zeros(0, np.uint64), *hashes])


class Subset(Source):
    """Some of another source's examples, numbered anew.

    Attributes:
        whole: The other source.
        indices: For each example here, its number in `whole`.
    """

    def __init__(self, whole: Source, indices: np.ndarray) -> None:
        self.whole = whole
        self.indices = indices
        self.fingerprint = digest(whole.fingerprint, indices)
        self.ragged = whole.ragged
        self.lengths = None if whole.lengths is None else whole.lengths[indices]
        self.groups = None if whole.groups is None else whole.groups[indices]

    def __len__(self) -> int:
        return len(self.indices)

    def fetch(self, indices: np.ndarray) -> Arrays:
        """Read the examples from `whole`."""
        return self.whole.fetch(self.indices[indices])

    def identities(self) -> np.ndarray:
        """Return the examples' identities in `whole`."""
        return self.whole.identities()[self.indices]

    def has_identities(self) -> bool:
        """Return whether `whole` has them."""
        return self.whole.has_identities()


class Batches(abc.ABC):
    """The batches that a caller's data comes in.

    Attributes:
        count: The batches in one pass, or None if there is no end.
        size: The examples in the largest batch.
        shapes: The shape of one example, for each key.
    """

    def __init__(self, count: int | None, size: int, shapes: Mapping[str, Shape]) -> None:
        self.count = count
        self.size = size
        self.shapes = shapes

    @abc.abstractmethod
    def read_once(self) -> Iterator[Arrays]:
        """Yield one pass."""

    @abc.abstractmethod
    def read_epochs(self, first_step: int, seed: int) -> Iterator[Arrays]:
        """Yield one pass after another, for training that has already taken `first_step` batches."""


@dataclass(frozen=True)
class Stream:
    """A caller's data that can only be read from the start.

    Attributes:
        dataset: A `tf.data.Dataset` of its single examples. It is None for batches that come from Python code.
        length: The number of examples, or None if it has no end.
        fingerprint: As for a `Source`.
        batches: The data's own batches, if it has any. Each is then the global batch of a step.
    """

    dataset: Any
    length: int | None
    fingerprint: str
    batches: Batches | None = None

    def __len__(self) -> int:
        return self.length or 0

    def __bool__(self) -> bool:
        return self.length != 0


@dataclass(frozen=True)
class Splits:
    """The examples that a reader found. Data that has no splits is all `train`."""

    train: Source | Stream | None
    eval: Source | Stream | None


def digest(*parts: object) -> str:
    """Return a short hash of arrays, bytes and printable values.

    Stored runs hold such hashes of their data and compare them when they resume, so the result must never change.
    """
    state = hashlib.sha256()
    for part in parts:
        for block in _bytes_of(part):
            state.update(block)
        state.update(b"\0")
    return state.hexdigest()[:_DIGEST_CHARACTERS]


def identity_of(*parts: object) -> int:
    """Return the 64-bit hash of one example's content, for `Source.identities`."""
    return int(digest(*parts), 16)


def _row_identities(rows: Arrays, ragged: frozenset[str]) -> np.ndarray:
    """Runs store these hashes, so they must never change."""
    keys = sorted(rows)
    are_numbers = all(rows[key].dtype.kind in "biuf" for key in keys)
    if are_numbers and not ragged and sum(rows[key][:1].size for key in keys) <= _MAX_NARROW_ROW:
        return _narrow_row_identities([rows[key] for key in keys])
    columns = [[_without_padding(row) for row in rows[key]] if key in ragged else rows[key] for key in keys]
    return np.array([identity_of(*values) for values in zip(*columns, strict=True)], np.uint64)


def _narrow_row_identities(arrays: list[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(len(arrays[0]), np.uint64)
    for array in arrays:
        # Equal numbers hash alike in any type. Adding 0 turns -0.0 into 0.0.
        values = np.array(array.reshape(len(array), array[:1].size).T, np.float64, order="C") + 0.0
        values[np.isnan(values)] = np.nan
        for column in values.view(np.uint64):
            hashes = mix(hashes ^ column)
    return hashes


def _without_padding(sequence: np.ndarray) -> np.ndarray:
    filled = np.flatnonzero(sequence.reshape(len(sequence), sequence[:1].size).any(axis=1))
    return sequence[: filled[-1] + 1] if len(filled) else sequence[:0]


def _bytes_of(value: object) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield repr((value.dtype.str, value.shape)).encode()
        # In blocks, because an array that is mapped from disk may be larger than memory.
        rows = np.atleast_1d(value)
        row_bytes = max(1, rows[:1].nbytes)
        block_rows = max(1, _HASHED_BLOCK_BYTES // row_bytes)
        for start in range(0, len(rows), block_rows):
            yield rows[start : start + block_rows].tobytes()
    else:
        yield repr(np.asarray(value, object).tolist()).encode()
