"""Recognises the same example in two places, by a hash of its content."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tf_examples.data.source import Columns, Source, Stream

# Data repeats naturally if it has fewer distinct examples than this, and has each of them twice on average.
_FEW_EXAMPLES = 10
# A table does if its rows occur this often on average, and are this share of all that its columns' values allow.
_TABLE_COPIES = 3
_TABLE_FILL = 0.01
# Other data does if its examples occur this often on average.
_MANY_COPIES = 10
_MAX_TABLE_COLUMNS = 256
_SAMPLED_ROWS = 10_000
# Data that has this share of a run's naturally repeating examples, copy for copy, is taken to be that run's data.
_SAME_DATA_SHARE = 0.9


@dataclass(frozen=True)
class Identities:
    """What identifies some examples.

    Attributes:
        hashes: The hash of each example's content, [examples] uint64.
        repeat_naturally: Whether so few different examples are possible that new data would be the same ones again,
            as in a table of three yes-or-no columns. Equal examples are then separate observations, and not copies.
    """

    hashes: np.ndarray
    repeat_naturally: bool = False

    def __len__(self) -> int:
        return len(self.hashes)

    def take(self, chosen: np.ndarray) -> Identities:
        """Return those of the examples that an array of indices, or a mask, chooses."""
        return Identities(self.hashes[chosen], self.repeat_naturally)

    def are_in(self, other: Identities) -> np.ndarray:
        """Return whether `other` has an equal of each example, [examples] bool."""
        return _counts_in(self.hashes, other.hashes) > 0

    def were_trained_on(self, trained: Identities) -> np.ndarray:
        """Return whether each example is one of `trained`, [examples] bool.

        Where examples repeat naturally, an equal one need not be the same one. Data that holds the trained examples
        then loses as many of each as were trained on, and any other data is new.
        """
        trained_copies = _counts_in(self.hashes, trained.hashes)
        if not trained.repeat_naturally:
            return trained_copies > 0
        is_trained = _earlier_equals(self.hashes) < trained_copies
        holds_the_trained = is_trained.sum() >= _SAME_DATA_SHARE * len(trained)
        return is_trained if holds_the_trained else np.zeros(len(self), bool)


def identify(split: Source | Stream | None) -> Identities | None:
    """Return the identities of a split's examples, or None if they cannot be told; see `Source.has_identities`."""
    if not (isinstance(split, Source) and split.has_identities()):
        return None
    hashes = np.asarray(split.identities(), np.uint64)
    return Identities(hashes, _repeats_naturally(split, hashes))


def _counts_in(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How often each of `hashes` occurs in `others`."""
    others = np.sort(others)
    # Searching in sorted order is several times faster on millions of examples, since it keeps to the CPU's cache.
    order = np.argsort(hashes)
    in_order = hashes[order]
    counts = np.empty(len(hashes), np.int64)
    counts[order] = np.searchsorted(others, in_order, "right") - np.searchsorted(others, in_order, "left")
    return counts


def _earlier_equals(hashes: np.ndarray) -> np.ndarray:
    """For each of `hashes`, how many equal ones come before it."""
    order = np.argsort(hashes, kind="stable")
    in_order = hashes[order]
    counts = np.empty(len(hashes), np.int64)
    counts[order] = np.arange(len(hashes)) - np.searchsorted(in_order, in_order, "left")
    return counts


def _repeats_naturally(source: Source, hashes: np.ndarray) -> bool:
    distinct_count = len(np.unique(hashes))
    copies = len(hashes) / max(1, distinct_count)
    if copies < 2:
        return False
    if distinct_count < _FEW_EXAMPLES:
        return True
    columns = _table_inputs(source, hashes) if isinstance(source, Columns) else []
    if not columns:
        return copies >= _MANY_COPIES
    return copies >= _TABLE_COPIES and distinct_count * _chance_of_equal_rows(columns) >= _TABLE_FILL


def _table_inputs(source: Columns, hashes: np.ndarray) -> list[np.ndarray]:
    """Each input column, in a sample of the distinct rows. There are none if the examples are too wide for a table."""
    inputs = [array for key, array in source.columns.items() if key not in ("y", "group")]
    if sum(array[:1].size for array in inputs) > _MAX_TABLE_COLUMNS:
        return []
    if any(array.dtype == object and isinstance(array.flat[0], bytes) for array in inputs):
        return []  # free text, whose possible values have no end
    _, first_rows = np.unique(hashes, return_index=True)
    rows = first_rows[:_SAMPLED_ROWS]
    columns: list[np.ndarray] = []
    for array in inputs:
        columns += list(array[rows].reshape(len(rows), array[:1].size).T)
    return columns


def _chance_of_equal_rows(columns: list[np.ndarray]) -> float:
    """The chance that two rows would be equal if each cell were drawn from its column."""
    chance = 1.0
    for column in columns:
        _, counts = np.unique(column, return_counts=True)
        if len(counts) == len(column) and np.any(column % 1):
            return 0.0  # a measurement, whose possible values have no end
        chance *= float(np.sum((counts / len(column)) ** 2))
    return chance
