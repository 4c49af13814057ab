"""Mask R-CNN (He et al., 2017) on a ResNet with a feature pyramid."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import layers

from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .anchors import Anchors, pyramid_shapes
from .backbones import finished, resnet_classifier, resnet_pyramid, scale_of
from .one_stage import STRETCHES
from .pyramids import check_sides, fpn, plain_convolution
from .regions import EachRegion, RoiAlign

REGION_SCALES = (10, 10, 5, 5)


@register("mask_rcnn")
def MaskRCNN(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (832, 1344, 3),
    backbone: str = "resnet50",
    width: int = 64,
    pyramid_width: int = 256,
    anchor_size: float = 8,
    box_width: int = 1024,
    mask_width: int = 256,
    mask_depth: int = 4,
    mask_size: int = 28,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> keras.Model:
    """From `images`, the proposal network's `logits` and `deltas`.

    From `regions` too, with a row for each region of each example: `region_logits`, with the background first, and for
    each class `region_deltas` and `mask_logits`. `Detector` feeds the one into the other.
    """
    check_sides(input_shape, 5)
    images, regions = keras.Input(tuple(input_shape), name="images"), keras.Input((None, 4), name="regions")
    scale = scale_of(weights, mean, std)
    pyramid = fpn(resnet_pyramid(images, backbone, width, scale), range(2, 7), pyramid_width, batch_norm=False)
    shared = plain_convolution(pyramid_width, "head_proposals", activation="relu")
    maps, strides = [shared(x) for x in pyramid.values()], [1 << level for level in pyramid]
    small = [keras.initializers.RandomNormal(stddev=deviation) for deviation in (0.01, 0.001, 0.01, 0.001)]
    last = [
        layers.Conv2D(3 * units, 1, kernel_initializer=initializer, dtype="float32", name=f"head_proposals_{name}")
        for name, units, initializer in (("scores", 1, small[0]), ("deltas", 4, small[1]))
    ]
    anchors = Anchors(strides, pyramid_shapes(strides, anchor_size, 1, STRETCHES), name="anchors")
    outputs = dict(zip(("logits", "deltas"), anchors([[layer(x) for x in maps] for layer in last]), strict=True))

    levels, usual_side = [pyramid[level] for level in range(2, 6)], 28 * anchor_size
    x = RoiAlign(7, usual_side, name="head_region_align")([regions, *levels])
    x = EachRegion([49 * pyramid_width], name="head_region_each")(x)
    for number in range(2):
        x = layers.Dense(box_width, "relu", name=f"head_region_{number}")(x)
    # A name that ends in `logits` marks a layer that depends on the classes.
    for key, name, units, initializer in (
        ("region_logits", "head_class_logits", num_classes + 1, small[2]),
        ("region_deltas", "head_box_logits", 4 * num_classes, small[3]),
    ):
        outputs[key] = layers.Dense(units, kernel_initializer=initializer, dtype="float32", name=name)(x)

    x = RoiAlign(mask_size // 2, usual_side, name="head_mask_align")([regions, *levels])
    x = EachRegion(x.shape[2:], name="head_mask_each")(x)
    options = {"activation": "relu", "kernel_initializer": "he_normal"}
    for number in range(mask_depth):
        x = layers.Conv2D(mask_width, 3, padding="same", **options, name=f"head_mask_{number}")(x)
    x = layers.Conv2DTranspose(mask_width, 2, 2, **options, name="head_mask_up")(x)
    outputs["mask_logits"] = layers.Conv2D(num_classes, 1, dtype="float32", name="head_mask_logits")(x)
    model = keras.Model({"images": images, "regions": regions}, outputs, name="mask_rcnn")
    return finished(model, weights, resnet_classifier(backbone, width), scale)
