"""Chooses the fast path of a 2-D or 3-D convolution on a CPU.

Where a native op of `csrc/convnet.cc` is faster than TensorFlow's, it is used. What is left to TensorFlow goes through
`onednn_layers.py`, on the processors that need it.
"""

from __future__ import annotations

import functools

import keras
import tensorflow as tf

from tf_examples.distributed.topology import processor_features
from tf_examples.kernels import native, onednn, onednn_layers
from tf_examples.kernels.derivatives import second_gradients
from tf_examples.kernels.native import Ops, Target
from tf_examples.kernels.onednn_layers import Product, through_float32
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.private_apis import is_recording_gradients, needs_input_gradient

# With fewer, copying overlapping windows costs so much that oneDNN is faster.
_LEAST_CHANNELS = 32
# The floats in oneDNN's widest vector.
_VECTOR_CHANNELS = 16
_BFLOAT16_FEATURES = {"avx512_bf16", "amx_bf16"}


def fast_convolution(layer: keras.layers.Conv2D | keras.layers.Conv3D, target: Target) -> FastPath | None:
    """Return the first of several fast paths that suits the layer."""
    if not _is_usual(layer, target):
        return None
    rearranged = onednn_layers.rearranged_convolution(layer, target)
    is_dense = layer.groups == 1 and max(layer.dilation_rate) == 1

    ops = native.load("convnet", target) if is_dense and _native_is_faster(layer) else None
    if ops:
        convolve = functools.partial(ops.examples_convolve, strides=list(layer.strides), same=layer.padding == "same")
        return _training_path("native convolution", layer, convolve, rearranged, ops)

    if is_dense and _overruns_in_onednn(layer):
        sample_first = functools.partial(_sample_then_convolve, layer.strides, rearranged is not None)
        return _training_path("strided 1x1 convolution", layer, sample_first, rearranged)

    convolve_in_tensorflow = functools.partial(onednn_layers.convolve, layer) if rearranged else layer.convolution_op
    if layer.compute_dtype != "float32" and not _has_16_bit_hardware(layer):
        return _training_path("16-bit convolution through float32", layer, convolve_in_tensorflow, rearranged)

    # oneDNN's own gradient of a kernel with its bias is several times as slow as that of the kernel alone.
    # But a model with only narrow layers would wait longer for the compiler than it gains.
    ops = native.load("convnet", target) if layer.filters >= _LEAST_CHANNELS and _has_bias_and_relu(layer) else None
    if ops:
        return _training_path("native bias and ReLU", layer, convolve_in_tensorflow, rearranged, ops)
    return rearranged


def fast_transposed_convolution(
    layer: keras.layers.Conv2DTranspose | keras.layers.Conv3DTranspose, target: Target
) -> FastPath | None:
    """Return the fast path of a transposed convolution, which is the input gradient of an ordinary one."""
    rearranged = onednn_layers.rearranged_transposed_convolution(layer, target)
    is_supported = _is_usual(layer, target) and max(layer.dilation_rate) == 1 and layer.output_padding is None
    ops = native.load("convnet", target) if is_supported and _native_is_faster(layer) else None
    if not ops:
        return rearranged

    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        shape = tf.stack([onednn.axis_size(x, 0), *onednn_layers.transposed_sizes(layer, x), layer.filters])
        outputs = ops.examples_convolve_input(
            kernel, x, shape, strides=list(layer.strides), same=layer.padding == "same"
        )
        outputs.set_shape(layer.compute_output_shape(tuple(x.shape)))
        return outputs

    return _training_path("native convolution", layer, convolve, rearranged, ops)


def fast_depthwise(layer: keras.layers.DepthwiseConv2D, target: Target) -> FastPath | None:
    """Return the fast path of a depthwise convolution. The native op takes square kernels with "same" padding."""
    is_square = len(set(layer.kernel_size)) == 1 and len(set(layer.strides)) == 1
    is_simple = layer.padding == "same" and layer.depth_multiplier == 1 and max(layer.dilation_rate) == 1
    ops = native.load("convnet", target) if _is_usual(layer, target) and is_square and is_simple else None
    if not ops:
        return onednn_layers.rearranged_depthwise(layer, target)

    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        outputs = ops.examples_depthwise(x, kernel, stride=layer.strides[0])
        outputs.set_shape(layer.compute_output_shape(tuple(x.shape)))
        return outputs

    def call(inputs: tf.Tensor) -> tf.Tensor:
        return through_float32(layer, convolve, inputs, layer.kernel)

    return FastPath("native depthwise convolution", call)


