"""The multi-worker strategy for ranks that share a host. It opens no network port."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_examples.distributed.host_group import HostGroup
from tf_examples.distributed.rendezvous import job_identity
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.world import World

# Python runs on the host. TensorFlow copies a card's tensors there and back.
_HOST = "/CPU:0"


class SharedMemoryWorkers(Strategy):
    """One device in each process, with collectives through the host's shared memory.

    Each collective is a `tf.numpy_function` that blocks until all ranks have called it. Those are stateful operations,
    which a graph runs in the order in which they were traced. So all ranks meet in the same order, also when one graph
    holds many collectives, as it does under synchronised batch norm.
    """

    name = "multi_worker"

    def __init__(self, world: World, devices: Sequence[str], timeout: float) -> None:
        super().__init__(world, devices)
        self._group = HostGroup(job_identity(world), world.rank, world.size, timeout)

    def all_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """Inside `run`: sums over all replicas. The gradient of a sum is the sum of the gradients."""

        @tf.custom_gradient
        def differentiable_sum(*parts: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor]]]:
            return self._sum(*parts), self._sum

        return list(differentiable_sum(*tensors)) if tensors else []

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """Inside `run`: every replica's tensor, joined along the first axis, whose length may differ."""
        with tf.device(_HOST):
            joined = tf.numpy_function(self._group.gather, [tensor], tensor.dtype, name="collective_gather")
        joined.set_shape(tf.TensorShape([None]).concatenate(tensor.shape[1:]))
        return joined

    def _sum(self, *parts: tf.Tensor) -> list[tf.Tensor]:
        tensors = [tf.convert_to_tensor(part) for part in parts]
        dtypes = [tensor.dtype for tensor in tensors]
        with tf.device(_HOST):
            sums = tf.nest.flatten(tf.numpy_function(self._sum_arrays, tensors, dtypes, name="collective_sum"))
        for total, tensor in zip(sums, tensors, strict=True):
            total.set_shape(tensor.shape)
        return sums

    def _sum_arrays(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self._group.sum([np.asarray(array) for array in arrays])


class OnlyWorker(Strategy):
    """A multi-worker job of one rank, which has nobody to talk to."""

    name = "multi_worker"
