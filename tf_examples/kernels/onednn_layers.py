"""Calls for Keras's convolution layers that keep clear of oneDNN's scalar code. `onednn.py` explains the cases."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_examples.kernels import onednn
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.models.layers.convolution import GroupedConv2D

# Computes a layer's outputs, before its bias, from the inputs and the kernel. Both are float32.
Product = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_NAME = "convolution rearranged for oneDNN"


def through_float32(layer: keras.Layer, product: Product, inputs: tf.Tensor, kernel: Any) -> tf.Tensor:
    """A convolution layer's outputs, with its bias and activation, and with `product` computed in float32.

    TensorFlow emulates 16-bit arithmetic slowly. Like an accelerator, this rounds only the factors and the result.
    """
    outputs = product(tf.cast(inputs, tf.float32), tf.cast(kernel, tf.float32))
    outputs = tf.cast(outputs, layer.compute_dtype)
    if layer.use_bias:
        outputs = tf.nn.bias_add(outputs, layer.bias)
    return layer.activation(outputs)


def needs_rearranging(layer: keras.Layer, target: Target) -> bool:
    """Whether this convolution layer may reach the scalar code here. Keras gives channels-first layers to XLA."""
    is_usual = layer.variable_dtype == "float32" and layer.data_format == "channels_last"
    return target.on_cpu and is_usual and onednn.lacks_vector_code()


def convolve(layer: keras.Layer, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """What `layer.convolution_op` gives. Inputs that oneDNN handles well go to that method as they are."""
    if layer.padding == "causal":
        history = layer.dilation_rate[0] * (layer.kernel_size[0] - 1)
        x = tf.pad(x, [[0, 0], [history, 0], [0, 0]])
        return onednn.convolve(x, kernel, layer.strides, "valid", layer.dilation_rate)
    has_one_batch_axis = x.shape.rank == layer.rank + 2
    if not has_one_batch_axis or not _is_slow(layer, x):
        return layer.convolution_op(x, kernel)
    if isinstance(layer, GroupedConv2D):
        blocks = layer.diagonal_blocks(x, kernel)
        return tf.concat([onednn.convolve(*block, layer.strides, layer.padding, [1, 1]) for block in blocks], -1)
    return onednn.convolve(x, kernel, layer.strides, layer.padding, layer.dilation_rate)


def _is_slow(layer: keras.Layer, x: tf.Tensor) -> bool:
    return onednn.is_slow(x.shape, layer.kernel_size, layer.padding, layer.dilation_rate)


def rearranged_convolution(layer: keras.Layer, target: Target) -> FastPath | None:
    """For Conv1D, Conv2D and Conv3D."""
    is_compiled_by_keras = layer.groups > 1 and not isinstance(layer, GroupedConv2D)
    if is_compiled_by_keras or not needs_rearranging(layer, target):
        return None

    def product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return convolve(layer, x, kernel)

    def call(inputs: tf.Tensor) -> tf.Tensor:
        if layer.compute_dtype == "float32" and not _is_slow(layer, inputs):
            return plain_call(layer)(inputs)
        return through_float32(layer, product, inputs, layer.kernel)

    return FastPath(_NAME, call)


def rearranged_transposed_convolution(layer: keras.Layer, target: Target) -> FastPath | None:
    """For Conv1DTranspose, Conv2DTranspose and Conv3DTranspose."""
    if not needs_rearranging(layer, target):
        return None

    def product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        sizes = transposed_sizes(layer, x)
        outputs = onednn.convolve_transposed(x, kernel, sizes, layer.strides, layer.padding, layer.dilation_rate)
        outputs.set_shape(layer.compute_output_shape(tuple(x.shape)))
        return outputs

    def call(inputs: tf.Tensor) -> tf.Tensor:
        if layer.compute_dtype == "float32" and not _is_slow(layer, inputs):
            return plain_call(layer)(inputs)
        return through_float32(layer, product, inputs, layer.kernel)

    return FastPath(_NAME, call)


def transposed_sizes(layer: keras.Layer, x: tf.Tensor) -> list[Any]:
    """The spatial sizes of a transposed convolution's outputs. Each further input pixel adds one stride."""
    some_size = max(layer.kernel_size)
    some_shape = (1, *[some_size] * layer.rank, x.shape[-1])
    known_sizes = layer.compute_output_shape(some_shape)[1:-1]
    sizes = []
    for axis, (known_size, stride) in enumerate(zip(known_sizes, layer.strides, strict=True), 1):
        sizes.append(known_size + (onednn.axis_size(x, axis) - some_size) * stride)
    return sizes


def rearranged_depthwise(layer: keras.Layer, target: Target) -> FastPath | None:
    """For DepthwiseConv1D and DepthwiseConv2D."""
    if not needs_rearranging(layer, target):
        return None

    def product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return onednn.convolve_depthwise(x, kernel, layer.strides, layer.padding, layer.dilation_rate)

    def call(inputs: tf.Tensor) -> tf.Tensor:
        return through_float32(layer, product, inputs, layer.kernel)

    return FastPath(_NAME, call)


def rearranged_separable(layer: keras.Layer, target: Target) -> FastPath | None:
    """For SeparableConv1D and SeparableConv2D."""
    if not needs_rearranging(layer, target):
        return None
    ones = [1] * layer.rank

    def product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        x = onednn.convolve_depthwise(x, kernel, layer.strides, layer.padding, layer.dilation_rate)
        return onednn.convolve(x, tf.cast(layer.pointwise_kernel, tf.float32), ones, "valid", ones)

    def call(inputs: tf.Tensor) -> tf.Tensor:
        return through_float32(layer, product, inputs, layer.depthwise_kernel)

    return FastPath(_NAME, call)
