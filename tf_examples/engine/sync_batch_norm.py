"""Batch norm over all replicas, through the strategy's own sum, so that it works under Horovod too."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator

import keras
import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.kernels.batch_norm import scale_and_offset, update_moving_statistics
from tf_examples.kernels.swap import all_layers

_replica = threading.local()


@contextlib.contextmanager
def contributing(present: tf.Tensor) -> Iterator[None]:
    """`present` is 0 while this replica holds only a padding row, which must stay out of the statistics."""
    _replica.present = present
    try:
        yield
    finally:
        del _replica.present


def synchronise(model: keras.Model, strategy: Strategy, every_layer: bool) -> bool:
    """Covers every batch-norm layer, or just those built with `synchronized=True`. Returns whether there were any."""
    layers = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)]
    chosen = [layer for layer in layers if every_layer or layer.synchronized]
    for layer in chosen:
        layer.call = functools.partial(_call, layer, strategy)
    return bool(chosen)


def _call(
    layer: keras.layers.BatchNormalization,
    strategy: Strategy,
    inputs: tf.Tensor,
    training: bool | None = None,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    if not (training and layer.trainable):
        return type(layer).call(layer, inputs, training=training, mask=mask)
    x = keras.ops.moveaxis(tf.cast(inputs, tf.float32), layer.axis, -1)
    axes = list(range(x.shape.rank - 1))
    weight = tf.ones_like(x[..., :1]) if mask is None else tf.cast(mask, tf.float32)[..., None]
    weight *= _replica.present
    count = tf.reduce_sum(weight)
    own_mean = tf.math.divide_no_nan(tf.reduce_sum(x * weight, axes), count)
    own_squares = tf.reduce_sum(tf.square(x - own_mean) * weight, axes)

    # Each replica fills its own row, so one sum brings all of them everywhere, and they combine without cancellation.
    row = tf.concat([[count], own_mean, own_squares], 0)
    (rows,) = strategy.all_sum([tf.one_hot(strategy.replica_id(), strategy.replicas)[:, None] * row])
    counts, means, squares = tf.split(rows, [1, x.shape[-1], x.shape[-1]], axis=1)
    total = tf.reduce_sum(counts)
    mean = tf.math.divide_no_nan(tf.reduce_sum(counts * means, 0), total)
    variance = tf.math.divide_no_nan(tf.reduce_sum(squares + counts * tf.square(means - mean), 0), total)

    update_moving_statistics(layer, mean, variance)
    scale, offset = scale_and_offset(layer)
    outputs = (x - mean) * (scale * tf.math.rsqrt(variance + layer.epsilon)) + offset
    return tf.cast(keras.ops.moveaxis(outputs, -1, layer.axis), layer.compute_dtype)
