"""What the engine needs from a strategy: a way to run a function on each replica, and collectives."""

from __future__ import annotations

import contextlib
import functools
import io
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tf_examples.distributed.world import World

T = TypeVar("T")

# Accelerators' collectives lack integer types. So bytes travel as 16-bit words, each in a float that holds it exactly.
_BYTES_PER_WORD = 2
_WORDS_PER_BROADCAST = 8 << 20
_LENGTH_BYTES = 8


class Strategy:
    """Spreads a training step over replicas. This base class is the `single` strategy: one replica on one device.

    A replica is one copy of the model on one device. A subclass overrides `scope`, `run`, `replica_id`, `all_sum` and
    `all_gather`, which work on tensors. The other methods build on those to pass Python values between processes.
    They are collectives too: every process must call the same ones in the same order.

    Args:
        world: This process's place in the job.
        devices: The TensorFlow names of this process's devices.

    Attributes:
        replicas: The number of replicas in the whole job.
        local_replicas: The numbers of the replicas in this process.
        is_chief: Whether this process is rank 0, which writes the run's files.
        sums_while_computing: Whether it pays to start summing gradients before the backward pass has ended.

    Example:
        def mean_loss(batch):
            (total,) = strategy.all_sum([loss_of(batch)])
            return total / strategy.replicas

        losses = strategy.run(mean_loss, batches)  # one batch in and one loss out for each local replica
    """

    name = "single"
    sums_while_computing = True

    def __init__(self, world: World, devices: Sequence[str]) -> None:
        self.world = world
        self.devices = list(devices)
        self.replicas = world.size * len(devices)
        first_replica = world.rank * len(devices)
        self.local_replicas = range(first_replica, first_replica + len(devices))
        self.is_chief = world.rank == 0

    def scope(self) -> AbstractContextManager[Any]:
        """Returns the context in which the model's and the optimizer's variables must be created."""
        return contextlib.nullcontext()

    def run(self, function: Callable[..., T], *per_replica: Sequence[Any]) -> list[T]:
        """Calls `function` on each replica of this process.

        Args:
            function: What to run. It may call `replica_id`, `all_sum` and `all_gather`.
            *per_replica: For each argument of `function`, a sequence with one item for each local replica.

        Returns:
            The result of each local replica.
        """
        arguments = [items[0] for items in per_replica]
        with tf.device(self.devices[0]):
            return [function(*arguments)]

    def replica_id(self) -> int:
        """Inside `run`: returns this replica's number in the whole job."""
        return self.world.rank

    def all_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """Inside `run`: returns each tensor summed over all replicas, in its own shape. Gradients flow through it."""
        return tensors

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """Inside `run`: joins every replica's `[rows, ...]` tensor along the first axis. The rows may differ."""
        return tensor

    def gather(self, data: bytes) -> list[bytes]:
        """Returns every process's bytes, in rank order."""
        if self.world.size == 1:
            return [data]
        # The messages arrive joined, so each one starts with its length.
        message = len(data).to_bytes(_LENGTH_BYTES, "little") + data
        joined = self._gather_words(_to_words(message))
        stream = io.BytesIO(joined.numpy().tobytes())
        parts = []
        for _ in range(self.world.size):
            length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
            parts.append(stream.read(length))
            stream.read(_padding(length))
        return parts

    def exchange(self, value: Any) -> list[Any]:
        """Returns every process's value, in rank order. The values travel as JSON."""
        parts = self.gather(json.dumps(value).encode())
        return [json.loads(part) for part in parts]

    def any(self, flag: bool) -> bool:
        """Returns whether `flag` is set on any process."""
        if self.world.size == 1:
            return flag
        votes = self._sum_words(np.array([flag], np.int16))
        return bool(votes[0])

    def broadcast(self, data: bytes) -> bytes:
        """Returns rank 0's bytes on every process. What the other ranks pass is not used."""
        if self.world.size == 1:
            return data
        length = self.exchange(len(data))[0]
        # The other ranks add zeros, so the sum is rank 0's data.
        words = _to_words(data if self.is_chief else bytes(length))
        parts = []
        for start in range(0, len(words), _WORDS_PER_BROADCAST):
            summed = self._sum_words(words[start : start + _WORDS_PER_BROADCAST])
            parts.append(summed.numpy().tobytes())
        return b"".join(parts)[:length]

    @functools.cached_property
    def _gather_words(self) -> Callable[[np.ndarray], tf.Tensor]:
        return self._graph_over_words(self.all_gather)

    @functools.cached_property
    def _sum_words(self) -> Callable[[np.ndarray], tf.Tensor]:
        return self._graph_over_words(lambda floats: self.all_sum([floats])[0])

    def _graph_over_words(self, collective: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[np.ndarray], tf.Tensor]:
        """Wraps a collective on floats as one graph that takes and returns any number of words."""

        def through_floats(words: tf.Tensor) -> tf.Tensor:
            results = self.run(collective, [tf.cast(words, tf.float32)])
            return tf.cast(results[0], tf.int16)

        return tf.function(through_floats, input_signature=[tf.TensorSpec([None], tf.int16)], autograph=False)


def _padding(length: int) -> int:
    """The number of bytes that fill up the last word."""
    return -length % _BYTES_PER_WORD


def _to_words(data: bytes) -> np.ndarray:
    return np.frombuffer(data + bytes(_padding(len(data))), np.int16)
