"""Batch normalisation in one op: our own on CPU, else TensorFlow's fused one, which Keras 3 no longer uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import second_gradients
from tf_examples.kernels.native import FastPath, Target
from tf_examples.models.layers.normalization import InstanceNorm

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
    """The moments get no gradient of their own: that of the second op accounts for them."""
    x = tf.cast(x, tf.float32)
    mean, variance = ops.examples_moments(x)
    return ops.examples_normalize(x, scale, offset, mean, variance, [], epsilon=epsilon, cap=0), mean, variance


def fused_activation(layer: keras.layers.Activation, target: Target) -> FastPath | None:
    """While tracing, a ReLU takes over the batch norm and the addition before it. What they made is then pruned."""
    cap = {keras.activations.relu: math.inf, keras.activations.relu6: 6.0}.get(layer.activation)
    if not cap or not (ops := native.load("convnet", target)):
        return None
    plain = layer.call

    def call(inputs: tf.Tensor) -> tf.Tensor:
        if tf.is_symbolic_tensor(inputs):
            terms = list(inputs.op.inputs) if inputs.op.type == "AddV2" and cap == math.inf else [inputs]
            same_shape = all(term.shape[1:].is_fully_defined() and term.shape == inputs.shape for term in terms)
            for place, op in reversed(list(enumerate(term.op for term in terms))):
                if op.type == "ExamplesNormalize" and not op.get_attr("cap") and (same_shape or len(terms) == 1):
                    shortcut = terms[:place] + terms[place + 1 :]
                    return ops.examples_normalize(*op.inputs, shortcut, epsilon=op.get_attr("epsilon"), cap=cap)
        return plain(inputs)

    return FastPath("ReLU inside batch norm", call)


tf.no_gradient("ExamplesMoments")


@tf.RegisterGradient("ExamplesNormalize")
def _gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor | None]:
    has_shortcut, ops = len(op.inputs) > 5, native.loaded("convnet")
    dy = tf.raw_ops.ReluGrad(gradients=dy, features=op.outputs[0]) if has_shortcut else dy
    cap = 0 if has_shortcut else op.get_attr("cap")
    found = ops.examples_normalize_grad(*op.inputs[:5], dy, epsilon=op.get_attr("epsilon"), cap=cap)
    return [*found, None, None, *[dy] * has_shortcut]


@tf.RegisterGradient("ExamplesNormalizeGrad")
def _second_gradient(op: Any, *upstream: tf.Tensor) -> list[tf.Tensor | None]:
    def plain(x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
        axes = list(range(x.shape.rank - 1))
        centred = x - tf.reduce_mean(x, axes)
        y = centred * tf.math.rsqrt(tf.reduce_mean(centred**2, axes) + op.get_attr("epsilon")) * scale + offset
        return tf.clip_by_value(y, 0, op.get_attr("cap")) if op.get_attr("cap") else y

    *of_inputs, of_dy = second_gradients(plain, op.inputs[:3], op.inputs[5], upstream)
    return [*of_inputs, None, None, of_dy]
