"""SSD (Liu et al., 2016) on a ResNet, as MLPerf has it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers

from ..backbones import follows_checkpoint, upsample_to, without_top
from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .anchors import ANCHORS_LAYER, Anchors, AnchorShapes
from .backbones import ClassifierBackbone, ResNetBackbone, as_detectors_backbone, create_backbone
from .heads import anchor_outputs, head_convolution
from .pyramids import named_by_stride

_BOX_SCALES = (10, 10, 5, 5)


@register("ssd")
@follows_checkpoint("ssd", as_detectors_backbone)
def SSD(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (300, 300, 3),
    backbone: str = "resnet34",
    width: int = 64,
    backbone_arguments: Mapping[str, Any] | None = None,
    extras: Sequence[Sequence[int]] = ((256, 512, 2), (256, 512, 2), (128, 256, 2), (128, 256, 1), (128, 256, 1)),
    strides: Sequence[float] = (8, 16, 32, 64, 100, 300),
    sizes: Sequence[float] = (21, 45, 99, 153, 207, 261, 315),
    widest_ratios: Sequence[int] = (2, 3, 3, 3, 2, 2),
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    include_top: bool = True,
    name: str = "ssd",
) -> keras.Model:
    """Build the single-shot detector, which predicts from the backbone's last feature map and several smaller ones.

    Args:
        num_classes: The number of classes, without the background.
        weights: A run or weights file of this detector, or a classifier's checkpoint, which decides the backbone.
        input_shape: The fixed (height, width, channels) of the images. A pretrained stem is fitted to the channels.
        backbone: A convolutional classifier, such as `resnet18` or `mobilenet_v2`, or the small `resnet10`.
        width: The channels of the first stage, where the backbone is a plain ResNet.
        backbone_arguments: Further arguments of the classifier's constructor.
        extras: The (inner channels, channels, stride) of each further feature map. At stride 1 the convolution is
            unpadded, so the map still shrinks.
        strides: The distance between anchors on each feature map, in pixels.
        sizes: The side of the square anchor on each feature map, in pixels, and then one larger side.
        widest_ratios: On each feature map there are anchors of the aspect ratios from 2 up to this one.
        mean: The mean of each colour, in 0..255. By default it is the checkpoint's, or the backbone's own.
        std: The standard deviation of each colour, likewise.
        include_top: Without the heads, the model takes images and returns its feature maps, as `stride8` and so on.
        name: The model's Keras name.

    Returns:
        A model from RGB in 0..255 to `logits`, [batch, anchors, 1 + num_classes], with the background first, and
        `deltas`, [batch, anchors, 4].

    Example:
        >>> model = SSD(num_classes=3, weights="microsoft/resnet-34")
        >>> boxes = Detector(model).detect(images)["boxes"]
    """
    if not len(extras) + 1 == len(strides) == len(sizes) - 1 == len(widest_ratios):
        raise ValueError("n extras need n + 1 strides and widest_ratios, and n + 2 sizes")
    encoder = create_backbone(backbone, width, backbone_arguments, input_shape, mean, std)
    images = encoder.images

    feature_maps = [_first_map(encoder)]
    for number, (inner_channels, channels, stride) in enumerate(extras):
        feature_maps.append(_extra_map(feature_maps[-1], inner_channels, channels, stride, f"head_extra{number}"))

    shapes = []
    for (side, next_side), widest_ratio in zip(itertools.pairwise(sizes), widest_ratios, strict=True):
        shapes.append(_anchor_shapes(side, next_side, widest_ratio))
    class_maps = _predict(feature_maps, shapes, 1 + num_classes, "logits")
    box_maps = _predict(feature_maps, shapes, 4, "deltas")

    anchors = Anchors(strides, shapes, _BOX_SCALES, background=True, name=ANCHORS_LAYER)
    model = keras.Model(images, anchor_outputs(anchors, class_maps, box_maps), name=name)
    encoder.load_weights(model, weights)
    return model if include_top else without_top(model, images, named_by_stride(strides, feature_maps))


def _first_map(encoder: ResNetBackbone | ClassifierBackbone) -> KerasTensor:
    """The features of level 4 at the stride of level 3. A ResNet leaves out that stride, and others are enlarged."""
    if isinstance(encoder, ResNetBackbone):
        return encoder.levels(4, 4, last_stride=1)[4]
    fine, coarse = encoder.levels(3, 4).values()
    return layers.Concatenate(name="head_join")([fine, upsample_to(coarse, fine.shape[1:3], "head_enlarge")])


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
