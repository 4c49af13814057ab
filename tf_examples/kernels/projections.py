"""Fast paths for dense layers, and for the scores of a vocabulary."""

from __future__ import annotations

import math

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.convolution import has_16_bit_hardware, product_path
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.kernels.products import Windows
from tf_examples.models.layers.embeddings import TiedLogits

# A model with only smaller layers would wait longer for the compiler than it gains.
_FEWEST_WEIGHTS = 64 * 64


def fast_dense(layer: keras.layers.Dense, target: Target) -> FastPath | None:
    """Return the fast path of a dense layer that is not tiny."""
    is_usual = layer.variable_dtype == "float32" and layer.quantization_mode is None
    if not is_usual or math.prod(layer.kernel.shape) < _FEWEST_WEIGHTS or has_16_bit_hardware(layer):
        return None
    if not native.load("convnet", target):
        return None
    multiply = product_path("native dense", layer, Windows(), lambda: layer.kernel).call

    def call(inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        # It may be sparse or ragged.
        if not isinstance(inputs, tf.Tensor) or inputs.shape.rank is None or inputs.dtype != layer.compute_dtype:
            return plain_call(layer)(inputs, training=training)
        return multiply(inputs)

    return FastPath("native dense", call)


def fast_tied_logits(layer: TiedLogits, target: Target) -> FastPath | None:
    """Return the fast path of a vocabulary's scores. Neither the table nor its gradient is transposed in memory."""
    if has_16_bit_hardware(layer) or layer.variable_dtype != "float32" or not native.load("convnet", target):
        return None

    def call(x: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
        vocab_size = table.shape[0]
        shape = tf.concat([tf.shape(x)[:-1], [vocab_size]], axis=0)
        logits = Windows().input_gradient(tf.cast(table, tf.float32), tf.cast(x, tf.float32), shape)
        logits.set_shape([*x.shape[:-1], vocab_size])
        return logits

    return FastPath("native dense", call)
