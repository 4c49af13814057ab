"""Which examples each step gets: a function of the seed and the step alone.

Stored runs resume through this arithmetic, so its results must never change.
"""

from __future__ import annotations

import functools
from typing import Protocol

import numpy as np

# The constants of the SplitMix64 generator.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)

_INT32_MASK = np.int32(0x7FFFFFFF)
_FEISTEL_ROUNDS = 6
# The low bits of a round's input that hold the round's number.
_ROUND_BITS = np.uint64(3)
# Hashing is vectorised, so the order is computed for about this many examples at a time.
_BLOCK_EXAMPLES = 8192
# These give each of `LengthOrder`'s two shuffles its own random numbers.
_EXAMPLE_SHUFFLE = 0
_BATCH_SHUFFLE = 1


def mix(*values: int | np.ndarray) -> np.ndarray:
    """Hash whole numbers element by element, by chaining SplitMix64's finaliser.

    Args:
        *values: Numbers, or arrays that broadcast together.

    Returns:
        A uint64 array of the broadcast shape, with at least one axis.
    """
    state = np.zeros(1, np.uint64)
    for value in values:
        state = state + np.asarray(value).astype(np.uint64) + _INCREMENT
        state ^= state >> np.uint64(30)
        state *= _FIRST_MULTIPLIER
        state ^= state >> np.uint64(27)
        state *= _SECOND_MULTIPLIER
        state ^= state >> np.uint64(31)
    return state


def seed_pairs(*values: int | np.ndarray) -> np.ndarray:
    """Return one seed for each element of `mix(*values)`, for TensorFlow's stateless random functions: [n, 2] int32."""
    hashed = mix(*values)
    halves = np.stack([(hashed >> np.uint64(32)).astype(np.int32), hashed.astype(np.int32)], axis=-1)
    return halves & _INT32_MASK


