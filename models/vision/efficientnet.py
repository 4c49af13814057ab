"""EfficientNet (Tan and Le, 2019), as EfficientDet's backbone."""

from __future__ import annotations

import math
from typing import NamedTuple

import keras
from keras import KerasTensor

from ..convert.vision import load_classifier
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, classifier_head, normalize
from ..layers.inverted_residual import inverted_residual, mobile_conv, rounded_channels
from ..registry import Weights


class _Stage(NamedTuple):
    expansion: int
    channels: int
    blocks: int
    stride: int
    kernel: int


# Those of B0. The larger members multiply the channels and the blocks.
_STAGES = (
    _Stage(expansion=1, channels=16, blocks=1, stride=1, kernel=3),
    _Stage(expansion=6, channels=24, blocks=2, stride=2, kernel=3),
    _Stage(expansion=6, channels=40, blocks=2, stride=2, kernel=5),
    _Stage(expansion=6, channels=80, blocks=3, stride=2, kernel=3),
    _Stage(expansion=6, channels=112, blocks=3, stride=1, kernel=5),
    _Stage(expansion=6, channels=192, blocks=4, stride=2, kernel=5),
    _Stage(expansion=6, channels=320, blocks=1, stride=1, kernel=3),
)
_STEM_WIDTH = 32
_LAST_WIDTH = 1280
_SQUEEZE_RATIO = 0.25
_MOMENTUM = 0.9


def efficientnet_levels(x: KerasTensor, wider: float, deeper: float) -> dict[int, KerasTensor]:
    """Build the stem and the stages.

    Args:
        x: Normalised images, [batch, height, width, 3].
        wider: Multiplies the channels of B0.
        deeper: Multiplies the number of blocks in each of its stages.

    Returns:
        For each level from 1 to 5, the last features whose stride is 2**level.
    """
    stem_filters = rounded_channels(_STEM_WIDTH * wider)
    x = mobile_conv(x, stem_filters, 3, stride=2, activation="swish", momentum=_MOMENTUM, name="stem")
    level = 1
    levels = {}
    for number, stage in enumerate(_STAGES, 1):
        blocks = math.ceil(stage.blocks * deeper)
        for block in range(1, blocks + 1):
            x = inverted_residual(
                x,
                rounded_channels(stage.channels * wider),
                expansion=stage.expansion,
                kernel=stage.kernel,
                stride=stage.stride if block == 1 else 1,
                activation="swish",
                momentum=_MOMENTUM,
                name=f"stage{number}_block{block}",
                squeeze_ratio=_SQUEEZE_RATIO,
            )
        if stage.stride == 2:
            level += 1
        levels[level] = x
    return levels


def EfficientNet(
    num_classes: int = 1000, weights: Weights = None, *, wider: float = 1, deeper: float = 1
) -> keras.Model:
    """Build the classifier, which is B0 by default. EfficientDet loads a backbone's weights through it.

    Args:
        num_classes: The number of logits. If a checkpoint has another number, the head stays new.
        weights: A keras.applications file or a Keras weights file.
        wider: Multiplies the channels of B0.
        deeper: Multiplies the number of blocks in each of its stages.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].
    """
    images = keras.Input((None, None, 3), name="images")
    levels = efficientnet_levels(normalize(images, IMAGENET_MEAN, IMAGENET_STD), wider, deeper)
    last_filters = rounded_channels(_LAST_WIDTH * wider)
    x = mobile_conv(levels[max(levels)], last_filters, 1, activation="swish", momentum=_MOMENTUM, name="last")
    logits = classifier_head(x, num_classes)
    return load_classifier(keras.Model(images, logits, name="efficientnet"), weights)
