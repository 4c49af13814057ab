"""RetinaNet (Lin et al., 2017) on a ResNet with a feature pyramid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import layers

from ..backbones import follows_checkpoint, without_top
from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .anchors import ANCHORS_LAYER, Anchors, pyramid_anchor_shapes
from .backbones import as_detectors_backbone, create_backbone
from .heads import anchor_outputs, head_convolution, shared_heads
from .pyramids import Pyramid, batch_norm, check_image_sides, feature_pyramid, named_by_stride, strides_of

_BOTTOM_LEVEL = 3
_LAST_RESNET_LEVEL = 5
_SCALES_PER_OCTAVE = 3
# The aspect ratios 1:2, 1:1 and 2:1 at equal areas, as factors of (width, height).
_ASPECTS = [(ratio**0.5, ratio**-0.5) for ratio in (0.5, 1, 2)]


@register("retinanet")
@follows_checkpoint("retinanet", as_detectors_backbone)
def RetinaNet(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (640, 640, 3),
    backbone: str = "resnet50",
    width: int = 64,
    backbone_arguments: Mapping[str, Any] | None = None,
    top_level: int = 7,
    pyramid_width: int = 256,
    head_depth: int = 4,
    anchor_size: float = 4,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    include_top: bool = True,
    name: str = "retinanet",
) -> keras.Model:
    """Build RetinaNet, in which all levels of a feature pyramid share one class head and one box head.

    Args:
        num_classes: The number of classes. There is none for the background.
        weights: A run or weights file of this detector, or a classifier's checkpoint, which decides the backbone.
        input_shape: The fixed (height, width, channels) of the images. A pretrained stem is fitted to the channels.
        backbone: A convolutional classifier, such as `resnet18` or `mobilenet_v2`, or the small `resnet10`.
        width: The channels of the first stage, where the backbone is a plain ResNet.
        backbone_arguments: Further arguments of the classifier's constructor.
        top_level: The pyramid's coarsest level, which has stride 2**top_level. Its finest is level 3.
        pyramid_width: The channels of the pyramid and the heads.
        head_depth: The hidden convolutions of each head.
        anchor_size: The side of each level's smallest anchor, in strides.
        mean: The mean of each colour, in 0..255. By default it is the checkpoint's, or the backbone's own.
        std: The standard deviation of each colour, likewise.
        include_top: Without the heads, the model takes images and returns its pyramid, as `stride8` and so on.
        name: The model's Keras name.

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
    encoder = create_backbone(backbone, width, backbone_arguments, input_shape, mean, std)
    images = encoder.images

    features = encoder.levels(_BOTTOM_LEVEL, last_backbone_level)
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
    model = keras.Model(images, anchor_outputs(anchors, class_maps, box_maps), name=name)
    encoder.load_weights(model, weights)
    return model if include_top else without_top(model, images, named_by_stride(strides_of(pyramid), pyramid.values()))


def _pyramid(features: Pyramid, top_level: int, width: int) -> Pyramid:
    """A feature pyramid that strided convolutions continue past the backbone, with a batch norm on each level."""
    pyramid = feature_pyramid(features, _BOTTOM_LEVEL, width)
    for level in range(max(features) + 1, top_level + 1):
        x = pyramid[level - 1]
        if level - 1 not in features:
            x = layers.ReLU()(x)
        pyramid[level] = layers.Conv2D(width, 3, 2, "same", name=f"head_fpn{level}")(x)
    return {level: batch_norm(x, f"head_fpn{level}") for level, x in pyramid.items()}