def _training_path(
    name: str, layer: keras.Layer, product: Product, rearranged: FastPath | None, ops: Ops | None = None
) -> FastPath:
    """A path that computes `product`, except in float32 inference. Given `ops`, it fuses a bias with its ReLU."""
    # Without gradients TensorFlow's own op is as fast, since it fuses with what follows.
    infer = rearranged.call if rearranged else plain_call(layer)

    def call(inputs: tf.Tensor) -> tf.Tensor:
        if layer.compute_dtype == "float32" and not is_recording_gradients():
            return infer(inputs)
        if ops and _has_bias_and_relu(layer):
            return ops.examples_bias_relu(product(inputs, layer.kernel), layer.bias)
        return through_float32(layer, product, inputs, layer.kernel)

    return FastPath(name, call)


def _is_usual(layer: keras.Layer, target: Target) -> bool:
    return target.on_cpu and layer.variable_dtype == "float32" and layer.data_format == "channels_last"


def _native_is_faster(layer: keras.Layer) -> bool:
    if _has_16_bit_hardware(layer):
        return False
    windows_overlap = any(taps > stride for taps, stride in zip(layer.kernel_size, layer.strides, strict=True))
    return not windows_overlap or min(layer.kernel.shape[-2:]) >= _LEAST_CHANNELS


def _has_bias_and_relu(layer: keras.Layer) -> bool:
    return layer.compute_dtype == "float32" and layer.use_bias and layer.activation is keras.activations.relu


def _has_16_bit_hardware(layer: keras.Layer) -> bool:
    if layer.compute_dtype != "bfloat16" or onednn.lacks_vector_code():
        return False
    return bool(_BFLOAT16_FEATURES & processor_features())


def _overruns_in_onednn(layer: keras.Layer) -> bool:
    """oneDNN writes out of bounds in the gradient of a strided 1 x 1 convolution whose channels fill no vector."""
    is_strided_pointwise = layer.kernel_size == (1, 1) and layer.strides != (1, 1)
    return is_strided_pointwise and layer.kernel.shape[2] % _VECTOR_CHANNELS != 0


def _sample_then_convolve(strides: tuple[int, int], rearrange: bool, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    samples = x[:, :: strides[0], :: strides[1]]
    if rearrange:
        return onednn.convolve(samples, kernel, strides=[1, 1], padding="valid", dilations=[1, 1])
    return tf.nn.conv2d(samples, kernel, 1, "VALID")


# A convolution is linear in both its tensors, so it and its two gradients are also each other's gradients.
# The next three functions run those three ops, with the strides and the padding of `op`.


def _convolve(op: tf.Operation, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    run = native.loaded("convnet").examples_convolve
    return run(x, kernel, strides=op.get_attr("strides"), same=op.get_attr("same"))


def _input_gradient(op: tf.Operation, kernel: tf.Tensor, dy: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    run = native.loaded("convnet").examples_convolve_input
    return run(kernel, dy, shape, strides=op.get_attr("strides"), same=op.get_attr("same"))


def _kernel_gradient(op: tf.Operation, x: tf.Tensor, dy: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    run = native.loaded("convnet").examples_convolve_kernel
    return run(x, dy, shape, strides=op.get_attr("strides"), same=op.get_attr("same"))


@tf.RegisterGradient("ExamplesConvolve")
def _gradient_of_convolution(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor | None, tf.Tensor]:
    x, kernel = op.inputs
    dkernel = _kernel_gradient(op, x, dy, tf.shape(kernel))
    dx = _input_gradient(op, kernel, dy, tf.shape(x)) if needs_input_gradient(op, 0) else None
    return dx, dkernel


@tf.RegisterGradient("ExamplesConvolveInput")
def _gradient_of_input_gradient(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, None]:
    kernel, dy, _shape = op.inputs
    dkernel = _kernel_gradient(op, upstream, dy, tf.shape(kernel))
    ddy = _convolve(op, upstream, kernel)
    return dkernel, ddy, None


@tf.RegisterGradient("ExamplesConvolveKernel")
def _gradient_of_kernel_gradient(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, None]:
    x, dy, _shape = op.inputs
    dx = _input_gradient(op, upstream, dy, tf.shape(x))
    ddy = _convolve(op, x, upstream)
    return dx, ddy, None


@tf.RegisterGradient("ExamplesBiasRelu")
def _bias_relu_gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return native.loaded("convnet").examples_bias_relu_grad(dy, op.outputs[0])


@tf.RegisterGradient("ExamplesBiasReluGrad")
def _bias_relu_second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> tuple[tf.Tensor, None]:
    dy, y = op.inputs
    total = tf.zeros_like(dy)
    for gradient in upstream:
        if gradient is not None:
            total += gradient
    return tf.raw_ops.ReluGrad(gradients=total, features=y), None


@tf.RegisterGradient("ExamplesDepthwise")
def _depthwise_gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x, kernel = op.inputs
    return native.loaded("convnet").examples_depthwise_grad(x, kernel, dy, stride=op.get_attr("stride"))


@tf.RegisterGradient("ExamplesDepthwiseGrad")
def _depthwise_second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor]:
    stride = op.get_attr("stride")

    def depthwise(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")

    x, kernel, dy = op.inputs
    return second_gradients(depthwise, [x, kernel], dy, upstream)
