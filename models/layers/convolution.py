"""Pieces that the convolutional models share."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from ..registry import serializable

# [height, width, channels]. A side that is None may be of any length.
ImageShape = Sequence[int | None]

# Of each of red, green and blue, for pixels in 0..255.
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
# As both mean and deviation, this maps 0..255 to -1..1.
HALF_RANGE = (127.5, 127.5, 127.5)

# `GroupedConv2D` joins groups until they have about this many input channels.
_JOINED_CHANNELS = 32


def normalize(images: KerasTensor, mean: Sequence[float], std: Sequence[float]) -> KerasTensor:
    """Standardise each channel, in float32 so that half precision does not round the pixels.

    Statistics for another number of channels are fitted to the images', in the way that a pretrained stem is.
    """
    mean = _for_channels(mean, images.shape[-1])
    std = _for_channels(std, images.shape[-1])
    scale = [1 / channel_std for channel_std in std]
    offset = [-channel_mean / channel_std for channel_mean, channel_std in zip(mean, std, strict=True)]
    return layers.Rescaling(scale, offset, dtype="float32", name="normalize")(images)


def _for_channels(values: Sequence[float], channels: int) -> list[float]:
    if channels < len(values):
        return [statistics.fmean(values[first::channels]) for first in range(channels)]
    return [values[channel % len(values)] for channel in range(channels)]


@serializable
class GroupedConv2D(layers.Conv2D):
    """A `Conv2D` with `groups` that trains quickly on every device, and has the same weights and results.

    Many narrow groups are slow. So neighbouring groups are joined into one ordinary convolution, whose kernel is zero
    outside the blocks on its diagonal.
    """

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        """Convolve `inputs` with `kernel`, [height, width, input channels of one group, filters]."""
        outputs = []
        for input_part, block_kernel in self.diagonal_blocks(inputs, kernel):
            outputs.append(ops.conv(input_part, block_kernel, self.strides, self.padding))
        return ops.concatenate(outputs, axis=-1)

    def diagonal_blocks(self, inputs: Any, kernel: Any) -> list[tuple[Any, Any]]:
        """Return the inputs and the kernel of each ordinary convolution. The CPU fast path uses these too."""
        group_inputs = kernel.shape[2]
        group_outputs = self.filters // self.groups
        joined = math.gcd(self.groups, max(1, _JOINED_CHANNELS // group_inputs))
        diagonal = np.kron(np.eye(joined), np.ones((group_inputs, group_outputs)))

        input_parts = ops.split(inputs, self.groups // joined, axis=-1)
        kernel_parts = ops.split(kernel, self.groups // joined, axis=-1)
        blocks = []
        for input_part, kernel_part in zip(input_parts, kernel_parts, strict=True):
            block_kernel = ops.tile(kernel_part, (1, 1, joined, 1)) * ops.cast(diagonal, kernel_part.dtype)
            blocks.append((input_part, block_kernel))
        return blocks


def batch_normalization(x: KerasTensor, *, name: str, gamma: str = "ones") -> KerasTensor:
    """Apply batch norm with PyTorch's momentum and epsilon, which published weights expect."""
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, gamma_initializer=gamma, name=name)(x)


def conv_bn(
    x: KerasTensor,
    filters: int,
    kernel: int,
    *,
    name: str,
    stride: int = 1,
    groups: int = 1,
    activation: str | None = "relu",
    gamma: str = "ones",
) -> KerasTensor:
    """Apply a convolution, batch norm and an activation.

    Args:
        x: Features, [batch, height, width, channels].
        filters: The output's channels.
        kernel: The side of the kernel.
        name: The start of the layers' names.
        stride: The convolution's stride.
        groups: The number of groups that the channels are convolved in.
        activation: A Keras activation's name, or None.
        gamma: The initialiser of batch norm's scale.

    Returns:
        Features, [batch, height / stride, width / stride, filters].
    """
    padding = "same"
    if stride > 1 and kernel > 1:
        # "same" pads unevenly at stride 2; published weights expect equal padding on both sides.
        x = layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad")(x)
        padding = "valid"
    convolution_class = GroupedConv2D if groups > 1 else layers.Conv2D
    x = convolution_class(
        filters,
        kernel,
        strides=stride,
        padding=padding,
        groups=groups,
        use_bias=False,
        kernel_initializer="he_normal",
        name=f"{name}_conv",
    )(x)
    x = batch_normalization(x, gamma=gamma, name=f"{name}_bn")
    if activation:
        x = layers.Activation(activation, name=f"{name}_{activation}")(x)
    return x


def classifier_head(features: KerasTensor, num_classes: int, dropout: float = 0.0) -> KerasTensor:
    """Average `features` over the image, and return float32 logits, [batch, num_classes]."""
    x = layers.GlobalAveragePooling2D(name="pool")(features)
    if dropout:
        x = layers.Dropout(dropout, name="dropout")(x)
    initializer = keras.initializers.RandomNormal(stddev=0.01)
    return layers.Dense(num_classes, kernel_initializer=initializer, dtype="float32", name="logits")(x)
