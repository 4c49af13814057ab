"""MobileNet V2 (Sandler et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence

import keras

from ..convert.vision import load_classifier
from ..layers.convolution import HALF_RANGE, ImageShape, classifier_head, normalize
from ..layers.inverted_residual import inverted_residual, mobile_conv, rounded_channels
from ..registry import Weights
from .classifier import Top
from .presets import family

_STEM_WIDTH = 32
# Expansion, channels, blocks, and the first block's stride. A recipe gives `model.stages` in this form.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


@family("mobilenet_v2")
def MobileNetV2(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    alpha: float = 1.0,
    stages: Sequence[Sequence[int]] = _STAGES,
    stem_stride: int = 2,
    last_width: int = 1280,
    dropout: float = 0.2,
    momentum: float = 0.9,
    mean: Sequence[float] = HALF_RANGE,
    std: Sequence[float] = HALF_RANGE,
    include_top: bool = True,
    pooling: str | None = None,
    features_only: bool = False,
    classifier_activation: str | None = None,
    name: str = "mobilenet_v2",
) -> keras.Model:
    """Build MobileNet V2. The arguments that are not described here are those of `ResNet`.

    Args:
        weights: A keras.applications file, a run folder, or a Keras weights file.
        alpha: Multiplies the channels of every layer.
        stages: For each stage its expansion, its channels, its number of blocks, and its first block's stride.
        stem_stride: The first convolution's stride. 1 suits small images.
        last_width: The last convolution's channels, which an `alpha` below 1 does not lessen.
        momentum: That of the batch norms.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = MobileNetV2(num_classes=5, alpha=0.5)
    """
    top = Top(include_top, pooling, features_only, classifier_activation)
    images = keras.Input(tuple(input_shape), name="images")
    x = normalize(images, mean, std)
    stem_filters = rounded_channels(_STEM_WIDTH * alpha)
    x = mobile_conv(x, stem_filters, 3, stride=stem_stride, activation="relu6", momentum=momentum, name="stem")
    total_stride = stem_stride
    maps = {total_stride: x}
    for stage, (expansion, channels, blocks, stride) in enumerate(stages, 1):
        for block in range(1, blocks + 1):
            x = inverted_residual(
                x,
                rounded_channels(channels * alpha),
                expansion=expansion,
                kernel=3,
                stride=stride if block == 1 else 1,
                activation="relu6",
                momentum=momentum,
                name=f"stage{stage}_block{block}",
            )
        total_stride *= stride
        maps[total_stride] = x
    last_filters = rounded_channels(last_width * max(1.0, alpha))
    maps[total_stride] = mobile_conv(x, last_filters, 1, activation="relu6", momentum=momentum, name="last")
    outputs = top.outputs(maps, lambda features: classifier_head(features, num_classes, dropout))
    return load_classifier(keras.Model(images, outputs, name=name), weights)
