"""Fast paths for rescaling and cropping images. They are TensorFlow's own ops, chosen to suit a CPU."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf

from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath, plain_call


def fast_rescaling(layer: keras.layers.Rescaling, target: Target) -> FastPath | None:
    """Return the fast path of a rescaling that has a scale and an offset for each channel.

    Broadcasting over three channels uses no vector instructions, so this path rescales whole rows of pixels at a time.
    """
    is_per_channel = np.ndim(layer.scale) == 1 and np.ndim(layer.offset) == 1
    if not target.on_cpu or not is_per_channel:
        return None

    def call(inputs: tf.Tensor) -> tf.Tensor:
        is_image = inputs.shape.rank == 4 and keras.config.image_data_format() == "channels_last"
        if not is_image or not inputs.shape[2:].is_fully_defined():
            return plain_call(layer)(inputs)
        row_shape = inputs.shape[2:]
        scale = tf.cast(np.broadcast_to(layer.scale, row_shape), layer.compute_dtype)
        offset = tf.cast(np.broadcast_to(layer.offset, row_shape), layer.compute_dtype)
        return tf.cast(inputs, layer.compute_dtype) * scale + offset

    return FastPath("rescaling by rows", call)


def fast_cropping(layer: keras.layers.Cropping2D, target: Target) -> FastPath | None:
    """Return the fast path of cropping.

    The gradient of `tf.slice` is a padding, which is several times as fast as that of Keras's strided slice.
    """
    if not target.on_cpu or layer.data_format != "channels_last":
        return None
    (top, bottom), (left, right) = layer.cropping

    def call(inputs: tf.Tensor) -> tf.Tensor:
        static_shape = layer.compute_output_shape(tuple(inputs.shape))
        shape = tf.shape(inputs) - [0, top + bottom, left + right, 0]
        outputs = tf.slice(inputs, [0, top, left, 0], shape)
        outputs.set_shape(static_shape)
        return outputs

    return FastPath("cropping by a slice", call)
