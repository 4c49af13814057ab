"""Batch norm over all replicas. It uses the strategy's own sum, so that it works under Horovod too."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator

import keras
import tensorflow as tf

from tf_examples.distributed.moments import pooled_moments
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.kernels.batch_norm import scale_and_offset, update_moving_statistics
from tf_examples.kernels.overrides import Replacement, plain_call, set_replacement
from tf_examples.precision import keep_float32
from tf_examples.private_apis import all_layers

# With fewer examples than this on a replica, batch norm's own statistics are too noisy.
_FEWEST_EXAMPLES_FOR_OWN_STATISTICS = 16


class _Replica(threading.local):
    """What `contributing` was given. The mirrored strategy traces each replica on a thread of its own."""

    present: tf.Tensor | None = None
    share: tf.Tensor | None = None


_replica = _Replica()


def has_few_examples(batch_size: int, replicas: int) -> bool:
    """Return whether a replica's share of the global batch is so small that batch norm is synchronised by default."""
    return batch_size / replicas < _FEWEST_EXAMPLES_FOR_OWN_STATISTICS


@keep_float32()
def with_scaled_gradient(tensor: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Return `tensor` unchanged, but multiply the gradient that flows back through it by the scalar `factor`."""
    fixed = tf.stop_gradient(tensor)
    return fixed + (tensor - fixed) * tf.cast(factor, tensor.dtype)


def synchronise(model: keras.Model, strategy: Strategy, every_layer: bool) -> bool:
    """Make a model's batch-norm layers take their training statistics over all replicas.

    This holds inside `contributing`, and there it comes before any fast path, whether that was swapped in earlier or
    later. Outside, the layers work as they did, so that a user can go on with the trained model alone.

    Args:
        model: It is changed in place.
        strategy: Adds up the replicas' statistics.
        every_layer: Whether to cover all batch-norm layers, or only those built with `synchronized=True`.

    Returns:
        Whether there were any such layers.
    """
    batch_norms = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)]
    chosen = [layer for layer in batch_norms if layer.trainable and (every_layer or layer.synchronized)]
    for layer in chosen:
        call = functools.partial(_synchronised_call, layer, strategy)
        set_replacement(layer, Replacement(call, applies=_is_contributing))
    return bool(chosen)


@contextlib.contextmanager
def contributing(present: tf.Tensor, share: tf.Tensor | None = None) -> Iterator[None]:
    """Return the context for one replica's forward pass.

    Args:
        present: A float32 scalar. It is 1, or 0 if the replica holds only a padding row, which must stay out of the
            statistics.
        share: What this replica's gradients are multiplied by after the backward pass, if its loss is not weighted
            before it.
    """
    _replica.present = present
    _replica.share = share
    try:
        yield
    finally:
        _replica.present = None
        _replica.share = None


def _is_contributing() -> bool:
    return _replica.present is not None


@keep_float32()
def _synchronised_call(
    layer: keras.layers.BatchNormalization,
    strategy: Strategy,
    inputs: tf.Tensor,
    training: bool | None = None,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    if not (training and layer.trainable):
        return plain_call(layer)(inputs, training=training, mask=mask)
    x = keras.ops.moveaxis(tf.cast(inputs, tf.float32), layer.axis, -1)
    mean, variance = pooled_moments(x, mask, _replica.present, functools.partial(_stack_rows, strategy))
    update_moving_statistics(layer, mean, variance)
    scale, offset = scale_and_offset(layer)
    outputs = (x - mean) * (scale * tf.math.rsqrt(variance + layer.epsilon)) + offset
    return tf.cast(keras.ops.moveaxis(outputs, -1, layer.axis), layer.compute_dtype)


def _stack_rows(strategy: Strategy, row: tf.Tensor) -> tf.Tensor:
    """Each replica fills its own row of a table of zeros, so that a single sum brings every row to every replica."""
    is_own_row = tf.one_hot(strategy.replica_id(), strategy.replicas)[:, None]
    share = _replica.share
    if share is None:
        return strategy.all_sum([is_own_row * row])[0]
    # The replicas' gradients meet here on their way back, so each must have its weight by then.
    (table,) = strategy.all_sum([is_own_row * with_scaled_gradient(row, tf.math.divide_no_nan(1.0, share))])
    return with_scaled_gradient(table, share)
