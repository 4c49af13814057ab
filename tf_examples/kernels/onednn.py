"""Convolutions in TensorFlow's own ops, rearranged so that oneDNN never runs its scalar reference code.

That code, `ref:any` in the output of `ONEDNN_VERBOSE=1`, is hundreds of times slower than the vector code. Without
AVX-512, oneDNN has nothing else for the following work.

* A 1-D or 2-D convolution over a batch of one, for which TensorFlow forbids it to reorder the kernel. There is no such
  rule in 3-D, so we add a depth of one.
* The kernel's gradient where the depth is padded, or where the image is smaller than the kernel. We pad beforehand.
* The gradient of a dilated kernel. We move pixels that are one dilation apart into images of their own.
* Many gradients of a depthwise convolution. We give explicit padding, with which TensorFlow does not ask oneDNN.

Tensors here are float32 and channels last. `padding` is "same" or "valid", and `strides` and `dilations` have one
number for each spatial axis. Each function gives the values of its counterpart in `keras.ops`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_examples.distributed.topology import processor_features
from tf_examples.private_apis import is_recording_gradients, uses_onednn

# Through these variables, and with these values, a user keeps oneDNN from using AVX-512.
_LIMIT_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
_NARROW_LIMITS = {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2"}
_VOLUME_AXES = 3

Sizes = Sequence[int]


def lacks_vector_code() -> bool:
    """Whether TensorFlow uses oneDNN on an x86 processor, and without AVX-512."""
    features = processor_features()
    if not uses_onednn() or "sse2" not in features:
        return False
    is_limited = any(os.environ.get(variable, "").upper() in _NARROW_LIMITS for variable in _LIMIT_VARIABLES)
    return is_limited or "avx512bw" not in features


def is_slow(images: tf.TensorShape, window: Sizes, padding: str, dilations: Sizes) -> bool:
    """Whether a plain convolution over inputs of this shape, or a gradient of it, may reach the reference code."""
    if _may_be_one_image(images):
        return True
    return is_recording_gradients() and (max(dilations) > 1 or _has_slow_padding(images, window, padding))


def convolve(x: tf.Tensor, kernel: tf.Tensor, strides: Sizes, padding: str, dilations: Sizes) -> tf.Tensor:
    """A convolution over one to three axes."""
    window = kernel.shape[:-2]
    if max(dilations) > 1:
        return _dilated(convolve, x, kernel, strides, padding, dilations)
    if is_recording_gradients() and _has_slow_padding(x.shape, window, padding):
        x = _pad_same(x, window, strides)
        padding = "valid"
    if not _may_be_one_image(x.shape):
        # Without a format, TensorFlow's eager gradient of a 3-D convolution fails.
        data_format = ("NWC", "NHWC", "NDHWC")[x.shape.rank - 3]
        return tf.nn.convolution(x, kernel, list(strides), padding.upper(), data_format)
    added = _VOLUME_AXES - len(window)
    volumes = _add_axes(x, 1, added)
    outputs = tf.nn.conv3d(volumes, _add_axes(kernel, 0, added), _volume_strides(strides), padding.upper())
    return tf.squeeze(outputs, list(range(1, 1 + added)))


def convolve_transposed(
    x: tf.Tensor, kernel: tf.Tensor, sizes: Sequence[Any], strides: Sizes, padding: str, dilations: Sizes
) -> tf.Tensor:
    """A transposed convolution whose outputs have these spatial `sizes`. It is computed whole, and then cropped."""
    kernel = _with_zeros_between_taps(kernel, dilations)
    window = kernel.shape[:-2]
    starts = []
    whole_sizes = []
    for axis, size in enumerate(sizes):
        reach = (axis_size(x, 1 + axis) - 1) * strides[axis] + window[axis]
        excess = _at_least_zero(reach - size)
        starts.append(excess // 2 if padding == "same" else 0)
        whole_sizes.append(size + excess)

    batch = axis_size(x, 0)
    filters = kernel.shape[-2]
    added = _VOLUME_AXES - len(window)
    volume_shape = tf.stack([batch, *[1] * added, *whole_sizes, filters])
    volumes = _add_axes(x, 1, added)
    whole = tf.nn.conv3d_transpose(
        volumes, _add_axes(kernel, 0, added), volume_shape, _volume_strides(strides), "VALID"
    )
    whole = tf.reshape(whole, [batch, *whole_sizes, filters])
    # Not `tf.slice`, whose gradient is a `tf.pad`: see `_pad_same`.
    crop = [slice(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    return whole[(slice(None), *crop)]


def convolve_depthwise(x: tf.Tensor, kernel: tf.Tensor, strides: Sizes, padding: str, dilations: Sizes) -> tf.Tensor:
    """A depthwise convolution over one or two axes."""
    window = kernel.shape[:-2]
    if max(dilations) > 1:
        return _dilated(convolve_depthwise, x, kernel, strides, padding, dilations)
    if len(window) == 1:
        # TensorFlow wants the same stride along both axes.
        rows = convolve_depthwise(tf.expand_dims(x, 1), tf.expand_dims(kernel, 0), [strides[0]] * 2, padding, [1, 1])
        return tf.squeeze(rows, 1)
    has_vector_code = window == (3, 3) and kernel.shape[-1] == 1 and not _is_smaller(x.shape, window)
    if has_vector_code or not is_recording_gradients():
        return tf.nn.depthwise_conv2d(x, kernel, [1, *strides, 1], padding.upper())
    if padding == "same":
        x = _pad_same(x, window, strides)
    return _depthwise_with_own_gradients(x, kernel, [1, *strides, 1])


def _depthwise_with_own_gradients(x: tf.Tensor, kernel: tf.Tensor, strides: Sizes) -> tf.Tensor:
    """Only the gradients get explicit padding: TensorFlow aborts when it fuses such a forward op with a bias."""
    no_padding = [[0, 0]] * 4

    @tf.custom_gradient
    def forward(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def backward(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            dx = tf.nn.depthwise_conv2d_backprop_input(tf.shape(x), kernel, dy, strides, no_padding)
            dkernel = tf.nn.depthwise_conv2d_backprop_filter(x, tf.shape(kernel), dy, strides, no_padding)
            return dx, dkernel

        return tf.nn.depthwise_conv2d(x, kernel, strides, "VALID"), backward

    return forward(x, kernel)


def axis_size(x: tf.Tensor, axis: int) -> Any:
    """A plain number where the size is known while tracing, and else a tensor."""
    return tf.shape(x)[axis] if x.shape[axis] is None else x.shape[axis]


def _may_be_one_image(images: tf.TensorShape) -> bool:
    is_volume = images.rank == _VOLUME_AXES + 2
    return not is_volume and images[0] in (None, 1)


def _has_slow_padding(images: tf.TensorShape, window: Sizes, padding: str) -> bool:
    if padding != "same":
        return False
    if len(window) == _VOLUME_AXES and window[0] > 1:
        return True
    return _is_smaller(images, window)


def _is_smaller(images: tf.TensorShape, window: Sizes) -> bool:
    """Whether the images may be smaller than the window along some axis."""
    sizes = images[-1 - len(window) : -1]
    return any(taps > (size or 1) for size, taps in zip(sizes, window, strict=True))


def _pad_same(x: tf.Tensor, window: Sizes, strides: Sizes) -> tf.Tensor:
    """Adds the zeros of "same" padding, of which an odd one goes last."""
    widths = []
    for axis, (taps, stride) in enumerate(zip(window, strides, strict=True), 1):
        size = axis_size(x, axis)
        last_start = (size - 1) // stride * stride
        total = _at_least_zero(last_start + taps - size)
        widths.append([total // 2, total - total // 2])
    # TensorFlow tries to fuse `tf.pad` into a 3-D convolution, and fails when a gradient needs the padded tensor.
    padded = tf.raw_ops.PadV2(input=x, paddings=[[0, 0], *widths, [0, 0]], constant_values=0.0)
    padded.set_shape([x.shape[0], *[None] * len(window), x.shape[-1]])
    return padded


def _dilated(
    convolution: Callable[..., tf.Tensor],
    x: tf.Tensor,
    kernel: tf.Tensor,
    strides: Sizes,
    padding: str,
    dilations: Sizes,
) -> tf.Tensor:
    """A dilated convolution, as an ordinary one over the interleaved images that make up `x`."""
    ones = [1] * len(dilations)
    if padding == "same":
        reach = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel.shape[:-2], dilations, strict=True)]
        x = _pad_same(x, reach, strides)

    def undilated(images: tf.Tensor, *_: Any) -> tf.Tensor:
        return convolution(images, kernel, ones, "valid", ones)

    outputs = tf.nn.with_space_to_batch(x, dilations, "VALID", undilated)
    if max(strides) == 1:
        return outputs
    samples = [slice(None, None, stride) for stride in (1, *strides)]
    return outputs[tuple(samples)]


def _with_zeros_between_taps(kernel: tf.Tensor, dilations: Sizes) -> tf.Tensor:
    """The ordinary kernel that does what the dilated one does."""
    for axis, dilation in enumerate(dilations):
        if dilation == 1:
            continue
        taps = tf.unstack(kernel, axis=axis)
        spread = [tf.zeros_like(taps[0])] * ((len(taps) - 1) * dilation + 1)
        spread[::dilation] = taps
        kernel = tf.stack(spread, axis)
    return kernel


def _add_axes(tensor: tf.Tensor, position: int, count: int) -> tf.Tensor:
    for _ in range(count):
        tensor = tf.expand_dims(tensor, position)
    return tensor


def _volume_strides(strides: Sizes) -> list[int]:
    return [1, *[1] * (_VOLUME_AXES - len(strides)), *strides, 1]


def _at_least_zero(value: Any) -> Any:
    return tf.maximum(value, 0) if tf.is_tensor(value) else max(value, 0)
