"""EfficientNet (Tan and Le, 2019), as EfficientDet's backbone."""

from __future__ import annotations

import math

import keras
from keras import KerasTensor

from ..convert.vision import load_classifier
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, classifier_head, normalize
from ..registry import Weights
from .mobilenet_v2 import inverted_residual, mobile_conv, rounded_channels

# Expansion, channels, blocks, first stride, kernel.
_STAGES = (
    *((1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)),
    *((6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)),
)
_MOMENTUM = 0.9


def efficientnet_levels(x: KerasTensor, wider: float, deeper: float) -> dict[int, KerasTensor]:
    """The last features at each stride 2**level."""
    x, level, levels = mobile_conv(x, rounded_channels(32 * wider), 3, 2, "swish", _MOMENTUM, "stem"), 1, {}
    for stage, (expansion, channels, blocks, stride, kernel) in enumerate(_STAGES, 1):
        for block in range(math.ceil(blocks * deeper)):
            name, filters = f"stage{stage}_block{block + 1}", rounded_channels(channels * wider)
            x = inverted_residual(x, filters, expansion, kernel, 1 if block else stride, "swish", _MOMENTUM, name, 0.25)
        level += stride - 1
        levels[level] = x
    return levels


def EfficientNet(
    num_classes: int = 1000, weights: Weights = None, *, wider: float = 1, deeper: float = 1
) -> keras.Model:
    """B0 by default. `weights` may be a keras.applications file."""
    images = keras.Input((None, None, 3), name="images")
    x = efficientnet_levels(normalize(images, IMAGENET_MEAN, IMAGENET_STD), wider, deeper)[5]
    x = mobile_conv(x, rounded_channels(1280 * wider), 1, 1, "swish", _MOMENTUM, "last")
    return load_classifier(keras.Model(images, classifier_head(x, num_classes), name="efficientnet"), weights)
