"""Targets and losses of anchors, and of Mask R-CNN's regions. Each loss has one value for each picture."""

from __future__ import annotations

import tensorflow as tf

from tf_examples.models.detection.anchors import Anchors
from tf_examples.models.detection.boxes import centres_and_sides, encode, match
from tf_examples.models.detection.detector import Detector, Outputs
from tf_examples.models.detection.mask_rcnn import REGION_BOX_SCALES
from tf_examples.models.detection.roi_align import bin_centres
from tf_examples.models.layers.indexing import rows_at
from tf_examples.tasks.base import Batch
from tf_examples.tasks.detection.config import AnchorLoss, Regions

# Classes count from 1.
BACKGROUND, IGNORED = 0, -1
_HARD_NEGATIVES = 3


def _floats(flags: tf.Tensor) -> tf.Tensor:
    return tf.cast(flags, tf.float32)


def _huber(errors: tf.Tensor, delta: float) -> tf.Tensor:
    near = tf.minimum(tf.abs(errors), delta)
    return tf.reduce_sum(near * (tf.abs(errors) - near / 2), -1)


def _among_best(scores: tf.Tensor, counts: tf.Tensor | int) -> tf.Tensor:
    """Flags for the `counts` highest scores above 0, on the last axis."""
    ranks = tf.argsort(tf.argsort(scores, direction="DESCENDING", stable=True), stable=True)
    return (ranks < counts) & (scores > 0)


def anchor_targets(example: Batch, anchors: Anchors, settings: AnchorLoss) -> Batch:
    """For one picture, in the input pipeline."""
    count = tf.maximum(1, tf.math.count_nonzero(example["classes"], dtype=tf.int32))
    boxes, classes = example["boxes"][:count], example["classes"][:count]
    own, overlap = (
        x[0] for x in match(tf.constant(anchors.boxes[None]), boxes[None], classes[None] > 0, force_match=True)
    )
    labels = tf.where(overlap >= settings.overlaps[1], tf.gather(classes, own), BACKGROUND)
    labels = tf.where((labels == BACKGROUND) & (overlap >= settings.overlaps[0]), IGNORED, labels)
    if settings.kind == "sampled":
        draws = tf.random.stateless_uniform(tf.shape(labels), example["seed"], 1, 2)
        objects = _among_best(draws * _floats(labels > 0), settings.samples // 2)
        rest = settings.samples - tf.math.count_nonzero(objects, dtype=tf.int32)
        labels = tf.where(objects, 1, tf.where(_among_best(draws * _floats(labels == 0), rest), BACKGROUND, IGNORED))
    deltas = tf.where(labels[:, None] > 0, encode(tf.gather(boxes, own), anchors.boxes, anchors.scales), 0.0)
    return {
        "anchor_classes": tf.ensure_shape(labels, [len(anchors.boxes)]),
        "anchor_deltas": tf.ensure_shape(deltas, anchors.boxes.shape),
    }


def anchor_count(batch: Batch, settings: AnchorLoss) -> tf.Tensor:
    """What the anchors' losses are divided by. A picture without objects counts as one."""
    counted = batch["anchor_classes"] > (IGNORED if settings.kind == "sampled" else BACKGROUND)
    return tf.maximum(1, tf.math.count_nonzero(counted, 1, dtype=tf.int32))


def anchor_losses(outputs: Outputs, batch: Batch, settings: AnchorLoss) -> Batch:
    logits, labels = outputs["logits"], batch["anchor_classes"]
    counted = labels != IGNORED
    if settings.kind == "mined":
        each = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(labels, 0), logits)
        wanted = _HARD_NEGATIVES * anchor_count(batch, settings)[:, None]
        counted = (labels > 0) | _among_best(tf.stop_gradient(each) * _floats(labels == BACKGROUND), wanted)
    else:
        is_true = labels[..., None] == tf.range(1, logits.shape[2] + 1)
        wrong = tf.where(is_true, -logits, logits)
        each = tf.nn.softplus(wrong)
        if settings.kind == "focal":
            # exp(wrong - each) is the chance of the wrong answer. A power of it has no gradient at 0.
            each *= tf.where(is_true, settings.alpha, 1 - settings.alpha) * tf.exp(settings.gamma * (wrong - each))
        each = tf.reduce_sum(each, 2)
    misses = _huber(outputs["deltas"] - batch["anchor_deltas"], settings.box_delta) * _floats(labels > 0)
    return {"class": tf.reduce_sum(each * _floats(counted), 1), "box": settings.box_weight * tf.reduce_sum(misses, 1)}


def region_losses(detector: Detector, outputs: Outputs, batch: Batch, settings: Regions) -> Batch:
    """The sampled regions come objects first, so that the mask head needs only the first few."""
    regions = tf.concat([batch["boxes"], detector.propose(outputs, batch["extent"], settings.candidates)], 1)
    own, overlap = match(regions, batch["boxes"], batch["classes"] > 0)
    draws = batch["draws"][:, : regions.shape[1]]
    samples = min(settings.samples, regions.shape[1])
    most = max(1, round(samples * settings.object_share))
    objects = _among_best(draws * _floats(overlap >= settings.overlap), most)
    others = (overlap < settings.overlap) & (regions[..., 2] > 0)
    ranks, places = tf.math.top_k(draws * _floats(objects | others) + 2 * _floats(objects), samples)
    regions, own, objects = (rows_at(x, places) for x in (regions, own, objects))
    true, classes = rows_at(batch["boxes"], own), tf.where(objects, rows_at(batch["classes"], own), BACKGROUND)

    logits, deltas = detector.roi_heads.classify(outputs["levels"], regions)
    deltas = tf.reduce_sum(deltas * tf.one_hot(classes - 1, deltas.shape[2])[..., None], 2)
    misses = _huber(deltas - tf.where(objects[..., None], encode(true, regions, REGION_BOX_SCALES), 0.0), 1.0)
    entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(classes, logits) * _floats(ranks > 0)

    masks = detector.roi_heads.segment(outputs["levels"], regions[:, :most], classes[:, :most] - 1)
    wanted = mask_targets(rows_at(batch["masks"], own[:, :most]), true[:, :most], regions[:, :most], masks.shape[2])
    pixels = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(wanted, masks), [2, 3]) * _floats(objects[:, :most])
    used, found = (tf.maximum(1.0, tf.reduce_sum(_floats(flags), 1)) for flags in (ranks > 0, objects))
    return {
        "region_class": tf.reduce_sum(entropy, 1) / used,
        "region_box": tf.reduce_sum(misses, 1) / used,
        "mask": tf.reduce_sum(pixels, 1) / found,
    }


def mask_targets(masks: tf.Tensor, boxes: tf.Tensor, regions: tf.Tensor, size: int) -> tf.Tensor:
    """Masks of 0..255 over `boxes`, as 0 or 1 over `regions`."""
    stored = masks.shape[-1]
    points = (bin_centres(regions, size) - boxes[..., :2, None]) / centres_and_sides(boxes)[1][..., None] * stored
    shares = tf.nn.relu(1 - tf.abs(points[..., None] - 0.5 - tf.range(stored, dtype=tf.float32)))
    return _floats(tf.matmul(shares[:, :, 1] @ _floats(masks), shares[:, :, 0], transpose_b=True) > 127)
