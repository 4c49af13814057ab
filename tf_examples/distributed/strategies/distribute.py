"""The two tf.distribute strategies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.world import World

T = TypeVar("T")


class _Distributed(Strategy):
    def __init__(self, world: World, devices: Sequence[str], strategy: tf.distribute.Strategy) -> None:
        super().__init__(world, devices)
        self._strategy = strategy

    def run(self, function: Callable[..., T], *per_replica: Sequence[Any]) -> list[T]:
        results: dict[int, T] = {}

        def on_replica() -> None:
            index = self.replica_id() % len(self.devices)
            results[index] = function(*(items[index] for items in per_replica))

        self._strategy.run(on_replica)
        return [results[index] for index in range(len(self.devices))]

    def replica_id(self) -> int:
        return int(tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group))

    def all_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        own = [_placed(tensor) for tensor in tensors]
        return list(tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, own))

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        return tf.distribute.get_replica_context().all_gather(_placed(tensor), axis=0)


def _placed(tensor: tf.Tensor) -> tf.Tensor:
    """Collectives refuse a tensor that is not assigned to a device."""
    return tensor if tensor.device else tf.identity(tensor)


class Mirrored(_Distributed):
    """Several devices in one process, each with its own copy of the variables."""

    name = "mirrored"

    def __init__(self, world: World, devices: Sequence[str]) -> None:
        on_cpu = "CPU" in devices[0]
        reduction = tf.distribute.ReductionToOneDevice() if on_cpu else tf.distribute.NcclAllReduce()
        super().__init__(world, devices, tf.distribute.MirroredStrategy(devices, cross_device_ops=reduction))

    def scope(self) -> AbstractContextManager[Any]:
        return self._strategy.scope()


class MultiWorker(_Distributed):
    """One device in each process. Variables stay plain: the engine makes them equal, and keeps them so."""

    name = "multi_worker"
