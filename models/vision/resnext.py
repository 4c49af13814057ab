"""ResNeXt (Xie et al., 2017): a bottleneck ResNet whose 3x3 convolutions are grouped, and twice as wide."""

from __future__ import annotations

from collections.abc import Sequence

import keras

from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape
from ..registry import Weights, register
from .resnet import ResNetSize, build_resnet

_RESNEXT50 = ResNetSize("resnext50", (3, 4, 6, 3), bottleneck=True)
_RESNEXT101 = ResNetSize("resnext101", (3, 4, 23, 3), bottleneck=True)
_RESNEXT11 = ResNetSize("resnext11", (1, 1, 1), bottleneck=True, small_stem=True)


@register("resnext101", "resnext")
def ResNeXt101(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 64,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 32,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNeXt-101 (32x4d), which is designed for 224 px.

    Args:
        num_classes: The number of logits. If a checkpoint has another number, the head stays new.
        weights: A Hugging Face name or folder (of timm), a run folder, or a Keras weights file.
        input_shape: [height, width, 3]. A side that is None may be of any length.
        width: The channels of the stem and the first stage. Each further stage doubles them.
        dropout: The rate of dropout before the head.
        zero_init_residual: Whether each block starts as the identity, which helps at large batches.
        groups: The groups of each block's 3x3 convolution.
        mean: What is subtracted from each channel, unless the checkpoint states its own.
        std: What each channel is then divided by, unless the checkpoint states its own.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = ResNeXt101(num_classes=5)
    """
    return build_resnet(
        _RESNEXT101, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnext50")
def ResNeXt50(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 64,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 32,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNeXt-50 (32x4d), designed for 224 px. The arguments and the result are those of `ResNeXt101`."""
    return build_resnet(
        _RESNEXT50, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnext11")
def ResNeXt11(
    num_classes: int = 10,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 16,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 4,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build a small ResNeXt for 32 px. The arguments and the result are those of `ResNeXt101`."""
    return build_resnet(
        _RESNEXT11, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )
