"""Faster and safer convolutions on CPU."""

from __future__ import annotations

import functools
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

from tf_examples.distributed.topology import processor_features
from tf_examples.kernels import native, onednn, onednn_layers
from tf_examples.kernels.derivatives import register_pair, wants_input_gradient
from tf_examples.kernels.native import FastPath, Target
from tf_examples.kernels.onednn_layers import Product, through_float32

# With fewer, copying overlapping windows costs so much that oneDNN is faster.
_LEAST_CHANNELS = 32


def fast_convolution(layer: keras.layers.Conv2D | keras.layers.Conv3D, target: Target) -> FastPath | None:
    if not _is_usual(layer, target) or layer.data_format != "channels_last":
        return None
    rearranged = onednn_layers.rearranged_convolution(layer, target)
    product = functools.partial(onednn_layers.convolve, layer) if rearranged else layer.convolution_op
    ordinary, spatial = layer.groups == 1 and set(layer.dilation_rate) == {1}, _spatial(layer)
    if ordinary and _is_worth_it(layer) and (ops := native.load("convnet", target)):
        return _path("native convolution", layer, rearranged, functools.partial(ops.examples_convolve, **spatial), ops)
    if ordinary and layer.kernel_size == (1, 1) and layer.strides != (1, 1) and layer.kernel.shape[2] % 16:
        return _path("strided 1x1 convolution", layer, rearranged, _sampled_first(layer.strides, bool(rearranged)))
    if layer.compute_dtype != "float32" and not _has_hardware_for(layer):
        return _path("16-bit convolution through float32", layer, rearranged, product)
    # oneDNN's own gradient of a kernel with its bias is several times as slow as that of the kernel alone.
    # A model with only narrow layers would wait longer for the compiler than it gains.
    if layer.filters >= _LEAST_CHANNELS and _has_bias_and_relu(layer) and (ops := native.load("convnet", target)):
        return _path("native bias and ReLU", layer, rearranged, product, ops)
    return rearranged


