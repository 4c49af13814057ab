"""Chooses the fast path of a 2-D or 3-D convolution on a CPU.

Where the native op of `products.py` is faster than TensorFlow's, it is used. What is left to TensorFlow goes through
`onednn_layers.py`, on the processors that need it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_examples.distributed.topology import has_bfloat16_instructions
from tf_examples.kernels import fusion, native, onednn, onednn_layers
from tf_examples.kernels.native import Target
from tf_examples.kernels.onednn_layers import through_float32
from tf_examples.kernels.overrides import FastPath, takes_only_weight_gradients
from tf_examples.kernels.products import Product, Windows
from tf_examples.kernels.stages import LINEAR, RELU, SWISH, Stage, known_activation, swish

# With fewer filters, or with fewer channels in any but a stem, copying overlapping windows costs so much that oneDNN
# is faster.
_LEAST_CHANNELS = 32
_MOST_CHANNELS_OF_A_STEM = 4
# The floats in oneDNN's widest vector.
_VECTOR_CHANNELS = 16


def fast_convolution(layer: keras.layers.Conv2D | keras.layers.Conv3D, target: Target) -> FastPath | None:
    """Return the first of several fast paths that suits the layer."""
    if not _is_usual(layer, target):
        return None
    is_undilated = max(layer.dilation_rate) == 1
    if (
        is_undilated
        and _native_is_faster(layer, layer.kernel.shape[-2] * layer.groups)
        and native.load("convnet", target)
    ):
        return product_path("native convolution", layer, _windows_of(layer, layer.groups), lambda: layer.kernel)

    rearranged = onednn_layers.rearranged_convolution(layer, target)
    if is_undilated and layer.groups == 1 and _overruns_in_onednn(layer):
        sample_first = functools.partial(_sample_then_convolve, layer.strides, rearranged is not None)
        return _path_through_float32("strided 1x1 convolution", layer, sample_first)
    if layer.compute_dtype != "float32" and not has_16_bit_hardware(layer):
        convolve = functools.partial(onednn_layers.convolve, layer) if rearranged else layer.convolution_op
        return _path_through_float32("16-bit convolution through float32", layer, convolve)
    return rearranged


def fast_transposed_convolution(
    layer: keras.layers.Conv2DTranspose | keras.layers.Conv3DTranspose, target: Target
) -> FastPath | None:
    """Return the fast path of a transposed convolution, which is the input gradient of an ordinary one."""
    is_supported = _is_usual(layer, target) and max(layer.dilation_rate) == 1 and layer.output_padding is None
    if not is_supported or not _native_is_faster(layer, layer.kernel.shape[-1]) or not native.load("convnet", target):
        return onednn_layers.rearranged_transposed_convolution(layer, target)

    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        shape = tf.stack([onednn.axis_size(x, 0), *onednn_layers.transposed_sizes(layer, x), layer.filters])
        outputs = _windows_of(layer).input_gradient(kernel, x, shape)
        outputs.set_shape(layer.compute_output_shape(tuple(x.shape)))
        return outputs

    return _path_through_float32("native convolution", layer, convolve)


def fast_depthwise(layer: keras.layers.DepthwiseConv2D, target: Target) -> FastPath | None:
    """Return the fast path of a depthwise convolution."""
    if not _has_native_depthwise(layer, target):
        return onednn_layers.rearranged_depthwise(layer, target)
    windows = _windows_of(layer, groups=layer.kernel.shape[2])
    return product_path("native depthwise convolution", layer, windows, lambda: _as_groups(layer.kernel))


def fast_separable(layer: keras.layers.SeparableConv2D, target: Target) -> FastPath | None:
    """Return the fast path of a depthwise convolution that is followed by a 1 x 1 one."""
    if not _has_native_depthwise(layer, target) or layer.compute_dtype != "float32":
        return onednn_layers.rearranged_separable(layer, target)
    windows = _windows_of(layer, groups=layer.depthwise_kernel.shape[2])
    pointwise = product_path("native depthwise convolution", layer, Windows((1, 1)), lambda: layer.pointwise_kernel)

    def call(inputs: tf.Tensor) -> tf.Tensor:
        x, before = fusion.stage_before(inputs)
        return pointwise.call(Product(x, _as_groups(layer.depthwise_kernel), windows, before).run().values)

    return FastPath(pointwise.name, call)


def product_path(name: str, layer: keras.Layer, windows: Windows, read_kernel: Callable[[], Any]) -> FastPath:
    """Return the path of a convolution or a dense layer through the native op, which has to be loaded.

    Args:
        name: The path's name.
        layer: Has the bias and the activation.
        windows: How the kernel moves.
        read_kernel: Returns the kernel, [*taps, channels of one group, filters].
    """

    def alone(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return Product(x, kernel, windows).run().values

    def call(inputs: tf.Tensor) -> tf.Tensor:
        if layer.compute_dtype != "float32":
            return through_float32(layer, alone, inputs, read_kernel())
        # It is read at each call, since a user may take a softmax away to get at the logits.
        activation = known_activation(layer.activation)
        is_complete = activation in (RELU, LINEAR)
        x, before = fusion.stage_before(inputs)
        bias = [tf.convert_to_tensor(layer.bias)] if layer.use_bias else []
        after = Stage(bias, activation=RELU if activation == RELU else LINEAR)
        has_moments = is_complete and takes_only_weight_gradients() and fusion.feeds_batch_norm(layer)
        outputs = Product(x, tf.convert_to_tensor(read_kernel()), windows, before, after, has_moments).run().values
        if is_complete:
            return outputs
        return swish(outputs) if activation == SWISH else layer.activation(outputs)

    return FastPath(name, call)


def has_16_bit_hardware(layer: keras.Layer) -> bool:
    """Return whether oneDNN multiplies in this layer's type faster than the native ops do in float32."""
    return layer.compute_dtype == "bfloat16" and not onednn.lacks_vector_code() and has_bfloat16_instructions()


