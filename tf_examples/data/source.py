"""Random access to examples, which every reader provides."""

from __future__ import annotations

import abc
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

# Arrays by name, each with one row for each example.
Arrays = dict[str, np.ndarray]

_DIGEST_CHARACTERS = 16
_HASHED_BLOCK_BYTES = 16 << 20
_IDENTIFIED_AT_ONCE = 256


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
        hashes: list[int] = []
        for start in range(0, len(self), _IDENTIFIED_AT_ONCE):
            rows = self.fetch(np.arange(start, min(start + _IDENTIFIED_AT_ONCE, len(self))))
            columns = [rows[key] for key in sorted(rows)]
            hashes += [identity_of(*values) for values in zip(*columns, strict=True)]
        return np.array(hashes, np.uint64)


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


@dataclass(frozen=True)
class Stream:
    """A caller's `tf.data.Dataset` of single examples, which can only be read from the start.

    Attributes:
        dataset: The data set.
        length: The number of examples, or None if it has no end.
        fingerprint: As for a `Source`.
    """

    dataset: Any
    length: int | None
    fingerprint: str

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
