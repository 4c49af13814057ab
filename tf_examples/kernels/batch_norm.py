"""Batch normalisation through TensorFlow's fused op, which Keras 3 no longer uses."""

from __future__ import annotations

from collections.abc import Callable

import keras
import tensorflow as tf


def is_channels_last(layer: keras.layers.BatchNormalization) -> bool:
    return layer.axis in (-1, layer.input_spec.ndim - 1)


def scale_and_offset(layer: keras.layers.BatchNormalization) -> tuple[tf.Tensor, tf.Tensor]:
    shape = layer.moving_mean.shape
    return (
        tf.convert_to_tensor(layer.gamma) if layer.scale else tf.ones(shape),
        tf.convert_to_tensor(layer.beta) if layer.center else tf.zeros(shape),
    )


def update_moving_statistics(layer: keras.layers.BatchNormalization, mean: tf.Tensor, variance: tf.Tensor) -> None:
    for moving, measured in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(tf.convert_to_tensor(moving) * layer.momentum + measured * (1 - layer.momentum))


def fused_batch_norm(layer: keras.layers.BatchNormalization) -> Callable[..., tf.Tensor] | None:
    """A faster `call` for `layer`, or None where the fused op would compute something else."""
    if not layer.built or layer.synchronized or getattr(layer, "renorm", False):
        return None
    if layer.input_spec.ndim != 4 or not is_channels_last(layer) or layer.variable_dtype != "float32":
        return None
    plain = layer.call

    def call(inputs: tf.Tensor, training: bool | None = None, mask: tf.Tensor | None = None) -> tf.Tensor:
        if mask is not None or not (training and layer.trainable):
            return plain(inputs, training=training, mask=mask)
        scale, offset = scale_and_offset(layer)
        nothing = tf.constant([])
        outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=inputs, scale=scale, offset=offset, mean=nothing, variance=nothing, epsilon=layer.epsilon
        )
        # The op reports the unbiased variance; Keras tracks the biased one.
        count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), tf.float32)
        update_moving_statistics(layer, mean, variance * ((count - 1) / count))
        return tf.cast(outputs, layer.compute_dtype)

    return call
