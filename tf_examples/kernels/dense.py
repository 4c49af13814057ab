"""Native layer norm, GELU and dropout, for training on CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import register_pair
from tf_examples.kernels.native import FastPath, Target
from tf_examples.models.layers.attention import Nonlinearity


def _in_float32(work: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[tf.Tensor], tf.Tensor]:
    return lambda inputs: tf.cast(work(tf.cast(inputs, tf.float32)), inputs.dtype)


def fast_layer_norm(layer: keras.layers.LayerNormalization, target: Target) -> FastPath | None:
    usual = layer.center and layer.scale and not layer.rms_scaling
    if not usual or layer.variable_dtype != "float32" or not (ops := native.load("dense", target)):
        return None
    normalise = _in_float32(
        lambda x: ops.examples_layer_norm(x, layer.gamma.value, layer.beta.value, epsilon=layer.epsilon)
    )
    plain = layer.call

    def call(inputs: tf.Tensor) -> tf.Tensor:
        over_last = layer.axis in (-1, [-1], [inputs.shape.rank - 1])
        return tf.cast(normalise(inputs), layer.compute_dtype) if over_last else plain(inputs)

    return FastPath("native layer norm", call)


def fast_gelu(layer: Nonlinearity, target: Target) -> FastPath | None:
    if (
        not layer.function.startswith("gelu")
        or layer.variable_dtype != "float32"
        or not (ops := native.load("dense", target))
    ):
        return None
    return FastPath(
        "native GELU", _in_float32(lambda x: ops.examples_gelu(x, approximate=layer.function == "gelu_new"))
    )


def next_seed(layer: keras.layers.Dropout) -> tf.Tensor:
    return tf.cast(layer.seed_generator.next(), tf.int32)


def fast_dropout(layer: keras.layers.Dropout, target: Target) -> FastPath | None:
    usual = 0 < layer.rate < 1 and layer.noise_shape is None and layer.variable_dtype == "float32"
    if not usual or not (ops := native.load("dense", target)):
        return None
    drop = _in_float32(lambda x: ops.examples_dropout(x, next_seed(layer), rate=layer.rate))
    return FastPath("native dropout", lambda inputs, training=False: drop(inputs) if training else inputs)


def _plain_layer_norm(epsilon: float, x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred**2, -1, keepdims=True) + epsilon) * scale + offset


register_pair("dense", "ExamplesLayerNorm", "epsilon", _plain_layer_norm)
register_pair("dense", "ExamplesGelu", "approximate", lambda approximate, x: tf.nn.gelu(x, approximate))


@tf.RegisterGradient("ExamplesDropout")
def _dropout_gradient(op: Any, dy: tf.Tensor) -> tuple[tf.Tensor, None]:
    return native.loaded("dense").examples_dropout(dy, op.inputs[1], rate=op.get_attr("rate")), None
