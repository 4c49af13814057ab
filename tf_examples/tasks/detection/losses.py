"""The losses of anchors, and of Mask R-CNN's regions. Each has one value for each image."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tf_examples.models.detection.boxes import encode
from tf_examples.models.detection.detector import Outputs
from tf_examples.models.detection.focal_loss import FocalLoss
from tf_examples.models.detection.mask_rcnn import REGION_BOX_SCALES, RoiHeads
from tf_examples.models.layers.indexing import rows_at
from tf_examples.tasks.base import Batch
from tf_examples.tasks.detection.config import AnchorLossSection
from tf_examples.tasks.detection.targets import (
    BACKGROUND,
    IGNORED,
    SampledRegions,
    as_floats,
    choose_highest,
    mask_targets,
)

_NEGATIVES_PER_POSITIVE = 3
_REGION_HUBER_DELTA = 1.0


def anchor_count(batch: Batch, settings: AnchorLossSection) -> tf.Tensor:
    """Return what each image's anchor losses are divided by: its sampled anchors, or else its positive ones.

    An image without any counts as one.
    """
    labels = batch["anchor_classes"]
    is_counted = labels > IGNORED if settings.kind == "sampled" else labels > BACKGROUND
    return tf.maximum(1, tf.math.count_nonzero(is_counted, 1, dtype=tf.int32))


def anchor_losses(
    outputs: Outputs, batch: Batch, settings: AnchorLossSection, focal_loss: FocalLoss
) -> dict[str, tf.Tensor]:
    """Return the `class` and `box` losses, [batch], each summed over an image's anchors."""
    labels = batch["anchor_classes"]
    if settings.kind == "mined":
        class_losses = _mined_softmax_losses(outputs["logits"], labels, anchor_count(batch, settings))
    elif settings.kind == "focal":
        class_losses = focal_loss(outputs["logits"], labels - 1) * as_floats(labels != IGNORED)
    else:
        class_losses = _sigmoid_losses(outputs["logits"], labels)
    box_errors = outputs["deltas"] - batch["anchor_deltas"]
    box_losses = _huber(box_errors, settings.box_delta) * as_floats(labels > BACKGROUND)
    return {"class": tf.reduce_sum(class_losses, 1), "box": settings.box_weight * tf.reduce_sum(box_losses, 1)}


def _mined_softmax_losses(logits: tf.Tensor, labels: tf.Tensor, positives: tf.Tensor) -> tf.Tensor:
    """SSD's hard negative mining: of the background anchors, only those with the highest losses count."""
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(labels, BACKGROUND), logits)
    negatives = _NEGATIVES_PER_POSITIVE * positives[:, None]
    is_hard_negative = choose_highest(tf.stop_gradient(losses), labels == BACKGROUND, negatives)
    return losses * as_floats((labels > BACKGROUND) | is_hard_negative)


def _sigmoid_losses(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Binary cross-entropy for each class."""
    is_true_class = labels[..., None] == tf.range(1, logits.shape[2] + 1)
    losses = tf.nn.softplus(tf.where(is_true_class, -logits, logits))
    return tf.reduce_sum(losses, 2) * as_floats(labels != IGNORED)


def region_losses(
    heads: RoiHeads, levels: Sequence[tf.Tensor], regions: SampledRegions, true_masks: tf.Tensor
) -> dict[str, tf.Tensor]:
    """Run Mask R-CNN's second stage on the sampled regions.

    Args:
        heads: The second stage.
        levels: The feature pyramid.
        regions: The regions and their targets.
        true_masks: The batch's `masks`.

    Returns:
        The `region_class`, `region_box` and `mask` losses, [batch], each a mean over an image's regions.
    """
    logits, deltas_by_class = heads.classify(levels, regions.boxes)
    class_losses = tf.nn.sparse_softmax_cross_entropy_with_logits(regions.classes, logits) * as_floats(regions.is_used)

    # The background's row of this is all zeros, so its box has no loss.
    is_own_class = tf.one_hot(regions.classes - 1, deltas_by_class.shape[2])
    deltas = tf.reduce_sum(deltas_by_class * is_own_class[..., None], 2)
    true_deltas = encode(regions.true_boxes, regions.boxes, REGION_BOX_SCALES)
    box_losses = _huber(deltas - tf.where(regions.is_object[..., None], true_deltas, 0.0), _REGION_HUBER_DELTA)

    mask_losses = _mask_losses(heads, levels, regions, true_masks)
    used_count = _count_at_least_one(regions.is_used)
    return {
        "region_class": tf.reduce_sum(class_losses, 1) / used_count,
        "region_box": tf.reduce_sum(box_losses, 1) / used_count,
        "mask": tf.reduce_sum(mask_losses, 1) / _count_at_least_one(regions.is_object),
    }


def _mask_losses(
    heads: RoiHeads, levels: Sequence[tf.Tensor], regions: SampledRegions, true_masks: tf.Tensor
) -> tf.Tensor:
    # The objects come first, so the costly mask head runs on the first few regions only.
    first = slice(regions.max_objects)
    boxes = regions.boxes[:, first]
    logits = heads.segment(levels, boxes, regions.classes[:, first] - 1)
    masks = rows_at(true_masks, regions.matches[:, first])
    targets = mask_targets(masks, regions.true_boxes[:, first], boxes, logits.shape[2])
    losses = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), [2, 3])
    return losses * as_floats(regions.is_object[:, first])


def _count_at_least_one(flags: tf.Tensor) -> tf.Tensor:
    return tf.maximum(1.0, tf.reduce_sum(as_floats(flags), 1))


def _huber(errors: tf.Tensor, delta: float) -> tf.Tensor:
    """Summed over the last axis."""
    quadratic_part = tf.minimum(tf.abs(errors), delta)
    return tf.reduce_sum(quadratic_part * (tf.abs(errors) - quadratic_part / 2), -1)