def _path_through_float32(name: str, layer: keras.Layer, convolve: onednn_layers.Product) -> FastPath:
    def call(inputs: tf.Tensor) -> tf.Tensor:
        return through_float32(layer, convolve, inputs, layer.kernel)

    return FastPath(name, call)


def _windows_of(layer: keras.Layer, groups: int = 1) -> Windows:
    return Windows(tuple(layer.strides), layer.padding == "same", groups)


def _as_groups(depthwise_kernel: keras.Variable) -> tf.Tensor:
    """From [height, width, channels, 1] to the same values as [height, width, 1, channels]."""
    height, width, channels, _ = depthwise_kernel.shape
    return tf.reshape(depthwise_kernel, [height, width, 1, channels])


def _is_usual(layer: keras.Layer, target: Target) -> bool:
    return target.on_cpu and layer.variable_dtype == "float32" and layer.data_format == "channels_last"


def _has_native_depthwise(layer: keras.Layer, target: Target) -> bool:
    is_simple = layer.depth_multiplier == 1 and max(layer.dilation_rate) == 1
    return _is_usual(layer, target) and is_simple and bool(native.load("convnet", target))


def _native_is_faster(layer: keras.Layer, channels: int) -> bool:
    if has_16_bit_hardware(layer):
        return False
    windows_overlap = any(taps > stride for taps, stride in zip(layer.kernel_size, layer.strides, strict=True))
    has_enough_channels = channels >= _LEAST_CHANNELS or channels <= _MOST_CHANNELS_OF_A_STEM
    return not windows_overlap or (has_enough_channels and layer.filters >= _LEAST_CHANNELS)


def _overruns_in_onednn(layer: keras.Layer) -> bool:
    """oneDNN writes out of bounds in the gradient of a strided 1 x 1 convolution whose channels fill no vector."""
    is_strided_pointwise = layer.kernel_size == (1, 1) and layer.strides != (1, 1)
    return is_strided_pointwise and layer.kernel.shape[2] % _VECTOR_CHANNELS != 0


def _sample_then_convolve(strides: tuple[int, int], rearrange: bool, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    samples = x[:, :: strides[0], :: strides[1]]
    if rearrange:
        return onednn.convolve(samples, kernel, strides=[1, 1], padding="valid", dilations=[1, 1])
    return tf.nn.conv2d(samples, kernel, 1, "VALID")