def fast_transposed_convolution(
    layer: keras.layers.Conv2DTranspose | keras.layers.Conv3DTranspose, target: Target
) -> FastPath | None:
    rearranged = onednn_layers.rearranged_transposed_convolution(layer, target)
    ordinary = layer.data_format == "channels_last" and set(layer.dilation_rate) == {1} and layer.output_padding is None
    if not ordinary or not _is_usual(layer, target) or not _is_worth_it(layer):
        return rearranged
    if not (ops := native.load("convnet", target)):
        return rearranged
    overhang = [
        max(0, taps - stride) * (layer.padding == "valid")
        for taps, stride in zip(layer.kernel_size, layer.strides, strict=True)
    ]

    def enlarge(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        shape = tf.shape(x) * [1, *layer.strides, 0] + [0, *overhang, layer.filters]
        outputs = ops.examples_convolve_input(kernel, x, shape, **_spatial(layer))
        outputs.set_shape(layer.compute_output_shape(tuple(x.shape)))
        return outputs

    return _path("native convolution", layer, rearranged, enlarge, ops)


def _is_usual(layer: keras.Layer, target: Target) -> bool:
    return target.on_cpu and layer.variable_dtype == "float32"


def _is_worth_it(layer: keras.Layer) -> bool:
    overlaps = any(taps > stride for taps, stride in zip(layer.kernel_size, layer.strides, strict=True))
    return not _has_hardware_for(layer) and (not overlaps or min(layer.kernel.shape[-2:]) >= _LEAST_CHANNELS)


def _has_bias_and_relu(layer: keras.Layer) -> bool:
    return layer.compute_dtype == "float32" and layer.use_bias and layer.activation is keras.activations.relu


def _has_hardware_for(layer: keras.Layer) -> bool:
    if onednn.lacks_vector_code():
        return False
    return layer.compute_dtype == "bfloat16" and bool({"avx512_bf16", "amx_bf16"} & processor_features())


def _spatial(layer: keras.Layer) -> dict[str, Any]:
    return {"strides": list(layer.strides), "same": layer.padding == "same"}


def _path(name: str, layer: keras.Layer, rearranged: FastPath | None, product: Product, ops: Any = None) -> FastPath:
    plain = rearranged.call if rearranged else layer.call

    def call(inputs: tf.Tensor) -> tf.Tensor:
        # Without gradients the plain op fuses with what follows, and an exported graph stays portable.
        if layer.compute_dtype == "float32" and not could_possibly_record():
            return plain(inputs)
        if ops and _has_bias_and_relu(layer):
            return ops.examples_bias_relu(product(inputs, layer.kernel), layer.bias)
        return through_float32(layer, product, inputs, layer.kernel)

    return FastPath(name, call)


def fast_depthwise(layer: keras.layers.DepthwiseConv2D, target: Target) -> FastPath | None:
    is_square = len(set(layer.kernel_size)) == len(set(layer.strides)) == 1
    settings = (layer.padding, layer.data_format, layer.depth_multiplier, layer.dilation_rate, layer.variable_dtype)
    if (
        not is_square
        or settings != ("same", "channels_last", 1, (1, 1), "float32")
        or not (ops := native.load("convnet", target))
    ):
        return onednn_layers.rearranged_depthwise(layer, target)

    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        outputs = ops.examples_depthwise(x, kernel, stride=layer.strides[0])
        outputs.set_shape(layer.compute_output_shape(tuple(x.shape)))
        return outputs

    return FastPath(
        "native depthwise convolution", lambda inputs: through_float32(layer, convolve, inputs, layer.kernel)
    )


def _plain_depthwise(stride: int, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")


register_pair("convnet", "ExamplesDepthwise", "stride", _plain_depthwise)


def _sampled_first(strides: tuple[int, int], rearrange: bool) -> Product:
    """oneDNN writes out of bounds in the gradient of a strided 1 x 1 convolution whose channels fill no vector."""

    def product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        samples = x[:, :: strides[0], :: strides[1]]
        if rearrange:
            return onednn.convolve(samples, kernel, [1, 1], "valid", [1, 1])
        return tf.nn.conv2d(samples, kernel, 1, "VALID")

    return product


def _product(name: str, op: Any, *inputs: tf.Tensor) -> tf.Tensor:
    """One of the three ops, with the settings of `op`. A gradient's last input is the tensor whose shape it takes."""
    run = getattr(native.loaded("convnet"), f"examples_{name}")
    shape = [tf.shape(like) for like in inputs[2:]]
    return run(*inputs[:2], *shape, strides=op.get_attr("strides"), same=op.get_attr("same"))


@tf.RegisterGradient("ExamplesConvolve")
def _gradient(op: Any, dy: tf.Tensor) -> tuple[tf.Tensor | None, tf.Tensor]:
    x, kernel = op.inputs
    of_kernel = _product("convolve_kernel", op, x, dy, kernel)
    return _product("convolve_input", op, kernel, dy, x) if wants_input_gradient(op) else None, of_kernel


@tf.RegisterGradient("ExamplesConvolveInput")
def _gradient_of_input_gradient(op: Any, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, None]:
    kernel, dy, _ = op.inputs
    return _product("convolve_kernel", op, upstream, dy, kernel), _product("convolve", op, upstream, kernel), None


@tf.RegisterGradient("ExamplesConvolveKernel")
def _gradient_of_kernel_gradient(op: Any, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, None]:
    x, dy, _ = op.inputs
    return _product("convolve_input", op, upstream, dy, x), _product("convolve", op, x, upstream), None


@tf.RegisterGradient("ExamplesBiasRelu")
def _bias_relu_gradient(op: Any, dy: tf.Tensor) -> Any:
    return native.loaded("convnet").examples_bias_relu_grad(dy, op.outputs[0])


@tf.RegisterGradient("ExamplesBiasReluGrad")
def _second_bias_relu_gradient(op: Any, of_dx: tf.Tensor | None, of_dbias: tf.Tensor | None) -> tuple[tf.Tensor, None]:
    dy, y = op.inputs
    upstream = sum((each for each in (of_dx, of_dbias) if each is not None), tf.zeros_like(dy))
    return tf.raw_ops.ReluGrad(gradients=upstream, features=y), None
