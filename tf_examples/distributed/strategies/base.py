"""What the engine needs from a strategy: a way to run on each replica, and collectives."""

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

_BROADCAST_WORDS = 8 << 20


class Strategy:
    """One replica on one device. Subclasses override the first five methods."""

    name = "single"

    def __init__(self, world: World, devices: Sequence[str]) -> None:
        self.world = world
        self.devices = list(devices)
        self.replicas = world.size * len(devices)
        self.local_replicas = range(world.rank * len(devices), (world.rank + 1) * len(devices))
        self.is_chief = world.rank == 0

    def scope(self) -> AbstractContextManager[Any]:
        """Variables are created in here."""
        return contextlib.nullcontext()

    def run(self, function: Callable[..., T], *per_replica: Sequence[Any]) -> list[T]:
        """Call `function` on each local replica, with that replica's item of every sequence."""
        with tf.device(self.devices[0]):
            return [function(*(items[0] for items in per_replica))]

    def replica_id(self) -> int:
        """Inside `run`: this replica's number in the whole job."""
        return self.world.rank

    def all_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """Inside `run`: sums over all replicas. Differentiable."""
        return tensors

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """Inside `run`: every replica's tensor, joined along the first axis, whose length may differ."""
        return tensor

    def gather(self, data: bytes) -> list[bytes]:
        """Every process's bytes, in rank order."""
        if self.world.size == 1:
            return [data]
        stream = io.BytesIO(self._gather_words(_to_words(len(data).to_bytes(8, "little") + data)).numpy().tobytes())
        parts = []
        for _ in range(self.world.size):
            length = int.from_bytes(stream.read(8), "little")
            parts.append(stream.read(length + length % 2)[:length])
        return parts

    def exchange(self, value: Any) -> list[Any]:
        """Every process's JSON value, in rank order."""
        return [json.loads(part) for part in self.gather(json.dumps(value).encode())]

    def any(self, flag: bool) -> bool:
        """Whether `flag` is set on any process."""
        return flag if self.world.size == 1 else bool(self._sum_words(np.array([flag], np.int16))[0])

    def broadcast(self, data: bytes) -> bytes:
        """Rank 0's bytes, on every process."""
        if self.world.size == 1:
            return data
        length = self.exchange(len(data))[0]
        words = _to_words(data) if self.is_chief else np.zeros((length + 1) // 2, np.int16)
        chunks = (words[start : start + _BROADCAST_WORDS] for start in range(0, len(words), _BROADCAST_WORDS))
        return b"".join(self._sum_words(chunk).numpy().tobytes() for chunk in chunks)[:length]

    @functools.cached_property
    def _gather_words(self) -> Callable[[np.ndarray], tf.Tensor]:
        return self._over_words(self.all_gather)

    @functools.cached_property
    def _sum_words(self) -> Callable[[np.ndarray], tf.Tensor]:
        return self._over_words(lambda words: self.all_sum([words])[0])

    def _over_words(self, collective: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[np.ndarray], tf.Tensor]:
        """Bytes travel two to a float, which holds them exactly: accelerators' collectives lack integer types."""

        def over_floats(words: tf.Tensor) -> tf.Tensor:
            return tf.cast(self.run(collective, [tf.cast(words, tf.float32)])[0], tf.int16)

        return tf.function(over_floats, input_signature=[tf.TensorSpec([None], tf.int16)], autograph=False)


def _to_words(data: bytes) -> np.ndarray:
    return np.frombuffer(data + b"\0" * (-len(data) % 2), np.int16)
