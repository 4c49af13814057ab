"""SSD (Liu et al., 2016) on a ResNet, as MLPerf has it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .anchors import ANCHORS_LAYER, Anchors, AnchorShapes
from .backbones import ResNetBackbone
from .heads import anchor_outputs, head_convolution

_BOX_SCALES = (10, 10, 5, 5)


@register("ssd")
def SSD(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (300, 300, 3),
    backbone: str = "resnet34",
    width: int = 64,
    extras: Sequence[Sequence[int]] = ((256, 512, 2), (256, 512, 2), (128, 256, 2), (128, 256, 1), (128, 256, 1)),
    strides: Sequence[float] = (8, 16, 32, 64, 100, 300),
    sizes: Sequence[float] = (21, 45, 99, 153, 207, 261, 315),
    widest_ratios: Sequence[int] = (2, 3, 3, 3, 2, 2),
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> keras.Model:
    """Build the single-shot detector, which predicts from the backbone's last feature map and several smaller ones.

    Args:
        num_classes: The number of classes, without the background.
        weights: A detector's run or weights file, or a classifier's checkpoint for the backbone.
        input_shape: The fixed (height, width, 3) of the images.
        backbone: `resnet10`, `resnet18`, `resnet34`, `resnet50` or `resnet101`.
        width: The channels of the backbone's first stage.
        extras: The (inner channels, channels, stride) of each further feature map. At stride 1 the convolution is
            unpadded, so the map still shrinks.
        strides: The distance between anchors on each feature map, in pixels.
        sizes: The side of the square anchor on each feature map, in pixels, and then one larger side.
        widest_ratios: On each feature map there are anchors of the aspect ratios from 2 up to this one.
        mean: The mean of each colour, in 0..255. None means ImageNet's. A checkpoint's own replaces it.
        std: The standard deviation of each colour, likewise.

    Returns:
        A model from RGB in 0..255 to `logits`, [batch, anchors, 1 + num_classes], with the background first, and
        `deltas`, [batch, anchors, 4].

    Example:
        >>> model = SSD(num_classes=3, weights="microsoft/resnet-34")
        >>> boxes = Detector(model).detect(images)["boxes"]
    """
    if not len(extras) + 1 == len(strides) == len(sizes) - 1 == len(widest_ratios):
        raise ValueError("n extras need n + 1 strides and widest_ratios, and n + 2 sizes")
    resnet = ResNetBackbone(backbone, width, weights, mean, std)
    images = keras.Input(tuple(input_shape), name="images")

    features = resnet.features(images, stages=3, last_stride=1)
    feature_maps = [features[max(features)]]
    for number, (inner_channels, channels, stride) in enumerate(extras):
        feature_maps.append(_extra_map(feature_maps[-1], inner_channels, channels, stride, f"head_extra{number}"))

    shapes = []
    for (side, next_side), widest_ratio in zip(itertools.pairwise(sizes), widest_ratios, strict=True):
        shapes.append(_anchor_shapes(side, next_side, widest_ratio))
    class_maps = _predict(feature_maps, shapes, 1 + num_classes, "logits")
    box_maps = _predict(feature_maps, shapes, 4, "deltas")

    anchors = Anchors(strides, shapes, _BOX_SCALES, background=True, name=ANCHORS_LAYER)
    model = keras.Model(images, anchor_outputs(anchors, class_maps, box_maps), name="ssd")
    return resnet.load_weights(model)


def _extra_map(x: KerasTensor, inner_channels: int, channels: int, stride: int, name: str) -> KerasTensor:
    x = layers.Conv2D(inner_channels, 1, activation="relu", name=f"{name}_1")(x)
    padding = "same" if stride > 1 else "valid"
    return layers.Conv2D(channels, 3, stride, padding, activation="relu", name=f"{name}_2")(x)


def _anchor_shapes(side: float, next_side: float, widest_ratio: int) -> AnchorShapes:
    """Two squares, and a wide and a tall anchor for each aspect ratio."""
    larger_side = math.sqrt(side * next_side)
    shapes = [(side, side), (larger_side, larger_side)]
    for ratio in range(2, widest_ratio + 1):
        for stretch in (ratio**0.5, ratio**-0.5):
            shapes.append((side * stretch, side / stretch))
    return shapes


def _predict(
    feature_maps: Sequence[KerasTensor], shapes: Sequence[AnchorShapes], values_per_anchor: int, name: str
) -> list[KerasTensor]:
    """Each feature map has a convolution of its own."""
    predictions = []
    for number, x in enumerate(feature_maps):
        filters = len(shapes[number]) * values_per_anchor
        predictions.append(head_convolution(filters, f"head_map{number}_{name}", dtype="float32")(x))
    return predictions
