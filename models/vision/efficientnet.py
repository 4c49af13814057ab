"""EfficientNet (Tan and Le, 2019), as a classifier and as EfficientDet's backbone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import keras
from keras import KerasTensor

from ..convert.vision import load_classifier
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, classifier_head, normalize
from ..layers.inverted_residual import inverted_residual, mobile_conv, rounded_channels
from ..registry import Weights
from .classifier import Top
from .presets import family, preset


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


def efficientnet_levels(
    x: KerasTensor, wider: float, deeper: float, stages: Sequence[Sequence[int]] = _STAGES
) -> dict[int, KerasTensor]:
    """Build the stem and the stages.

    Args:
        x: Normalised images, [batch, height, width, 3].
        wider: Multiplies the channels of B0.
        deeper: Multiplies the number of blocks in each of its stages.
        stages: For each stage its expansion, channels, number of blocks, stride and kernel size.

    Returns:
        For each level from 1 to 5, the last features whose stride is 2**level.
    """
    stem_filters = rounded_channels(_STEM_WIDTH * wider)
    x = mobile_conv(x, stem_filters, 3, stride=2, activation="swish", momentum=_MOMENTUM, name="stem")
    level = 1
    levels = {level: x}
    for number, values in enumerate(stages, 1):
        stage = _Stage(*values)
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


@family("efficientnet")
def EfficientNet(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    wider: float = 1.0,
    deeper: float = 1.0,
    stages: Sequence[Sequence[int]] = _STAGES,
    dropout: float = 0.2,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
    include_top: bool = True,
    pooling: str | None = None,
    features_only: bool = False,
    classifier_activation: str | None = None,
    name: str = "efficientnet_b0",
) -> keras.Model:
    """Build an EfficientNet, by default B0. The arguments that are not described here are those of `ResNet`.

    Args:
        weights: A keras.applications file, a run folder, or a Keras weights file.
        wider: Multiplies the channels of B0.
        deeper: Multiplies the number of blocks in each of its stages.
        stages: For each stage its expansion, channels, number of blocks, stride (1 or 2) and kernel size.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = EfficientNetB0(num_classes=5)
    """
    top = Top(include_top, pooling, features_only, classifier_activation)
    images = keras.Input(tuple(input_shape), name="images")
    levels = efficientnet_levels(normalize(images, mean, std), wider, deeper, stages)
    maps = {2**level: features for level, features in levels.items()}
    last = max(maps)
    last_filters = rounded_channels(_LAST_WIDTH * wider)
    maps[last] = mobile_conv(maps[last], last_filters, 1, activation="swish", momentum=_MOMENTUM, name="last")
    outputs = top.outputs(maps, lambda features: classifier_head(features, num_classes, dropout))
    return load_classifier(keras.Model(images, outputs, name=name), weights)


# EfficientNet-B0, for 224 px. It takes the arguments of `EfficientNet`.
EfficientNetB0 = preset(EfficientNet, "efficientnet_b0", "EfficientNetB0", {"wider": 1.0, "deeper": 1.0})
# EfficientNet-B1, for 240 px. It takes the arguments of `EfficientNet`.
EfficientNetB1 = preset(EfficientNet, "efficientnet_b1", "EfficientNetB1", {"wider": 1.0, "deeper": 1.1})
# EfficientNet-B2, for 260 px. It takes the arguments of `EfficientNet`.
EfficientNetB2 = preset(EfficientNet, "efficientnet_b2", "EfficientNetB2", {"wider": 1.1, "deeper": 1.2})
# EfficientNet-B3, for 300 px. It takes the arguments of `EfficientNet`.
EfficientNetB3 = preset(EfficientNet, "efficientnet_b3", "EfficientNetB3", {"wider": 1.2, "deeper": 1.4})
