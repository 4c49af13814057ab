"""What carries tensors between the ranks: Horovod, the host's shared memory, or nothing in a job of one process.

A transport moves plain tensors. Gradients, scaling and the checks of arguments are the same for all, and live above it.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.strategies.horovod import has_grouped_sum, sum_as_one
from tf_examples.distributed.world import World
from tf_examples.errors import UsageError
from tf_examples.precision import keep_float32


class Tag(NamedTuple):
    """The name by which Horovod matches a collective in one rank's graph with its twins in the other ranks' graphs."""

    name: str | None = None
    ignore_name_scope: bool = False

    def extended(self, suffix: str) -> Tag:
        """Return the tag of a further collective that belongs to this one."""
        return self._replace(name=f"{self.name or 'Horovod'}_{suffix}")


class Transport:
    """Builds every collective from the sum and the gather of one of this project's strategies."""

    # Whether the sums in a graph travel while later gradients are still being computed.
    overlaps = False

    def __init__(self, strategy: Strategy) -> None:
        self.world = strategy.world
        self._strategy = strategy

    def sum(self, tensors: list[tf.Tensor], tag: Tag) -> list[tf.Tensor]:
        """Return each tensor summed over the ranks. The tensors have one dtype, and travel together."""
        return self._strategy.all_sum(tensors)

    def gather(self, tensor: tf.Tensor, tag: Tag) -> tf.Tensor:
        """Join the ranks' `[rows, ...]` tensors along the first axis. The rows may differ."""
        return self._strategy.all_gather(tensor)

    def broadcast(self, tensor: tf.Tensor, root_rank: int, tag: Tag) -> tf.Tensor:
        """Return the tensor of `root_rank`."""
        values = tf.reshape(tensor, [-1])
        sent = values if self.world.rank == root_rank else values[:0]
        return tf.reshape(self.gather(sent, tag), tf.shape(tensor))

    def alltoall(self, tensor: tf.Tensor, splits: tf.Tensor, tag: Tag) -> tuple[tf.Tensor, tf.Tensor]:
        """Send `splits[r]` rows to each rank r. Return the rows that arrive, and how many each rank sent."""
        all_splits = self.gather(splits[None], tag)  # [sender, receiver]
        all_rows = self.gather(tensor, tag)
        receivers = tf.tile(tf.range(self.world.size), [self.world.size])
        receiver_of_row = tf.repeat(receivers, tf.reshape(all_splits, [-1]))
        own_rows = tf.boolean_mask(all_rows, receiver_of_row == self.world.rank)
        return own_rows, all_splits[:, self.world.rank]

    def scatter_sum(self, tensor: tf.Tensor, tag: Tag) -> tf.Tensor:
        """Return this rank's share of the rows of the sum. The first ranks get the rows that are left over."""
        (total,) = self.sum([tensor], tag)
        share = tf.shape(total)[0] // self.world.size
        left_over = tf.shape(total)[0] % self.world.size
        rank = self.world.rank
        start = rank * share + tf.minimum(rank, left_over)
        stop = (rank + 1) * share + tf.minimum(rank + 1, left_over)
        return total[start:stop]

    def join(self) -> tf.Tensor:
        """Take part in the other ranks' sums with zeros until all have called this. Return the last rank to do so."""
        if self.world.size > 1:
            raise UsageError("hvd.join needs Horovod itself: run `tf-examples install horovod`, and start with mpirun")
        return tf.constant(0)


class HorovodTransport(Transport):
    """Horovod's own collectives, which work on plain tensors under Keras 3.

    Args:
        horovod: The module `horovod.tensorflow`, already started.
    """

    overlaps = True

    def __init__(self, horovod: ModuleType) -> None:
        self.world = World(
            rank=horovod.rank(),
            size=horovod.size(),
            local_rank=horovod.local_rank(),
            local_size=horovod.local_size(),
        )
        self._horovod = horovod

    def sum(self, tensors: list[tf.Tensor], tag: Tag) -> list[tf.Tensor]:
        allreduce = functools.partial(_named, self._horovod.allreduce, tag, op=self._horovod.Sum)
        if not has_grouped_sum(self._horovod):
            return sum_as_one(tensors, allreduce)
        if len(tensors) == 1:
            return [allreduce(tensors[0])]
        return list(_named(self._horovod.grouped_allreduce, tag, tensors, op=self._horovod.Sum))

    def gather(self, tensor: tf.Tensor, tag: Tag) -> tf.Tensor:
        return _named(self._horovod.allgather, tag, tensor)

    def broadcast(self, tensor: tf.Tensor, root_rank: int, tag: Tag) -> tf.Tensor:
        return _named(self._horovod.broadcast, tag, tensor, root_rank=root_rank)

    def alltoall(self, tensor: tf.Tensor, splits: tf.Tensor, tag: Tag) -> tuple[tf.Tensor, tf.Tensor]:
        return _named(self._horovod.alltoall, tag, tensor, splits=splits)

    def scatter_sum(self, tensor: tf.Tensor, tag: Tag) -> tf.Tensor:
        return _named(self._horovod.reducescatter, tag, tensor, op=self._horovod.Sum)

    def join(self) -> tf.Tensor:
        return self._horovod.join()


def _named(collective: Callable[..., Any], tag: Tag, tensors: tf.Tensor | list[tf.Tensor], **options: Any) -> Any:
    """Call one of Horovod's collectives under a name that is the same on every rank.

    Horovod's own names contain those of layers and optimizers. Keras numbers these as they are made, so a rank that has
    made one model more than the others would wait for them for ever.
    """
    if tf.executing_eagerly():
        return collective(tensors, **options)
    name = re.sub(r"[^A-Za-z0-9]", "_", f"{collective.__name__}_{tag.name or 'Horovod'}")
    with tf.compat.v1.get_default_graph().name_scope(None), keep_float32():
        inputs = tf.nest.map_structure(_known_only_at_run_time, tensors)
        return collective(inputs, name=name, ignore_name_scope=tag.ignore_name_scope, **options)


def _known_only_at_run_time(tensor: tf.Tensor) -> tf.Tensor:
    """Return `tensor` by way of a stateful operation, without copying it.

    TensorFlow evaluates an operation on constants while it optimises the graph, one at a time and in an order that may
    differ between the ranks. With collectives, each rank would then wait in a different one.
    """
    with tf.device("/CPU:0"):
        if tensor.shape.rank == 0:
            return tf.raw_ops.GuaranteeConst(input=tensor)
        zero = tf.raw_ops.GuaranteeConst(input=0)
    same = tf.reshape(tensor, tf.shape(tensor) + zero)
    same.set_shape(tensor.shape)
    return same
