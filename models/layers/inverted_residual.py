"""The block that MobileNet V2 and EfficientNet are made of. It pads as TensorFlow does, which their weights expect."""

from __future__ import annotations

import keras
from keras import KerasTensor, layers

_CHANNEL_MULTIPLE = 8


def rounded_channels(count: float) -> int:
    """Round a number of channels to the nearest multiple of 8, or up where that would lose over a tenth."""
    nearest = int(count + _CHANNEL_MULTIPLE / 2) // _CHANNEL_MULTIPLE * _CHANNEL_MULTIPLE
    rounded = max(_CHANNEL_MULTIPLE, nearest)
    if rounded < 0.9 * count:
        rounded += _CHANNEL_MULTIPLE
    return rounded


def mobile_conv(
    x: KerasTensor, filters: int, kernel: int, *, stride: int = 1, activation: str | None, momentum: float, name: str
) -> KerasTensor:
    """Apply a convolution, batch norm of the given `momentum`, and an activation."""
    x = layers.Conv2D(
        filters,
        kernel,
        strides=stride,
        padding="same",
        use_bias=False,
        kernel_initializer="he_normal",
        name=f"{name}_conv",
    )(x)
    return _normalize_and_activate(x, activation, momentum, name)


def inverted_residual(
    x: KerasTensor,
    filters: int,
    *,
    expansion: int,
    kernel: int,
    stride: int,
    activation: str,
    momentum: float,
    name: str,
    squeeze_ratio: float = 0.0,
) -> KerasTensor:
    """Widen the features, convolve each channel alone, and narrow them again.

    Args:
        x: Features, [batch, height, width, channels].
        filters: The output's channels.
        expansion: How many times wider than `x` the block is inside.
        kernel: The side of the depthwise kernel.
        stride: The depthwise convolution's stride.
        activation: A Keras activation's name.
        momentum: That of the batch norms.
        name: The start of the layers' names.
        squeeze_ratio: The width of squeeze-and-excitation, as a share of the input's channels. 0 leaves it out.

    Returns:
        Features, [batch, height / stride, width / stride, filters], with `x` added if it has that shape.
    """
    inputs = x
    channels = inputs.shape[-1]
    if expansion > 1:
        x = mobile_conv(x, expansion * channels, 1, activation=activation, momentum=momentum, name=f"{name}_expand")
    x = _depthwise_conv(x, kernel, stride, activation, momentum, f"{name}_depthwise")
    if squeeze_ratio:
        x = _squeeze_and_excite(x, max(1, int(channels * squeeze_ratio)), activation, name)
    x = mobile_conv(x, filters, 1, activation=None, momentum=momentum, name=f"{name}_project")
    if stride == 1 and channels == filters:
        x = layers.Add(name=f"{name}_add")([inputs, x])
    return x


def _depthwise_conv(
    x: KerasTensor, kernel: int, stride: int, activation: str, momentum: float, name: str
) -> KerasTensor:
    x = layers.DepthwiseConv2D(
        kernel,
        strides=stride,
        padding="same",
        use_bias=False,
        depthwise_initializer=keras.initializers.RandomNormal(stddev=1 / kernel),
        name=f"{name}_conv",
    )(x)
    return _normalize_and_activate(x, activation, momentum, name)


def _squeeze_and_excite(x: KerasTensor, width: int, activation: str, name: str) -> KerasTensor:
    """Scale each channel by a gate that is computed from the whole image."""
    gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_squeeze")(x)
    gate = layers.Conv2D(width, 1, activation=activation, name=f"{name}_reduce")(gate)
    gate = layers.Conv2D(x.shape[-1], 1, activation="sigmoid", name=f"{name}_gate")(gate)
    return layers.Multiply(name=f"{name}_excite")([x, gate])


def _normalize_and_activate(x: KerasTensor, activation: str | None, momentum: float, name: str) -> KerasTensor:
    x = layers.BatchNormalization(momentum=momentum, name=f"{name}_bn")(x)
    if activation:
        x = layers.Activation(activation, name=f"{name}_{activation}")(x)
    return x
