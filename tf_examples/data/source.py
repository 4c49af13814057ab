"""Random access to examples, which every reader provides."""

from __future__ import annotations

import abc
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


class Source(abc.ABC):
    """Numbered examples."""

    # What the examples are, wherever they are stored. Ranks and resumed runs compare it.
    fingerprint: str
    # Keys whose second axis differs from one fetch to the next, because each is padded to its longest example.
    ragged: frozenset[str] = frozenset()
    # Per example, where there is one: its length, for batching by length; its group, which a hold-out keeps whole.
    lengths: np.ndarray | None = None
    groups: np.ndarray | None = None

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def fetch(self, indices: np.ndarray) -> Arrays:
        """One row per index. This runs on one thread: return paths or bytes, and leave decoding to the task."""


class Columns(Source):
    """Arrays in memory, or mapped from disk."""

    def __init__(self, columns: Mapping[str, np.ndarray], fingerprint: str | None = None) -> None:
        self.columns = dict(columns)
        self.fingerprint = fingerprint or digest(*self.columns, *self.columns.values())

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def fetch(self, indices: np.ndarray) -> Arrays:
        return {key: column[indices] for key, column in self.columns.items()}


class Subset(Source):
    def __init__(self, whole: Source, indices: np.ndarray) -> None:
        self.whole, self.indices = whole, indices
        self.fingerprint = digest(whole.fingerprint, indices)
        self.ragged = whole.ragged
        self.lengths = None if whole.lengths is None else whole.lengths[indices]
        self.groups = None if whole.groups is None else whole.groups[indices]

    def __len__(self) -> int:
        return len(self.indices)

    def fetch(self, indices: np.ndarray) -> Arrays:
        return self.whole.fetch(self.indices[indices])


@dataclass(frozen=True)
class Stream:
    """A caller's `tf.data.Dataset` of single examples, which can only be read from the start."""

    dataset: Any
    # None when it has no end.
    length: int | None
    fingerprint: str

    def __len__(self) -> int:
        return self.length or 0

    def __bool__(self) -> bool:
        return self.length != 0


@dataclass(frozen=True)
class Splits:
    """What a reader found. Data that has no splits is all `train`."""

    train: Source | Stream | None
    eval: Source | Stream | None


def digest(*parts: object) -> str:
    """A short hash of arrays, bytes and printable values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            state.update(repr((part.dtype.str, part.shape)).encode())
            rows = np.atleast_1d(part)
            block = max(1, (16 << 20) // max(1, rows[:1].nbytes))
            for start in range(0, len(rows), block):
                state.update(rows[start : start + block].tobytes())
        else:
            state.update(part if isinstance(part, bytes) else repr(np.asarray(part, object).tolist()).encode())
        state.update(b"\0")
    return state.hexdigest()[:16]
