"""Pieces that the convolutional models share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from ..registry import serializable

ImageShape = Sequence[int | None]

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
_CHANNELS_TOGETHER = 32


def normalize(images: KerasTensor, mean: Sequence[float], std: Sequence[float]) -> KerasTensor:
    """Standardise each channel, in float32 so that half precision does not round the pixels."""
    scale = [1 / s for s in std]
    offset = [-m / s for m, s in zip(mean, std, strict=True)]
    return layers.Rescaling(scale, offset, dtype="float32", name="normalize")(images)


@serializable
class GroupedConv2D(layers.Conv2D):
    """Narrow groups as a few ordinary convolutions with block-diagonal kernels, which every device trains quickly."""

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        outputs = [ops.conv(x, k, self.strides, self.padding) for x, k in self.diagonal_blocks(inputs, kernel)]
        return ops.concatenate(outputs, axis=-1)

    def diagonal_blocks(self, inputs: Any, kernel: Any) -> list[tuple[Any, Any]]:
        """The inputs and the kernel of each ordinary convolution. The CPU fast path uses these too."""
        each_in, each_out = kernel.shape[2], self.filters // self.groups
        together = math.gcd(self.groups, max(1, _CHANNELS_TOGETHER // each_in))
        diagonal = np.kron(np.eye(together), np.ones((each_in, each_out)))
        parts = zip(
            ops.split(inputs, self.groups // together, -1), ops.split(kernel, self.groups // together, -1), strict=True
        )
        return [(x, ops.tile(k, (1, 1, together, 1)) * ops.cast(diagonal, k.dtype)) for x, k in parts]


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
    """Convolution, batch norm and activation."""
    padding = "same"
    if stride > 1 and kernel > 1:
        # "same" pads unevenly at stride 2; published weights expect equal padding on both sides.
        x = layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad")(x)
        padding = "valid"
    x = (GroupedConv2D if groups > 1 else layers.Conv2D)(
        filters,
        kernel,
        strides=stride,
        padding=padding,
        groups=groups,
        use_bias=False,
        kernel_initializer="he_normal",
        name=f"{name}_conv",
    )(x)
    x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, gamma_initializer=gamma, name=f"{name}_bn")(x)
    return layers.Activation(activation, name=f"{name}_{activation}")(x) if activation else x


def classifier_head(features: KerasTensor, num_classes: int, dropout: float = 0.0) -> KerasTensor:
    """Average over the image, then float32 logits."""
    x = layers.GlobalAveragePooling2D(name="pool")(features)
    if dropout:
        x = layers.Dropout(dropout, name="dropout")(x)
    initializer = keras.initializers.RandomNormal(stddev=0.01)
    return layers.Dense(num_classes, kernel_initializer=initializer, dtype="float32", name="logits")(x)
