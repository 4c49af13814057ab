"""Batches data sets apart, where their events differ so much in size that each needs a batch size of its own."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from tf_examples.data.order import LengthOrder, permutation
from tf_examples.data.source import Source, Subset
from tf_examples.errors import UsageError, suggest
from tf_examples.tasks.particle_flow.events.source import Events

# This keeps the mixing of the groups apart from the two shuffles inside each.
_GROUP_SHUFFLE = 2


class GroupedOrder(LengthOrder):
    """Every event once an epoch. Events with the same batch size form a group, and the groups' batches are mixed.

    Args:
        lengths: Each event's length, [events].
        batch_sizes: The most events in each event's batch, [events].
        seed: Chooses the orders.
        budget: The most elements in a step once it is padded.
    """

    def __init__(self, lengths: np.ndarray, batch_sizes: np.ndarray, seed: int, budget: int | None = None) -> None:
        self._seed = seed
        self._members = []
        self._orders = []
        for batch_size in np.unique(batch_sizes):
            members = np.flatnonzero(batch_sizes == batch_size)
            self._members.append(members)
            self._orders.append(LengthOrder(lengths[members], int(batch_size), seed, budget))
        self._first_batches = np.cumsum([0, *(order.steps_per_epoch for order in self._orders)])
        self.steps_per_epoch = int(self._first_batches[-1])
        self._batch_order = functools.lru_cache(maxsize=2)(self._compute_batch_order)

    def examples(self, step: int) -> np.ndarray:
        """Return the indices of the global batch of `step`."""
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        batch = self._batch_order(epoch)[step_in_epoch]
        group = np.searchsorted(self._first_batches, batch, side="right") - 1
        order = self._orders[group]
        step_of_group = epoch * order.steps_per_epoch + int(batch - self._first_batches[group])
        return self._members[group][order.examples(step_of_group)]

    def batch_shapes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the padded length and the number of events of each batch, over all groups."""
        lengths, counts = zip(*(order.batch_shapes() for order in self._orders), strict=True)
        return np.concatenate(lengths), np.concatenate(counts)

    def _compute_batch_order(self, epoch: int) -> np.ndarray:
        return permutation(self.steps_per_epoch, self._seed, epoch, _GROUP_SHUFFLE)


def batch_sizes_of(source: Source, batch_size: int, shares: Mapping[str, float]) -> np.ndarray:
    """Return the size of each event's batch, [events], given the `shares` of `batch_size` that data sets have."""
    if isinstance(source, Subset):
        return batch_sizes_of(source.whole, batch_size, shares)[source.indices]
    assert isinstance(source, Events), "`load_data` returns only events"
    names = source.sample.names
    for name in shares:
        if name not in names:
            raise UsageError(f"data.batch_shares: {name} is not one of the training data sets; {suggest(name, names)}")
    sizes = np.array([max(1, round(batch_size * shares.get(name, 1))) for name in names])
    return sizes[source.data_set_numbers()]
