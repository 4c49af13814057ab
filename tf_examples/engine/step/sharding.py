"""Puts the replicas' shards of an optimizer's state together: directions in each step, and slots in a checkpoint."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.private_apis import copies_of

# Slots are gathered in pieces, since a card that needs sharding has no room for them whole.
_PIECE_BYTES = 16 << 20


def gather_directions(
    own_shards: Mapping[int, tf.Tensor], weights: Sequence[keras.Variable], strategy: Strategy
) -> dict[int, tf.Tensor]:
    """Inside `Strategy.run`: return each weight's whole direction, from one collective for each dtype.

    Args:
        own_shards: This replica's shard of each direction, [size], under the weight's position in `weights`.
        weights: The model's weights.
        strategy: Supplies the collective.
    """
    directions = {}
    for dtype in dict.fromkeys(shard.dtype for shard in own_shards.values()):
        shards = {position: shard for position, shard in own_shards.items() if shard.dtype == dtype}
        sizes = [shard.shape[0] for shard in shards.values()]
        joined = strategy.all_gather(tf.concat(list(shards.values()), 0))
        by_replica = tf.reshape(joined, [strategy.replicas, sum(sizes)])
        for position, rows in zip(shards, tf.split(by_replica, sizes, axis=1), strict=True):
            shape = weights[position].shape
            directions[position] = tf.reshape(tf.reshape(rows, [-1])[: math.prod(shape)], shape)
    return directions


@dataclass(frozen=True)
class ShardedSlot:
    """A slot as a checkpoint has it: whole, and shaped like its weight. So any number of replicas can resume from it.

    Attributes:
        variable: Holds the shard of each local replica.
        shape: The shape of the whole slot.
        strategy: Says which replicas are local.
    """

    variable: keras.Variable
    shape: tuple[int, ...]
    strategy: Strategy

    @property
    def path(self) -> str:
        """What messages call it."""
        return self.variable.path

    def assign(self, whole: np.ndarray) -> None:
        """Give each local replica its shard of `whole`."""
        padding = self.strategy.replicas * self.variable.shape[0] - whole.size
        shards = np.pad(whole.reshape(-1), (0, padding)).reshape(self.strategy.replicas, -1)
        for replica, copy in zip(self.strategy.local_replicas, copies_of(self.variable), strict=True):
            copy.assign(shards[replica])


def gather_slots(slots: Mapping[str, ShardedSlot], strategy: Strategy) -> dict[str, np.ndarray]:
    """Return the whole value of each slot. Every rank calls this."""
    own = {name: np.stack([copy.numpy() for copy in copies_of(slot.variable)]) for name, slot in slots.items()}
    own_bytes = b"".join(shards.tobytes() for shards in own.values())
    by_rank = np.empty((strategy.world.size, len(own_bytes)), np.uint8)
    for start in range(0, len(own_bytes), _PIECE_BYTES):
        for rank, piece in enumerate(strategy.gather(own_bytes[start : start + _PIECE_BYTES])):
            by_rank[rank, start : start + len(piece)] = np.frombuffer(piece, np.uint8)

    wholes = {}
    start = 0
    for name, shards in own.items():
        elements = by_rank[:, start : start + shards.nbytes].flatten().view(shards.dtype)
        wholes[name] = elements[: math.prod(slots[name].shape)].reshape(slots[name].shape)
        start += shards.nbytes
    return wholes
