"""Fast paths for the pooling and the product of squeeze-and-excitation. Their ops are in `csrc/convnet_gates.h`.

TensorFlow's own ops broadcast slowly, and take five passes over the images for these gradients where two will do.
"""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.private_apis import keras_mask


def fast_global_average(layer: keras.layers.GlobalAveragePooling2D, target: Target) -> FastPath | None:
    """Return the fast path of the mean over each image's pixels."""
    if layer.data_format != "channels_last" or not native.is_wanted(target):
        return None

    def call(inputs: tf.Tensor) -> tf.Tensor:
        if not native.is_loaded("convnet") or not _are_images(inputs):
            return plain_call(layer)(inputs)
        shape = tf.shape(inputs)
        means = native.loaded("convnet").examples_pixel_sums([inputs]) / tf.cast(shape[1] * shape[2], tf.float32)
        return tf.reshape(means, [shape[0], 1, 1, inputs.shape[3]]) if layer.keepdims else means

    return FastPath("native gates", call)


def fast_multiply(layer: keras.layers.Multiply, target: Target) -> FastPath | None:
    """Return the fast path of images times a gate, [batch, 1, 1, channels]. Any other product stays as it is."""
    if not native.is_wanted(target):
        return None

    def call(inputs: list[Any]) -> tf.Tensor:
        if not native.is_loaded("convnet") or len(inputs) != 2 or not all(map(_are_images, inputs)):
            return plain_call(layer)(inputs)
        x, gate = inputs
        # Batches of unknown size might have to be broadcast.
        if x.shape[0] is None or gate.shape != (x.shape[0], 1, 1, x.shape[3]):
            return plain_call(layer)(inputs)
        return native.loaded("convnet").examples_gate(x, tf.squeeze(gate, [1, 2]))

    return FastPath("native gates", call)


def _are_images(x: Any) -> bool:
    """Whether x is float32, [batch, height, width, channels], and has no Keras mask."""
    is_usual = isinstance(x, tf.Tensor) and x.dtype == tf.float32 and x.shape.rank == 4 and bool(x.shape[3])
    return is_usual and keras_mask(x) is None


@tf.RegisterGradient("ExamplesGate")
def _gate_gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x, gate = op.inputs
    ops = native.loaded("convnet")
    return ops.examples_gate(dy, gate), ops.examples_pixel_sums([dy, x])


@tf.RegisterGradient("ExamplesSpread")
def _spread_gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[None, tf.Tensor]:
    return None, native.loaded("convnet").examples_pixel_sums([dy])


@tf.RegisterGradient("ExamplesPixelSums")
def _sums_gradient(op: tf.Operation, dy: tf.Tensor) -> list[tf.Tensor]:
    ops = native.loaded("convnet")
    if len(op.inputs) == 1:
        return [ops.examples_spread(op.inputs[0], dy)]
    first, second = op.inputs
    return [ops.examples_gate(second, dy), ops.examples_gate(first, dy)]
