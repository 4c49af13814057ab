"""One replica's part in a step: its share of the batch, and the collectives that join it to the others."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.fit.batches import rows_of_replica
from tf_examples.engine.sync_batch_norm import with_scaled_gradient
from tf_examples.precision import keep_float32


class Replica:
    """Exists while one replica's step is traced.

    Whatever a replica computes is a mean over its own rows. The whole batch's value is the sum over the replicas of
    `share` times that.

    Args:
        strategy: Supplies the collectives.
        rows: The size of the global batch, an int32 scalar.

    Attributes:
        rows: How many of the batch's rows are this replica's, a float32 scalar.
        share: This replica's part of the batch's rows, a float32 scalar.
        present: 1, or 0 if the batch has fewer rows than there are replicas and this one holds only padding.
        inside_xla: While this is set, collectives cannot run. They are left out, and `lacked_collective` says so.
    """

    def __init__(self, strategy: Strategy, rows: tf.Tensor) -> None:
        self.strategy = strategy
        self.number = strategy.replica_id()
        self.local_number = self.number % len(strategy.devices)
        self.rows = tf.cast(rows_of_replica(rows, self.number, strategy.replicas), tf.float32)
        self.share = self.rows / tf.cast(rows, tf.float32)
        self.present = tf.minimum(self.rows, 1.0)
        self.inside_xla = False
        self.lacked_collective = False

    def all_sum(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Return each tensor summed over the replicas, in one collective for each dtype."""
        sums = list(tensors)
        if not self._can_communicate():
            return sums
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
            positions = [position for position, tensor in enumerate(tensors) if tensor.dtype == dtype]
            with _under_a_fixed_name():
                totals = self.strategy.all_sum([tf.identity(tensors[position]) for position in positions])
            for position, total in zip(positions, totals, strict=True):
                sums[position] = total
        return sums

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """Return the replicas' rows joined in the batch's order, without padding. No gradient flows through it."""
        if not self._can_communicate():
            return tensor
        # Horovod's and TensorFlow's collectives have no bool or bfloat16.
        carrier = tf.float32 if tensor.dtype in (tf.bool, tf.bfloat16) else tensor.dtype
        own = tf.stop_gradient(tf.cast(self._without_padding(tensor), carrier))
        with _under_a_fixed_name():
            joined = self.strategy.all_gather(tf.identity(own))
        return tf.cast(tf.ensure_shape(joined, [None, *tensor.shape[1:]]), tensor.dtype)

    @keep_float32()
    def whole_batch(self, nested: Any) -> Any:
        """Return tensors as one process would hold them, with their masks. Gradients reach this replica's rows."""
        return keras.tree.map_structure(self._whole_tensor, nested)

    @keep_float32()
    def weighted(self, tensor: tf.Tensor) -> tf.Tensor:
        """Return this replica's term of a mean over the batch."""
        return tensor * tf.cast(self.share, tensor.dtype)

    def unweighted(self, total: tf.Tensor) -> tf.Tensor:
        """Return what stands for a sum over this replica's rows: `weighted` turns it back into that sum."""
        return tf.math.divide_no_nan(total, tf.cast(self.share, total.dtype))

    def _whole_tensor(self, value: Any) -> Any:
        if not tf.is_tensor(value):
            return value
        tensor = tf.convert_to_tensor(value)
        if tensor.shape.rank == 0:
            mean = self.all_sum([self.weighted(tf.cast(tensor, tf.float32))])[0]
            return tf.cast(mean if tensor.dtype.is_floating else tf.round(mean), tensor.dtype)
        whole = self.all_gather(tensor)
        if tensor.dtype.is_floating and private_apis.is_recording_gradients():
            whole = self._with_own_rows(whole, tensor)
        mask = private_apis.keras_mask(value)
        if mask is not None:
            private_apis.set_keras_mask(whole, self.all_gather(mask))
        return whole

    def _with_own_rows(self, whole: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
        own = self._without_padding(with_scaled_gradient(tensor, self.unweighted(tf.ones([]))))
        length = tf.shape(own)[0]
        own_place = tf.one_hot(self.number, self.strategy.replicas) * tf.cast(length, tf.float32)
        start = tf.cast(tf.reduce_sum(self.all_sum([own_place])[0][: self.number]), tf.int32)
        return tf.concat([whole[:start], own, whole[start + length :]], axis=0)

    def _without_padding(self, tensor: tf.Tensor) -> tf.Tensor:
        return tensor[: tf.shape(tensor)[0] * tf.cast(self.present, tf.int32)]

    def _can_communicate(self) -> bool:
        self.lacked_collective |= self.inside_xla
        return not self.inside_xla


@contextlib.contextmanager
def _under_a_fixed_name() -> Iterator[None]:
    """Horovod matches collectives by their inputs' names, which otherwise depend on the shapes that a rank traced."""
    with tf.compat.v1.get_default_graph().name_scope(None), tf.name_scope("over_replicas"), keep_float32():
        yield
