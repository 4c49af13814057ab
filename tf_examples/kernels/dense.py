"""Fast paths for layer norm, GELU and dropout. Their ops are in `csrc/dense_rows.h`, and compute in float32."""

from __future__ import annotations

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import second_gradients
from tf_examples.kernels.native import Target, storable
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.models.layers.attention import Nonlinearity


def fast_layer_norm(layer: keras.layers.LayerNormalization, target: Target) -> FastPath | None:
    """Return the fast path of a layer norm that has a scale and an offset. It serves for the last axis only."""
    is_usual = layer.center and layer.scale and not layer.rms_scaling
    if not is_usual or layer.variable_dtype != "float32":
        return None
    ops = native.load("dense", target)
    if not ops:
        return None

    def call(inputs: tf.Tensor) -> tf.Tensor:
        is_over_last_axis = layer.axis in (-1, [-1], [inputs.shape.rank - 1])
        if not is_over_last_axis:
            return plain_call(layer)(inputs)
        x = storable(inputs)
        outputs = ops.examples_layer_norm(x, layer.gamma.value, layer.beta.value, epsilon=layer.epsilon)
        return tf.cast(tf.cast(outputs, inputs.dtype), layer.compute_dtype)

    return FastPath("native layer norm", call)


@tf.RegisterGradient("ExamplesLayerNorm")
def _layer_norm_gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, ...]:
    x, scale, offset = op.inputs
    return native.loaded("dense").examples_layer_norm_grad(x, scale, offset, dy, epsilon=op.get_attr("epsilon"))


@tf.RegisterGradient("ExamplesLayerNormGrad")
def _layer_norm_second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor]:
    def layer_norm(x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
        values = tf.cast(x, tf.float32)
        centred = values - tf.reduce_mean(values, -1, keepdims=True)
        variance = tf.reduce_mean(centred**2, -1, keepdims=True)
        return tf.cast(centred * tf.math.rsqrt(variance + op.get_attr("epsilon")) * scale + offset, x.dtype)

    *inputs, dy = op.inputs
    return second_gradients(layer_norm, inputs, dy, upstream)


def fast_gelu(layer: Nonlinearity, target: Target) -> FastPath | None:
    """Return the fast path of the exact GELU, or of its approximation by tanh."""
    if not layer.function.startswith("gelu") or layer.variable_dtype != "float32":
        return None
    ops = native.load("dense", target)
    if not ops:
        return None

    def call(inputs: tf.Tensor) -> tf.Tensor:
        outputs = ops.examples_gelu(storable(inputs), approximate=layer.function == "gelu_new")
        return tf.cast(outputs, inputs.dtype)

    return FastPath("native GELU", call)


@tf.RegisterGradient("ExamplesGelu")
def _gelu_gradient(op: tf.Operation, dy: tf.Tensor) -> tf.Tensor:
    return native.loaded("dense").examples_gelu_grad(op.inputs[0], dy, approximate=op.get_attr("approximate"))


@tf.RegisterGradient("ExamplesGeluGrad")
def _gelu_second_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    def gelu(x: tf.Tensor) -> tf.Tensor:
        return tf.nn.gelu(x, op.get_attr("approximate"))

    x, dy = op.inputs
    return second_gradients(gelu, [x], dy, [upstream])


def fast_dropout(layer: keras.layers.Dropout, target: Target) -> FastPath | None:
    """Return the fast path of dropout. It stores no mask: the gradient draws the same one again from the seed."""
    is_usual = 0 < layer.rate < 1 and layer.noise_shape is None
    if not is_usual or layer.variable_dtype != "float32":
        return None
    ops = native.load("dense", target)
    if not ops:
        return None

    def call(inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return inputs
        outputs = ops.examples_dropout(storable(inputs), next_seed(layer), rate=layer.rate)
        return tf.cast(outputs, inputs.dtype)

    return FastPath("native dropout", call)


def next_seed(layer: keras.layers.Dropout) -> tf.Tensor:
    """Advance the layer's own generator, and return its seed as the native ops take it, [2] int32."""
    return tf.cast(layer.seed_generator.next(), tf.int32)


@tf.RegisterGradient("ExamplesDropout")
def _dropout_gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, None]:
    _, seed = op.inputs
    return native.loaded("dense").examples_dropout(dy, seed, rate=op.get_attr("rate")), None
