"""Faster and safer 2-D convolutions on CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

from ..cluster.topology import processor_features
from . import native
from .derivatives import register_pair
from .native import FastPath, Target

Convolve = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

# Winograd's G, applied to both axes of a 3 x 3 kernel at once.
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_KERNEL_TO_TILES = np.kron(_G, _G).astype(np.float32)
# With fewer channels or pixels than these, the transforms cost more than the multiplications they save.
_LEAST_CHANNELS = 32
_LEAST_PIXELS = 36


def fast_convolution(layer: keras.layers.Conv2D, target: Target) -> FastPath | None:
    if not target.on_cpu or layer.data_format != "channels_last" or layer.variable_dtype != "float32":
        return None
    name, convolve = "", layer.convolution_op
    ordinary = layer.groups == 1 and layer.dilation_rate == (1, 1)
    if ordinary and layer.kernel_size == (1, 1) and layer.strides != (1, 1) and layer.kernel.shape[2] % 16:
        name, convolve = "strided 1x1 convolution", _sampled_first(layer.strides)
    elif layer.compute_dtype == "bfloat16" and {"avx512_bf16", "amx_bf16"} & processor_features():
        return None
    elif ordinary and _suits_winograd(layer) and (ops := native.load("convnet", target)):
        name, convolve = "Winograd convolution", _winograd(ops, layer.convolution_op)
    elif layer.compute_dtype != "float32":
        name = "16-bit convolution through float32"
    if not name:
        return None
    plain = layer.call

    def call(inputs: tf.Tensor) -> tf.Tensor:
        # Without gradients the plain op fuses with what follows, and an exported graph stays portable.
        if layer.compute_dtype == "float32" and not could_possibly_record():
            return plain(inputs)
        # TensorFlow emulates 16-bit arithmetic slowly. Like an accelerator, this rounds the factors and the result.
        outputs = convolve(tf.cast(inputs, tf.float32), tf.cast(layer.kernel, tf.float32))
        outputs = tf.cast(outputs, layer.compute_dtype)
        return layer.activation(tf.nn.bias_add(outputs, layer.bias) if layer.use_bias else outputs)

    return FastPath(name, call)


def fast_depthwise(layer: keras.layers.DepthwiseConv2D, target: Target) -> FastPath | None:
    is_square = len(set(layer.kernel_size)) == len(set(layer.strides)) == 1
    settings = (layer.padding, layer.data_format, layer.depth_multiplier, layer.dilation_rate, layer.variable_dtype)
    if (
        not is_square
        or settings != ("same", "channels_last", 1, (1, 1), "float32")
        or not (ops := native.load("convnet", target))
    ):
        return None

    def call(inputs: tf.Tensor) -> tf.Tensor:
        x, kernel = tf.cast(inputs, tf.float32), tf.cast(layer.kernel, tf.float32)
        outputs = ops.examples_depthwise(x, kernel, stride=layer.strides[0])
        outputs.set_shape(layer.compute_output_shape(tuple(inputs.shape)))
        outputs = tf.cast(outputs, layer.compute_dtype)
        return layer.activation(tf.nn.bias_add(outputs, layer.bias) if layer.use_bias else outputs)

    return FastPath("native depthwise convolution", call)


def _plain_depthwise(stride: int, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")


register_pair("convnet", "ExamplesDepthwise", "stride", _plain_depthwise)


def _sampled_first(strides: tuple[int, int]) -> Convolve:
    """oneDNN writes out of bounds in the gradient of a strided 1 x 1 convolution whose channels fill no vector."""
    return lambda x, kernel: tf.nn.conv2d(x[:, :: strides[0], :: strides[1]], kernel, 1, "VALID")


def _suits_winograd(layer: keras.layers.Conv2D) -> bool:
    shape_fits = (layer.kernel_size, layer.strides, layer.padding) == ((3, 3), (1, 1), "same")
    return shape_fits and all(count >= _LEAST_CHANNELS and count % 16 == 0 for count in layer.kernel.shape[2:])


def _winograd(ops: Any, direct: Convolve) -> Convolve:
    """A quarter of the multiplications, as 36 matrix products between tile transforms."""

    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if (x.shape[1:3].num_elements() or _LEAST_PIXELS) < _LEAST_PIXELS:
            return direct(x, kernel)
        inputs, outputs = kernel.shape[2:]
        tiled_kernel = tf.reshape(tf.matmul(_KERNEL_TO_TILES, tf.reshape(kernel, [9, -1])), [36, inputs, outputs])
        products = tf.matmul(ops.examples_to_tiles(x, input_side=True), tiled_kernel)
        result = ops.examples_from_tiles(products, tf.concat([tf.shape(x)[:3], [outputs]], 0), input_side=False)
        result.set_shape([*x.shape[:3], outputs])
        return result

    return convolve


@tf.RegisterGradient("ExamplesToTiles")
def _to_tiles_gradient(op: Any, upstream: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(op.inputs[0])
    return native.loaded("convnet").examples_from_tiles(upstream, shape, input_side=op.get_attr("input_side"))


@tf.RegisterGradient("ExamplesFromTiles")
def _from_tiles_gradient(op: Any, upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
    return native.loaded("convnet").examples_to_tiles(upstream, input_side=op.get_attr("input_side")), None
