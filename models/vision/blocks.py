"""Pieces that the convolutional models share."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

ImageShape = Sequence[int | None]

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


def normalize(images: KerasTensor, mean: Sequence[float], std: Sequence[float]) -> KerasTensor:
    """Standardise each channel, in float32 so that half precision does not round the pixels."""
    scale = [1 / s for s in std]
    offset = [-m / s for m, s in zip(mean, std, strict=True)]
    return layers.Rescaling(scale, offset, dtype="float32", name="normalize")(images)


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
    x = layers.Conv2D(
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
