"""Fast paths for batch norm, for the activation that follows it, and for instance norm.

On a CPU they use the ops of `stages.py`. Elsewhere batch norm uses TensorFlow's fused op, which Keras 3
no longer calls.
"""

from __future__ import annotations

import math
from typing import TypeAlias

import keras
import tensorflow as tf

from tf_examples.kernels import fusion, native
from tf_examples.kernels.lists import PLAIN_LISTS, Lists, NativeLists
from tf_examples.kernels.native import Target, storable
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.kernels.stages import LINEAR, SWISH, Activation, Kind, Stage, known_activation, moments, swish
from tf_examples.models.layers.normalization import InstanceNorm
from tf_examples.precision import keep_float32

ActivationLayer: TypeAlias = keras.layers.Activation | keras.layers.ReLU | keras.layers.LeakyReLU


def scale_and_offset(layer: keras.layers.BatchNormalization) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the layer's gamma and beta, each [channels]. Ones or zeros stand in for one that it does not have."""
    shape = layer.moving_mean.shape
    scale = tf.convert_to_tensor(layer.gamma) if layer.scale else tf.ones(shape)
    offset = tf.convert_to_tensor(layer.beta) if layer.center else tf.zeros(shape)
    return scale, offset


@keep_float32()
def update_moving_statistics(
    layer: keras.layers.BatchNormalization, mean: tf.Tensor, variance: tf.Tensor, lists: Lists = PLAIN_LISTS
) -> None:
    """Move the layer's averages towards a batch's mean and biased variance, each [channels], as Keras does."""
    new_mean, new_variance = lists.mix(_moving_statistics(layer), [mean, variance], layer.momentum, 1 - layer.momentum)
    layer.moving_mean.assign(new_mean)
    layer.moving_variance.assign(new_variance)


def _moving_statistics(layer: keras.layers.BatchNormalization) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(layer.moving_mean), tf.convert_to_tensor(layer.moving_variance)]


def fast_batch_norm(layer: keras.layers.BatchNormalization, target: Target) -> FastPath | None:
    """Return the fast path of a batch norm over the last axis. It serves where there is no mask."""
    rank = layer.input_spec.ndim
    # Older releases of Keras have no batch renormalisation.
    is_usual = not layer.synchronized and not getattr(layer, "renorm", False)
    if not is_usual or layer.axis not in (-1, rank - 1) or layer.variable_dtype != "float32":
        return None
    if native.load("convnet", target) and native.load("dense", target):
        return _native_batch_norm(layer)
    return _fused_batch_norm(layer) if rank == 4 else None


def _native_batch_norm(layer: keras.layers.BatchNormalization) -> FastPath:
    may_repeat_product = not fusion.shares_its_input(layer)

    def call(inputs: tf.Tensor, training: bool | None = None, mask: tf.Tensor | None = None) -> tf.Tensor:
        if mask is not None:
            return plain_call(layer)(inputs, training=training, mask=mask)
        x = storable(inputs)
        outputs = None
        if training and layer.trainable:
            x, mean, variance = fusion.moments_so_far(x) or moments(x)
            update_moving_statistics(layer, mean, variance, NativeLists())
            stage = Stage([*scale_and_offset(layer), mean, variance], layer.epsilon)
        else:
            stage = Stage([*scale_and_offset(layer), *_moving_statistics(layer)], layer.epsilon)
            outputs = fusion.product_with_stage(x, stage) if may_repeat_product else None
        return tf.cast(stage.apply(x) if outputs is None else outputs, layer.compute_dtype)

    return FastPath("native batch norm", call)


def _fused_batch_norm(layer: keras.layers.BatchNormalization) -> FastPath:
    def call(inputs: tf.Tensor, training: bool | None = None, mask: tf.Tensor | None = None) -> tf.Tensor:
        if mask is not None or not (training and layer.trainable):
            return plain_call(layer)(inputs, training=training, mask=mask)
        scale, offset = scale_and_offset(layer)
        unused = tf.constant([])
        fused = tf.raw_ops.FusedBatchNormV3(
            x=inputs, scale=scale, offset=offset, mean=unused, variance=unused, epsilon=layer.epsilon
        )
        # The op reports the unbiased variance, and Keras tracks the biased one.
        count = tf.cast(tf.reduce_prod(tf.shape(inputs)[:3]), tf.float32)
        with keep_float32():
            variance = fused.batch_variance * ((count - 1) / count)
        update_moving_statistics(layer, fused.batch_mean, variance)
        return tf.cast(fused.y, layer.compute_dtype)

    return FastPath("fused batch norm", call)


def fast_instance_norm(layer: InstanceNorm, target: Target) -> FastPath | None:
    """Return the fast path of instance norm, which is batch norm on each example alone. It needs a known batch size."""
    if layer.variable_dtype != "float32" or not native.load("convnet", target):
        return None

    def normalize(example: tf.Tensor) -> tf.Tensor:
        example, mean, variance = moments(example)
        return Stage([layer.gamma.value, layer.beta.value, mean, variance], layer.epsilon).apply(example)

    def call(inputs: tf.Tensor) -> tf.Tensor:
        if inputs.shape[0] is None:
            return plain_call(layer)(inputs)
        x = storable(inputs)
        outputs = normalize(x) if x.shape[0] == 1 else tf.stack([normalize(example) for example in tf.unstack(x)])
        return tf.cast(outputs, inputs.dtype)

    return FastPath("native instance norm", call)


def fast_activation(layer: ActivationLayer, target: Target) -> FastPath | None:
    """Return the fast path of a ReLU or a swish, which joins the native op before it, with any shortcut between."""
    if _activation_of(layer) in (None, LINEAR) or not native.is_wanted(target):
        return None
    may_repeat_product = not fusion.shares_its_input(layer)

    def call(inputs: tf.Tensor) -> tf.Tensor:
        # A user may have changed it since, as guided backpropagation does.
        activation = _activation_of(layer)
        if activation is None or activation == LINEAR:
            return plain_call(layer)(inputs)
        outputs = fusion.activated(inputs, activation, may_repeat_product)
        if outputs is not None:
            return outputs
        if activation == SWISH and native.is_loaded("convnet") and _is_float32_table(inputs):
            return swish(inputs)
        return plain_call(layer)(inputs)

    return FastPath("fused activation", call)


def _is_float32_table(x: tf.Tensor) -> bool:
    return isinstance(x, tf.Tensor) and x.dtype == tf.float32 and (x.shape.rank or 0) >= 2 and bool(x.shape[-1])


def _activation_of(layer: ActivationLayer) -> Activation | None:
    if isinstance(layer, keras.layers.Activation):
        return known_activation(layer.activation)
    if isinstance(layer, keras.layers.LeakyReLU):
        return Activation(Kind.LEAKY_RELU, layer.negative_slope)
    if layer.negative_slope or layer.threshold:
        return None
    return Activation(Kind.RELU, math.inf if layer.max_value is None else layer.max_value)
