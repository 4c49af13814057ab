"""Which examples each step gets: a function of the seed and the step alone.

Stored runs resume through this arithmetic, so its results must never change.
"""

from __future__ import annotations

import functools
from typing import Protocol

import numpy as np


def mix(*values: int | np.ndarray) -> np.ndarray:
    """A 64-bit hash of whole numbers, element by element (SplitMix64's finaliser, chained)."""
    state = np.zeros(1, np.uint64)
    for value in values:
        state = state + np.asarray(value).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return state


def seed_pairs(*values: int | np.ndarray) -> np.ndarray:
    """One [n, 2] int32 seed per element, for TensorFlow's stateless random functions."""
    hashed = mix(*values)
    return (np.stack([hashed >> np.uint64(32), hashed], -1) & np.uint64(0x7FFFFFFF)).astype(np.int32)


def shuffled(positions: np.ndarray, size: int, key: np.ndarray) -> np.ndarray:
    """Where `positions` land in a permutation of `size` items, without building the permutation.

    A Feistel network permutes a power-of-four range; values that leave `size` are sent through again.
    """
    bits = np.uint64(max(2, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << bits) - np.uint64(1)
    values = positions.astype(np.uint64)
    keys = np.broadcast_to(key, values.shape)
    pending = np.arange(len(values))
    while len(pending):
        left, right, round_keys = values[pending] >> bits, values[pending] & mask, keys[pending]
        for round_number in range(6):
            left, right = right, left ^ (mix(round_keys + (right << np.uint64(3)) + np.uint64(round_number)) & mask)
        values[pending] = (left << bits) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


def permutation(size: int, *key: int) -> np.ndarray:
    return np.argsort(mix(*key, np.arange(size)), kind="stable")


class Order(Protocol):
    @property
    def steps_per_epoch(self) -> float: ...

    @property
    def batch_size(self) -> int | None:
        """The number of examples in every step, or None if it varies."""

    def examples(self, step: int) -> np.ndarray:
        """The indices of the global batch of `step`, counted from 0."""


class ShuffledOrder:
    """Every example once an epoch, in a new order. A batch may span two epochs, so every batch is full."""

    # Hashing is vectorised, so it is done for many steps at a time.
    _BLOCK_EXAMPLES = 8192

    def __init__(self, size: int, batch_size: int, seed: int) -> None:
        self.size, self.batch_size, self.seed = size, batch_size, seed
        self.steps_per_epoch = size / batch_size
        self._block_steps = max(1, self._BLOCK_EXAMPLES // batch_size)
        self._block = functools.lru_cache(2)(self._compute_block)

    def examples(self, step: int) -> np.ndarray:
        block, row = divmod(step, self._block_steps)
        return self._block(block)[row]

    def _compute_block(self, block: int) -> np.ndarray:
        count = self._block_steps * self.batch_size
        epochs, positions = np.divmod(block * count + np.arange(count), self.size)
        return shuffled(positions, self.size, mix(self.seed, epochs)).reshape(-1, self.batch_size)


def padded_length(lengths: np.ndarray) -> np.ndarray:
    """Up to a multiple of 4, and past 128 to one of 16 lengths in each doubling, so that there are few shapes."""
    step = 2 ** np.maximum(2, np.ceil(np.log2(np.maximum(lengths, 1))).astype(np.int64) - 5)
    return -(-lengths // step) * step


class LengthOrder:
    """Every example once an epoch, in batches of similar length, which are drawn anew and shuffled each epoch.

    A batch has `batch_size` examples, or as many as fit into `budget` once padded, but at least one.
    """

    batch_size = None

    def __init__(self, lengths: np.ndarray, batch_size: int, seed: int, budget: int | None = None) -> None:
        self._lengths, self._seed = padded_length(lengths), seed
        # From the longest down, so that a batch's first example sets its length. The cuts suit every epoch.
        falling, self._cuts = np.sort(self._lengths)[::-1], [0]
        while (start := self._cuts[-1]) < len(falling):
            self._cuts.append(
                start + (max(1, min(batch_size, budget // int(falling[start]))) if budget else batch_size)
            )
        self.steps_per_epoch = len(self._cuts) - 1
        self._epoch = functools.lru_cache(2)(self._compute_epoch)

    def examples(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, self.steps_per_epoch)
        examples, batches = self._epoch(epoch)
        return examples[self._cuts[batches[place]] : self._cuts[batches[place] + 1]]

    def _compute_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        ties = mix(self._seed, epoch, 0, np.arange(len(self._lengths)))
        return np.lexsort((ties, -self._lengths)), permutation(self.steps_per_epoch, self._seed, epoch, 1)