def shuffled(positions: np.ndarray, size: int, keys: np.ndarray, choices: np.ndarray | int = 0) -> np.ndarray:
    """Return where `positions` land in permutations of `size` items, without building the permutations.

    A Feistel network permutes a range whose length is a power of four. Values that land outside `size` are sent
    through it again.

    Args:
        positions: Numbers below `size`, [n].
        size: The number of items.
        keys: Each chooses a permutation, uint64.
        choices: For each position, or for all, which of the keys is its own.

    Returns:
        Numbers below `size`, [n] int64.
    """
    network = _Feistel(keys, half_bits=max(2, ((size - 1).bit_length() + 1) // 2), uses=len(positions))
    choices = np.broadcast_to(choices, positions.shape)
    values = network(positions.astype(np.int64), choices)
    pending = np.flatnonzero(values >= size)
    while len(pending):
        values[pending] = network(values[pending], choices[pending])
        pending = pending[values[pending] >= size]
    return values


class _Feistel:
    """Where a round has fewer possible inputs than `uses`, it hashes each of them once, into a table."""

    def __init__(self, keys: np.ndarray, half_bits: int, uses: int) -> None:
        self._keys = keys
        self._half_bits = half_bits
        self._half_mask = (1 << half_bits) - 1
        self._tables = []
        if len(keys) << half_bits < uses:
            halves = np.arange(1 << half_bits)
            self._tables = [self._noise(keys[:, None], halves, number).ravel() for number in range(_FEISTEL_ROUNDS)]

    def __call__(self, values: np.ndarray, choices: np.ndarray) -> np.ndarray:
        left = values >> self._half_bits
        right = values & self._half_mask
        table_starts = choices << self._half_bits
        for number in range(_FEISTEL_ROUNDS):
            if self._tables:
                left ^= self._tables[number].take(table_starts + right)
            else:
                left ^= self._noise(self._keys[choices], right, number)
            left, right = right, left
        return (left << self._half_bits) | right

    def _noise(self, keys: np.ndarray, halves: np.ndarray, round_number: int) -> np.ndarray:
        hashed = mix(keys + (halves.astype(np.uint64) << _ROUND_BITS) + np.uint64(round_number))
        return hashed.astype(np.int64) & self._half_mask


def permutation(size: int, *key: int) -> np.ndarray:
    """Return the numbers below `size` in an order that `key` chooses."""
    return np.argsort(mix(*key, np.arange(size)), kind="stable")


class Order(Protocol):
    """Says which examples each training step gets."""

    @property
    def steps_per_epoch(self) -> float:
        """The number of steps in one pass over the data, which need not be whole."""

    @property
    def batch_size(self) -> int | None:
        """The number of examples in every step, or None if it varies."""

    def examples(self, step: int) -> np.ndarray:
        """Return the indices of the global batch of `step`, which is counted from 0."""


class ShuffledOrder:
    """Every example once an epoch, in a new order each time. A batch may span two epochs, so every batch is full.

    Args:
        size: The number of examples.
        batch_size: The number of examples in a step, over all replicas.
        seed: Chooses the orders.

    Example:
        >>> ShuffledOrder(size=1000, batch_size=6, seed=7).examples(step=300)
        array([161, 484, 835, 392, 832, 436])
    """

    def __init__(self, size: int, batch_size: int, seed: int) -> None:
        self.size = size
        self.batch_size = batch_size
        self.seed = seed
        self.steps_per_epoch = size / batch_size
        self._block_steps = max(1, _BLOCK_EXAMPLES // batch_size)
        self._block = functools.lru_cache(maxsize=2)(self._compute_block)

    def examples(self, step: int) -> np.ndarray:
        """Return the indices of the global batch of `step`, [batch_size]."""
        block, row = divmod(step, self._block_steps)
        return self._block(block)[row]

    def _compute_block(self, block: int) -> np.ndarray:
        count = self._block_steps * self.batch_size
        first_epoch, first_position = divmod(block * count, self.size)
        places = np.arange(first_position, first_position + count)
        later_epochs = places // self.size
        keys = mix(self.seed, first_epoch + np.arange(later_epochs[-1] + 1))
        indices = shuffled(places - later_epochs * self.size, self.size, keys, later_epochs)
        return indices.reshape(self._block_steps, self.batch_size)


class OwnBatchOrder:
    """For data that comes in batches of its own, so that there is nothing to choose.

    Args:
        batches: The batches in one pass, or 0 if there is no end.
        batch_size: The examples in each of them, or None if that varies.
    """

    def __init__(self, batches: int, batch_size: int | None) -> None:
        self.steps_per_epoch = batches
        self.batch_size = batch_size

    def examples(self, step: int) -> np.ndarray:
        """Refuse, since such data has no random access."""
        raise TypeError("a stream's examples have no indices")


def padded_length(lengths: np.ndarray) -> np.ndarray:
    """Round lengths up, so that batches have few shapes and a step is traced for few.

    Up to 128 the result is a multiple of 4. Past that, it is one of 16 lengths in each doubling.
    """
    doublings = np.ceil(np.log2(np.maximum(lengths, 1))).astype(np.int64)
    multiple = np.maximum(4, 2**doublings // 32)
    return (lengths + multiple - 1) // multiple * multiple


class LengthOrder:
    """Every example once an epoch, in batches of similar length, which are drawn anew and shuffled each epoch.

    Args:
        lengths: Each example's length, [examples].
        batch_size: The most examples in a step.
        seed: Chooses the orders.
        budget: The most elements, such as tokens, in a step once it is padded. A step has at least one example.
    """

    batch_size = None

    def __init__(self, lengths: np.ndarray, batch_size: int, seed: int, budget: int | None = None) -> None:
        self._lengths = padded_length(lengths)
        self._seed = seed
        self._boundaries = _batch_boundaries(self._lengths, batch_size, budget)
        self.steps_per_epoch = len(self._boundaries) - 1
        self._epoch = functools.lru_cache(maxsize=2)(self._compute_epoch)

    def examples(self, step: int) -> np.ndarray:
        """Return the indices of the global batch of `step`."""
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        longest_first, batch_order = self._epoch(epoch)
        batch = batch_order[step_in_epoch]
        return longest_first[self._boundaries[batch] : self._boundaries[batch + 1]]

    def batch_shapes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the padded length and the number of examples of each batch. They are the same in every epoch."""
        longest_first = np.sort(self._lengths)[::-1]
        boundaries = np.minimum(self._boundaries, len(longest_first))
        return longest_first[boundaries[:-1]], np.diff(boundaries)

    def _compute_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        tie_breakers = mix(self._seed, epoch, _EXAMPLE_SHUFFLE, np.arange(len(self._lengths)))
        longest_first = np.lexsort((tie_breakers, -self._lengths))
        batch_order = permutation(self.steps_per_epoch, self._seed, epoch, _BATCH_SHUFFLE)
        return longest_first, batch_order


def _batch_boundaries(lengths: np.ndarray, batch_size: int, budget: int | None) -> list[int]:
    """Return where to cut the examples, sorted from the longest down, into batches. The cuts suit every epoch."""
    longest_first = np.sort(lengths)[::-1]
    boundaries = [0]
    while boundaries[-1] < len(lengths):
        start = boundaries[-1]
        count = batch_size
        if budget:
            # A batch is padded to the length of its first example.
            fitting = budget // int(longest_first[start])
            count = max(1, min(batch_size, fitting))
        boundaries.append(start + count)
    return boundaries
