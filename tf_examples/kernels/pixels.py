"""The same results as Keras's layers, from ops that suit a CPU better."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf

from tf_examples.kernels.native import FastPath, Target


def fast_rescaling(layer: keras.layers.Rescaling, target: Target) -> FastPath | None:
    """Whole rows of pixels at a time: broadcasting over three channels uses no vector instructions."""
    if not target.on_cpu or not np.ndim(layer.scale) == np.ndim(layer.offset) == 1:
        return None
    plain = layer.call

    def call(inputs: tf.Tensor) -> tf.Tensor:
        is_last = keras.config.image_data_format() == "channels_last"
        if not is_last or inputs.shape.rank != 4 or not inputs.shape[2:].is_fully_defined():
            return plain(inputs)
        scale, offset = (
            tf.cast(np.broadcast_to(values, inputs.shape[2:]), layer.compute_dtype)
            for values in (layer.scale, layer.offset)
        )
        return tf.cast(inputs, layer.compute_dtype) * scale + offset

    return FastPath("rescaling by rows", call)


def fast_cropping(layer: keras.layers.Cropping2D, target: Target) -> FastPath | None:
    """The gradient of a slice is a padding, which is several times as fast as that of Keras's strided slice."""
    if not target.on_cpu or layer.data_format != "channels_last":
        return None
    (top, bottom), (left, right) = layer.cropping

    def call(inputs: tf.Tensor) -> tf.Tensor:
        shape = layer.compute_output_shape(tuple(inputs.shape))
        outputs = tf.slice(inputs, [0, top, left, 0], tf.shape(inputs) - [0, top + bottom, left + right, 0])
        outputs.set_shape(shape)
        return outputs

    return FastPath("cropping by a slice", call)
