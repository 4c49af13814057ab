"""RetinaNet (Lin et al., 2017) on a ResNet with a feature pyramid."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import layers

from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .anchors import ANCHORS_LAYER, Anchors, pyramid_anchor_shapes
from .backbones import ResNetBackbone
from .heads import anchor_outputs, head_convolution, shared_heads
from .pyramids import Pyramid, batch_norm, check_image_sides, feature_pyramid, strides_of

_BOTTOM_LEVEL = 3
_LAST_RESNET_LEVEL = 5
_SCALES_PER_OCTAVE = 3
# The aspect ratios 1:2, 1:1 and 2:1 at equal areas, as factors of (width, height).
_ASPECTS = [(ratio**0.5, ratio**-0.5) for ratio in (0.5, 1, 2)]


@register("retinanet")
def RetinaNet(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (640, 640, 3),
    backbone: str = "resnet50",
    width: int = 64,
    top_level: int = 7,
    pyramid_width: int = 256,
    head_depth: int = 4,
    anchor_size: float = 4,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> keras.Model:
    """Build RetinaNet, in which all levels of a feature pyramid share one class head and one box head.

    Args:
        num_classes: The number of classes. There is none for the background.
        weights: A detector's run or weights file, or a classifier's checkpoint for the backbone.
        input_shape: The fixed (height, width, 3) of the images.
        backbone: `resnet10`, `resnet18`, `resnet34`, `resnet50` or `resnet101`.
        width: The channels of the backbone's first stage.
        top_level: The pyramid's coarsest level, which has stride 2**top_level. Its finest is level 3.
        pyramid_width: The channels of the pyramid and the heads.
        head_depth: The hidden convolutions of each head.
        anchor_size: The side of each level's smallest anchor, in strides.
        mean: The mean of each colour, in 0..255. None means ImageNet's. A checkpoint's own replaces it.
        std: The standard deviation of each colour, likewise.

    Returns:
        A model from RGB in 0..255 to `logits`, [batch, anchors, num_classes], and `deltas`, [batch, anchors, 4].

    Example:
        >>> model = RetinaNet(num_classes=3, weights="microsoft/resnet-50")
        >>> boxes = Detector(model).detect(images)["boxes"]
    """
    if top_level < _BOTTOM_LEVEL:
        raise ValueError(f"top_level should be at least {_BOTTOM_LEVEL}")
    last_backbone_level = min(_LAST_RESNET_LEVEL, top_level)
    check_image_sides(input_shape, last_backbone_level)
    resnet = ResNetBackbone(backbone, width, weights, mean, std)
    images = keras.Input(tuple(input_shape), name="images")

    features = resnet.features(images, stages=last_backbone_level - 1)
    pyramid = _pyramid(features, top_level, pyramid_width)
    class_maps, box_maps = shared_heads(
        pyramid,
        anchors_per_cell=_SCALES_PER_OCTAVE * len(_ASPECTS),
        num_classes=num_classes,
        depth=head_depth,
        convolution=head_convolution,
        activation="relu",
    )

    strides = strides_of(pyramid)
    shapes = pyramid_anchor_shapes(strides, anchor_size, _SCALES_PER_OCTAVE, _ASPECTS)
    anchors = Anchors(strides, shapes, name=ANCHORS_LAYER)
    model = keras.Model(images, anchor_outputs(anchors, class_maps, box_maps), name="retinanet")
    return resnet.load_weights(model)


def _pyramid(features: Pyramid, top_level: int, width: int) -> Pyramid:
    """A feature pyramid that strided convolutions continue past the backbone, with a batch norm on each level."""
    pyramid = feature_pyramid(features, _BOTTOM_LEVEL, width)
    for level in range(max(features) + 1, top_level + 1):
        x = pyramid[level - 1]
        if level - 1 not in features:
            x = layers.ReLU()(x)
        pyramid[level] = layers.Conv2D(width, 3, 2, "same", name=f"head_fpn{level}")(x)
    return {level: batch_norm(x, f"head_fpn{level}") for level, x in pyramid.items()}
