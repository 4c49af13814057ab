"""Batch normalisation in one op: our own on CPU, else TensorFlow's fused one, which Keras 3 no longer uses."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ..models.normalization import InstanceNorm
from . import native
from .native import FastPath, Target

Moments = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


def scale_and_offset(layer: keras.layers.BatchNormalization) -> tuple[tf.Tensor, tf.Tensor]:
    shape = layer.moving_mean.shape
    return (
        tf.convert_to_tensor(layer.gamma) if layer.scale else tf.ones(shape),
        tf.convert_to_tensor(layer.beta) if layer.center else tf.zeros(shape),
    )


def update_moving_statistics(layer: keras.layers.BatchNormalization, mean: tf.Tensor, variance: tf.Tensor) -> None:
    for moving, measured in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(tf.convert_to_tensor(moving) * layer.momentum + measured * (1 - layer.momentum))


def fused_batch_norm(layer: keras.layers.BatchNormalization, target: Target) -> FastPath | None:
    rank = layer.input_spec.ndim
    if layer.synchronized or getattr(layer, "renorm", False) or layer.variable_dtype != "float32":
        return None
    if layer.axis not in (-1, rank - 1):
        return None
    normalise: Callable[..., Moments]
    if ops := native.load("convnet", target):
        name, normalise = "native batch norm", functools.partial(_natively, ops)
    elif rank == 4:
        name, normalise = "fused batch norm", _with_tensorflow
    else:
        return None
    plain = layer.call

    def call(inputs: tf.Tensor, training: bool | None = None, mask: tf.Tensor | None = None) -> tf.Tensor:
        if mask is not None or not (training and layer.trainable):
            return plain(inputs, training=training, mask=mask)
        outputs, mean, variance = normalise(inputs, *scale_and_offset(layer), layer.epsilon)
        update_moving_statistics(layer, mean, variance)
        return tf.cast(outputs, layer.compute_dtype)

    return FastPath(name, call)


def fast_instance_norm(layer: InstanceNorm, target: Target) -> FastPath | None:
    if layer.variable_dtype != "float32" or not (ops := native.load("convnet", target)):
        return None
    plain = layer.call

    def call(inputs: tf.Tensor) -> tf.Tensor:
        """Batch norm on each example alone."""
        if inputs.shape[0] is None:
            return plain(inputs)
        each = [_natively(ops, x, layer.gamma.value, layer.beta.value, layer.epsilon)[0] for x in tf.unstack(inputs)]
        return tf.cast(tf.stack(each), inputs.dtype)

    return FastPath("native instance norm", call)


def _with_tensorflow(x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, epsilon: float) -> Moments:
    nothing = tf.constant([])
    outputs, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x, scale=scale, offset=offset, mean=nothing, variance=nothing, epsilon=epsilon
    )
    # The op reports the unbiased variance; Keras tracks the biased one.
    count = tf.cast(tf.reduce_prod(tf.shape(x)[:3]), tf.float32)
    return outputs, mean, variance * ((count - 1) / count)


def _natively(ops: Any, x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, epsilon: float) -> Moments:
    outputs, mean, variance = ops.examples_batch_norm(tf.cast(x, tf.float32), scale, offset, epsilon=epsilon)
    return outputs, tf.stop_gradient(mean), tf.stop_gradient(variance)


@tf.RegisterGradient("ExamplesBatchNorm")
def _gradient(op: Any, upstream: tf.Tensor, *_: tf.Tensor) -> Moments:
    x, scale, _offset = op.inputs
    ops = native.loaded("convnet")
    return ops.examples_batch_norm_grad(upstream, x, scale, *op.outputs[1:], epsilon=op.get_attr("epsilon"))


@tf.RegisterGradient("ExamplesBatchNormGrad")
def _second_gradient(op: Any, *upstream: tf.Tensor) -> list[tf.Tensor | None]:
    """For gradient penalties: the same gradient in plain ops, differentiated."""
    dy, x, scale = sources = list(op.inputs[:3])
    axes = list(range(x.shape.rank - 1))
    with tf.GradientTape() as tape:
        tape.watch(sources)
        centred = x - tf.reduce_mean(x, axes)
        inverse = tf.math.rsqrt(tf.reduce_mean(centred**2, axes) + op.get_attr("epsilon"))
        normal = centred * inverse
        dx = scale * inverse * (dy - tf.reduce_mean(dy, axes) - normal * tf.reduce_mean(dy * normal, axes))
        outputs = [dx, tf.reduce_sum(dy * normal, axes), tf.reduce_sum(dy, axes)]
    return [*tape.gradient(outputs, sources, list(upstream)), None, None]
