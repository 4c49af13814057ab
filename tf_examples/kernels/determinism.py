"""Makes `--deterministic` work under XLA, or says which op stands in its way."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.errors import UsageError

_POOLING_CLASSES = (keras.layers.MaxPooling1D, keras.layers.MaxPooling2D, keras.layers.MaxPooling3D)
# TensorFlow words it in many ways, such as "A deterministic GPU implementation of X is not currently available."
# The indented lines of a message are a Python stack.
_NOT_DETERMINISTIC = re.compile(r"^(?=\S)(?=.*\b(not|no)\b).*determinis.*", re.IGNORECASE | re.MULTILINE)
_NO_XLA_KERNEL = re.compile(r"unsupported operations when trying to compile graph .* on XLA_\w+: (\w+)")


def enable_determinism() -> None:
    """Turn on TensorFlow's deterministic ops, and give max pooling a gradient that XLA accepts with them."""
    tf.config.experimental.enable_op_determinism()
    _replace_pooling_under_xla()


def refuse_unsupported_op(error: tf.errors.OpError) -> None:
    """Raise a `UsageError` if `error` says that an op has no kernel for XLA, or none that is deterministic."""
    if not isinstance(error, tf.errors.UnimplementedError | tf.errors.InvalidArgumentError):
        return
    without_xla_kernel = _NO_XLA_KERNEL.search(error.message)
    if without_xla_kernel:
        raise UsageError(f"XLA cannot compile this model's {without_xla_kernel[1]} op; use --jit=off") from error
    refusal = _NOT_DETERMINISTIC.search(error.message)
    if refusal and private_apis.read_random_state().deterministic:
        remedy = "add --jit=off, or leave it out" if "XLA" in error.message else "leave it out, or use --device=cpu"
        raise UsageError(f"--deterministic cannot run this model: {refusal[0]}\nTo go on, {remedy}") from error


def max_pool_by_slices(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
    """Return what a max-pooling layer does, as the largest of one strided slice for each place in the window.

    As in TensorFlow's own op, the gradient goes to the first of equal values.

    Args:
        layer: A `MaxPooling1D`, `MaxPooling2D` or `MaxPooling3D`.
        inputs: [batch, *space, channels] or [batch, channels, *space], with known sizes of `space`.
    """
    channels_first = layer.data_format == "channels_first"
    x = keras.ops.moveaxis(inputs, 1, -1) if channels_first else inputs
    paddings = []
    slices_by_axis = []
    for size, window, stride in zip(x.shape[1:-1], layer.pool_size, layer.strides, strict=True):
        count = math.ceil(size / stride) if layer.padding == "same" else (size - window) // stride + 1
        span = (count - 1) * stride + 1
        missing = max(span + window - 1 - size, 0)
        paddings.append([missing // 2, missing - missing // 2])
        slices_by_axis.append([slice(start, start + span, stride) for start in range(window)])
    padded = tf.pad(x, [[0, 0], *paddings, [0, 0]], constant_values=tf.constant(-math.inf, x.dtype))
    places = [padded[(slice(None), *slices)] for slices in itertools.product(*slices_by_axis)]
    pooled = functools.reduce(tf.maximum, places)
    return keras.ops.moveaxis(pooled, -1, 1) if channels_first else pooled


@functools.cache
def _replace_pooling_under_xla() -> None:
    """The classes are changed, so that this reaches every model of `train` and of `fit`."""
    for kind in _POOLING_CLASSES:
        kind.call = _by_slices_where_needed(kind.call)


def _by_slices_where_needed(plain: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    @functools.wraps(plain)
    def call(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
        is_needed = private_apis.is_tracing_for_xla() and private_apis.read_random_state().deterministic
        space = inputs.shape[2:] if layer.data_format == "channels_first" else inputs.shape[1:-1]
        if is_needed and inputs.dtype.is_floating and None not in space:
            return max_pool_by_slices(layer, inputs)
        return plain(layer, inputs)

    return call
