"""Mask R-CNN (He et al., 2017) on a ResNet with a feature pyramid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers, ops
from keras.initializers import RandomNormal

from ..backbones import follows_checkpoint, without_top
from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .anchors import ANCHORS_LAYER, SQUARE_WIDE_TALL, Anchors, pyramid_anchor_shapes
from .backbones import as_detectors_backbone, create_backbone
from .heads import anchor_outputs, head_convolution
from .pyramids import Pyramid, check_image_sides, feature_pyramid, named_by_stride, strides_of
from .roi_align import EachRegion, RoiAlign

# The scales of the box coding in the second stage.
REGION_BOX_SCALES = (10, 10, 5, 5)

_BOTTOM_LEVEL = 2
_LAST_RESNET_LEVEL = 5
_BOX_BINS = 7
# The paper's usual region has a side of 224 pixels, with anchors of 8 strides. It shrinks with the anchors.
_USUAL_SIDE_PER_ANCHOR_SIZE = 224 // 8

# `RoiHeads` finds the layers by these names. A name that ends in `logits` marks a layer that depends on the classes.
_BOX_HEAD = "head_region_"
_MASK_HEAD = "head_mask_"
_CLASS_LAYER = "head_class_logits"
_DELTAS_LAYER = "head_box_logits"


@register("mask_rcnn")
@follows_checkpoint("mask_rcnn", as_detectors_backbone)
def MaskRCNN(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (832, 1344, 3),
    backbone: str = "resnet50",
    width: int = 64,
    backbone_arguments: Mapping[str, Any] | None = None,
    pyramid_width: int = 256,
    anchor_size: float = 8,
    box_width: int = 1024,
    mask_width: int = 256,
    mask_depth: int = 4,
    mask_size: int = 28,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    include_top: bool = True,
    name: str = "mask_rcnn",
) -> keras.Model:
    """Build Mask R-CNN, whose first stage proposes regions and whose second gives each a class, a box and a mask.

    The regions are an input of the model. `Detector` feeds the first stage's proposals into it.

    Args:
        num_classes: The number of classes, without the background.
        weights: A run or weights file of this detector, or a classifier's checkpoint, which decides the backbone.
        input_shape: The fixed (height, width, channels) of the images. A pretrained stem is fitted to the channels.
        backbone: A convolutional classifier, such as `resnet18` or `mobilenet_v2`, or the small `resnet10`.
        width: The channels of the first stage, where the backbone is a plain ResNet.
        backbone_arguments: Further arguments of the classifier's constructor.
        pyramid_width: The channels of the pyramid and the region proposal network.
        anchor_size: The side of each level's anchors, in strides.
        box_width: The units of the box head's two hidden layers.
        mask_width: The channels of the mask head.
        mask_depth: The hidden convolutions of the mask head.
        mask_size: The side of a predicted mask.
        mean: The mean of each colour, in 0..255. By default it is the checkpoint's, or the backbone's own.
        std: The standard deviation of each colour, likewise.
        include_top: Without the heads, the model takes images and returns its pyramid, as `stride8` and so on.
        name: The model's Keras name.

    Returns:
        A model that takes `images`, as RGB in 0..255, and `regions`, [batch, regions, 4]. From the images alone come
        `logits`, [batch, anchors, 1], and `deltas`, [batch, anchors, 4]. The other outputs have a row for each of the
        n = batch * regions regions: `region_logits`, [n, 1 + num_classes], with the background first; `region_deltas`,
        [n, 4 * num_classes]; and `mask_logits`, [n, mask_size, mask_size, num_classes].

    Example:
        >>> model = MaskRCNN(num_classes=3, weights="microsoft/resnet-50")
        >>> masks = Detector(model).detect(images)["masks"]
    """
    check_image_sides(input_shape, _LAST_RESNET_LEVEL)
    encoder = create_backbone(backbone, width, backbone_arguments, input_shape, mean, std)
    images = encoder.images
    regions = keras.Input((None, 4), name="regions")

    pyramid = feature_pyramid(encoder.levels(_BOTTOM_LEVEL, _LAST_RESNET_LEVEL), _BOTTOM_LEVEL, pyramid_width)
    outputs = _region_proposal_network(pyramid, pyramid_width, anchor_size)

    usual_side = _USUAL_SIDE_PER_ANCHOR_SIZE * anchor_size
    crops = RoiAlign(_BOX_BINS, usual_side, name=f"{_BOX_HEAD}align")([regions, *pyramid.values()])
    outputs["region_logits"], outputs["region_deltas"] = _box_head(crops, num_classes, box_width)

    crops = RoiAlign(mask_size // 2, usual_side, name=f"{_MASK_HEAD}align")([regions, *pyramid.values()])
    outputs["mask_logits"] = _mask_head(crops, num_classes, mask_width, mask_depth)

    model = keras.Model({"images": images, "regions": regions}, outputs, name=name)
    encoder.load_weights(model, weights)
    return model if include_top else without_top(model, images, named_by_stride(strides_of(pyramid), pyramid.values()))


def _region_proposal_network(pyramid: Pyramid, width: int, anchor_size: float) -> dict[str, KerasTensor]:
    """For each anchor, whether it holds an object, and where. One more level takes every other cell of the last."""
    top = max(pyramid)
    pyramid = {**pyramid, top + 1: layers.MaxPooling2D(1, 2)(pyramid[top])}
    shared = head_convolution(width, "head_proposals", activation="relu")
    hidden = [shared(x) for x in pyramid.values()]

    anchors_per_cell = len(SQUARE_WIDE_TALL)
    to_logits = layers.Conv2D(
        anchors_per_cell,
        1,
        kernel_initializer=RandomNormal(stddev=0.01),
        dtype="float32",
        name="head_proposals_scores",
    )
    to_deltas = layers.Conv2D(
        anchors_per_cell * 4,
        1,
        kernel_initializer=RandomNormal(stddev=0.001),
        dtype="float32",
        name="head_proposals_deltas",
    )

    strides = strides_of(pyramid)
    shapes = pyramid_anchor_shapes(strides, anchor_size, 1, SQUARE_WIDE_TALL)
    anchors = Anchors(strides, shapes, name=ANCHORS_LAYER)
    return anchor_outputs(anchors, [to_logits(x) for x in hidden], [to_deltas(x) for x in hidden])


def _box_head(crops: KerasTensor, num_classes: int, width: int) -> tuple[KerasTensor, KerasTensor]:
    # Layers draw their seeds as they are made, so moving these two lines would change what a seed gives.
    to_logits = layers.Dense(
        1 + num_classes, kernel_initializer=RandomNormal(stddev=0.01), dtype="float32", name=_CLASS_LAYER
    )
    to_deltas = layers.Dense(
        4 * num_classes, kernel_initializer=RandomNormal(stddev=0.001), dtype="float32", name=_DELTAS_LAYER
    )
    x = EachRegion([_BOX_BINS * _BOX_BINS * crops.shape[-1]], name=f"{_BOX_HEAD}each")(crops)
    for number in range(2):
        x = layers.Dense(width, "relu", name=f"{_BOX_HEAD}{number}")(x)
    return to_logits(x), to_deltas(x)


def _mask_head(crops: KerasTensor, num_classes: int, width: int, depth: int) -> KerasTensor:
    x = EachRegion(crops.shape[2:], name=f"{_MASK_HEAD}each")(crops)
    for number in range(depth):
        x = layers.Conv2D(
            width, 3, padding="same", activation="relu", kernel_initializer="he_normal", name=f"{_MASK_HEAD}{number}"
        )(x)
    x = layers.Conv2DTranspose(width, 2, 2, activation="relu", kernel_initializer="he_normal", name=f"{_MASK_HEAD}up")(
        x
    )
    return layers.Conv2D(num_classes, 1, dtype="float32", name=f"{_MASK_HEAD}logits")(x)


def first_stage_of(model: keras.Model) -> keras.Model:
    """Return the part of a Mask R-CNN that needs no regions: from images to `logits`, `deltas` and pyramid `levels`."""
    _, *levels = model.get_layer(f"{_BOX_HEAD}align").input
    outputs = {"logits": model.output["logits"], "deltas": model.output["deltas"], "levels": levels}
    return keras.Model(model.input["images"], outputs)


class RoiHeads:
    """Runs the second stage of a Mask R-CNN on pyramid levels that its first stage has already computed."""

    def __init__(self, model: keras.Model) -> None:
        self._box_layers = [layer for layer in model.layers if layer.name.startswith(_BOX_HEAD)]
        self._mask_layers = [layer for layer in model.layers if layer.name.startswith(_MASK_HEAD)]
        self._to_logits = model.get_layer(_CLASS_LAYER)
        self._to_deltas = model.get_layer(_DELTAS_LAYER)

    def classify(self, levels: Sequence[Any], regions: Any) -> tuple[Any, Any]:
        """Run the box head on [batch, n, 4] regions.

        Returns:
            The logits, [batch, n, 1 + classes], and a box's deltas for each class, [batch, n, classes, 4].
        """
        hidden = _apply_in_turn(self._box_layers, [regions, *levels])
        logits = self._to_logits(hidden)
        deltas = self._to_deltas(hidden)
        count = regions.shape[1]
        logits = ops.reshape(logits, (-1, count, logits.shape[1]))
        deltas = ops.reshape(deltas, (-1, count, deltas.shape[1] // 4, 4))
        return logits, deltas

    def segment(self, levels: Sequence[Any], regions: Any, classes: Any) -> Any:
        """Run the mask head on [batch, n, 4] regions, whose [batch, n] `classes` count from 0.

        Returns:
            The mask logits of each region's own class, [batch, n, size, size].
        """
        logits = _apply_in_turn(self._mask_layers, [regions, *levels])
        _, height, width, num_classes = logits.shape
        is_own_class = ops.equal(ops.reshape(classes, (-1, 1, 1, 1)), ops.arange(num_classes, dtype="int32"))
        own_logits = ops.sum(logits * ops.cast(is_own_class, "float32"), 3)
        return ops.reshape(own_logits, (-1, regions.shape[1], height, width))


def _apply_in_turn(chain: Sequence[keras.Layer], x: Any) -> Any:
    for layer in chain:
        x = layer(x)
    return x
