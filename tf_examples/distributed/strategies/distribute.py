"""The two strategies that tf.distribute carries: mirrored, and multi-worker over the network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.world import World

T = TypeVar("T")


class TfDistributeStrategy(Strategy):
    """Takes its replicas and its collectives from a `tf.distribute.Strategy`."""

    def __init__(self, world: World, devices: Sequence[str], strategy: tf.distribute.Strategy) -> None:
        super().__init__(world, devices)
        self._strategy = strategy

    def run(self, function: Callable[..., T], *per_replica: Sequence[Any]) -> list[T]:
        """Calls `function` on each local replica. Arguments and results stay plain, and are not regrouped."""
        results: dict[int, T] = {}

        def on_replica() -> None:
            local_index = self.replica_id() % len(self.devices)
            arguments = [items[local_index] for items in per_replica]
            results[local_index] = function(*arguments)

        self._strategy.run(on_replica)
        return [results[local_index] for local_index in range(len(self.devices))]

    def replica_id(self) -> int:
        """Inside `run`: returns this replica's number in the whole job."""
        context = tf.distribute.get_replica_context()
        return int(tf.get_static_value(context.replica_id_in_sync_group))

    def all_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """Inside `run`: returns each tensor summed over all replicas."""
        context = tf.distribute.get_replica_context()
        placed = [_on_this_device(tensor) for tensor in tensors]
        return list(context.all_reduce(tf.distribute.ReduceOp.SUM, placed))

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """Inside `run`: joins every replica's tensor along the first axis."""
        context = tf.distribute.get_replica_context()
        return context.all_gather(_on_this_device(tensor), axis=0)


class Mirrored(TfDistributeStrategy):
    """Several devices in one process, each with its own copy of the variables."""

    name = "mirrored"

    def __init__(self, world: World, devices: Sequence[str]) -> None:
        on_cpu = "CPU" in devices[0]
        reduction = tf.distribute.ReductionToOneDevice() if on_cpu else tf.distribute.NcclAllReduce()
        super().__init__(world, devices, tf.distribute.MirroredStrategy(devices, cross_device_ops=reduction))

    def scope(self) -> AbstractContextManager[Any]:
        """Returns the context in which a new variable gets a copy on each device."""
        return self._strategy.scope()


class MultiWorker(TfDistributeStrategy):
    """One device in each process, joined by TensorFlow's servers.

    Variables stay plain ones: the engine makes them equal at the start, and applies the same update on every rank.
    """

    name = "multi_worker"


def _on_this_device(tensor: tf.Tensor) -> tf.Tensor:
    """Collectives refuse a tensor that is not assigned to a device."""
    return tensor if tensor.device else tf.identity(tensor)
