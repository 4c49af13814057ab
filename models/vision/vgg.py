"""The convolutions of VGG16 (Simonyan and Zisserman, 2015), as an encoder for other models."""

from __future__ import annotations

import keras
from keras import KerasTensor, layers

from ..layers.convolution import batch_normalization, normalize

# The number of convolutions in each stage.
_DEPTHS = (2, 2, 3, 3, 3)
# The width doubles with each stage, up to this many times the first stage's.
_MAX_WIDENING = 8
# The published weights expect pixels less these RGB means, and not scaled.
_MEAN = (123.68, 116.779, 103.939)
_STD = (1.0, 1.0, 1.0)


def vgg16_features(
    images: KerasTensor, *, stages: int = 5, width: int = 64, batch_norm: bool = False
) -> dict[int, KerasTensor]:
    """Build the encoder. The published weights need `width=64` and no batch norm.

    Args:
        images: RGB in 0..255, [batch, height, width, 3].
        stages: How many of the five stages to build.
        width: The channels of the first stage.
        batch_norm: Whether batch norm follows each convolution, which helps training from scratch.

    Returns:
        The feature maps by their stride: the last convolution of each stage, and the last stage's pooling.
    """
    if not 1 <= stages <= len(_DEPTHS):
        raise ValueError(f"VGG16 has 1 to {len(_DEPTHS)} stages, not {stages}")
    x = normalize(images, _MEAN, _STD)
    features = {}
    stride = 1
    for stage, depth in enumerate(_DEPTHS[:stages], 1):
        filters = width * min(stride, _MAX_WIDENING)
        for number in range(1, depth + 1):
            x = _convolution(x, filters, batch_norm, f"block{stage}_conv{number}")
        features[stride] = x
        x = layers.MaxPooling2D(2, name=f"block{stage}_pool")(x)
        stride *= 2
    features[stride] = x
    return features


def _convolution(x: KerasTensor, filters: int, batch_norm: bool, name: str) -> KerasTensor:
    x = layers.Conv2D(filters, 3, padding="same", use_bias=not batch_norm, kernel_initializer="he_normal", name=name)(x)
    if batch_norm:
        x = batch_normalization(x, name=f"{name}_bn")
    return layers.Activation("relu", name=f"{name}_relu")(x)


def vgg16_convolution_names() -> list[str]:
    """Return the names of the thirteen convolutions, in order."""
    names = []
    for stage, depth in enumerate(_DEPTHS, 1):
        names += [f"block{stage}_conv{number}" for number in range(1, depth + 1)]
    return names


def vgg16_layers(model: keras.Model) -> list[keras.Layer]:
    """Return the encoder's layers that have weights, in a model that was built on `vgg16_features`."""
    names = vgg16_convolution_names()
    return [layer for layer in model.layers if layer.name.removesuffix("_bn") in names]
