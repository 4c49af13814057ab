"""What a detector should predict: for each anchor, and for each region of Mask R-CNN's second stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tf_examples.models.detection.anchors import Anchors
from tf_examples.models.detection.boxes import centres_and_sides, encode, match
from tf_examples.models.detection.roi_align import bin_centres
from tf_examples.models.layers.indexing import rows_at
from tf_examples.tasks.base import Batch
from tf_examples.tasks.detection.config import AnchorLossSection, RegionsSection

# The labels that are not classes, which count from 1.
BACKGROUND = 0
IGNORED = -1
# The one class that a region proposal network knows.
_ANY_OBJECT = 1

# Random priorities lie in this range. They are all above 0, which marks what may not be chosen.
_LOWEST_PRIORITY = 1
_HIGHEST_PRIORITY = 2


def as_floats(flags: tf.Tensor) -> tf.Tensor:
    """Return booleans as float32 zeros and ones."""
    return tf.cast(flags, tf.float32)


def random_priorities(shape: Sequence[int] | tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Return positive random numbers. Taking the highest of them samples without replacement, at a fixed shape."""
    return tf.random.stateless_uniform(shape, seed, _LOWEST_PRIORITY, _HIGHEST_PRIORITY)


def choose_highest(priorities: tf.Tensor, is_allowed: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """Flag the `count` allowed items with the highest positive priorities along the last axis, or all if fewer."""
    priorities = priorities * as_floats(is_allowed)
    ranks = tf.argsort(tf.argsort(priorities, direction="DESCENDING", stable=True), stable=True)
    return (ranks < count) & (priorities > 0)


def anchor_targets(example: Batch, anchors: Anchors, settings: AnchorLossSection) -> Batch:
    """Match the anchors to the objects of one image.

    Args:
        example: One example, with its padded `boxes` and `classes`, and its `seed`.
        anchors: The model's anchors.
        settings: The overlaps that make an anchor an object, and the sampling.

    Returns:
        `anchor_classes`, [anchors], each a class, BACKGROUND or IGNORED; and `anchor_deltas`, [anchors, 4], the coded
        box of each anchor's object, or zeros.
    """
    # Leaving out the padding saves most of the overlaps.
    object_count = tf.maximum(1, tf.math.count_nonzero(example["classes"], dtype=tf.int32))
    boxes = example["boxes"][:object_count]
    classes = example["classes"][:object_count]
    matches, overlaps = match(tf.constant(anchors.boxes[None]), boxes[None], classes[None] > 0, force_match=True)
    matches = matches[0]
    overlaps = overlaps[0]

    background_below, object_from = settings.overlaps
    labels = tf.where(overlaps >= object_from, tf.gather(classes, matches), BACKGROUND)
    labels = tf.where((labels == BACKGROUND) & (overlaps >= background_below), IGNORED, labels)
    if settings.kind == "sampled":
        labels = _sample_anchors(labels, settings.samples, example["seed"])

    deltas = encode(tf.gather(boxes, matches), anchors.boxes, anchors.scales)
    deltas = tf.where(labels[:, None] > BACKGROUND, deltas, 0.0)
    return {
        "anchor_classes": tf.ensure_shape(labels, [len(anchors.boxes)]),
        "anchor_deltas": tf.ensure_shape(deltas, anchors.boxes.shape),
    }


def _sample_anchors(labels: tf.Tensor, samples: int, seed: tf.Tensor) -> tf.Tensor:
    """Keep a random few anchors, up to half of them objects, and ignore the rest."""
    priorities = random_priorities(tf.shape(labels), seed)
    is_object = choose_highest(priorities, labels > BACKGROUND, samples // 2)
    background_count = samples - tf.math.count_nonzero(is_object, dtype=tf.int32)
    is_background = choose_highest(priorities, labels == BACKGROUND, background_count)
    return tf.where(is_object, _ANY_OBJECT, tf.where(is_background, BACKGROUND, IGNORED))


@dataclass(frozen=True)
class SampledRegions:
    """The n regions of each image that Mask R-CNN's second stage trains on. The objects come first.

    Attributes:
        boxes: The regions, [batch, n, 4].
        is_used: False for the rows that only fill up n, [batch, n].
        is_object: Whether each region counts as an object, [batch, n].
        matches: The index of the true box that each overlaps most, [batch, n].
        true_boxes: That box, [batch, n, 4].
        classes: That box's class, or BACKGROUND, [batch, n].
        max_objects: No row after this many is an object.
    """

    boxes: tf.Tensor
    is_used: tf.Tensor
    is_object: tf.Tensor
    matches: tf.Tensor
    true_boxes: tf.Tensor
    classes: tf.Tensor
    max_objects: int


def sample_regions(proposals: tf.Tensor, batch: Batch, settings: RegionsSection) -> SampledRegions:
    """Sample regions from the [batch, proposals, 4] proposals and from the true boxes themselves."""
    candidates = tf.concat([batch["boxes"], proposals], 1)
    candidate_count = candidates.shape[1]
    matches, overlaps = match(candidates, batch["boxes"], batch["classes"] > 0)
    priorities = batch["region_priorities"][:, :candidate_count]
    samples = min(settings.samples, candidate_count)
    max_objects = max(1, round(samples * settings.object_share))

    is_object = choose_highest(priorities, overlaps >= settings.overlap, max_objects)
    # Unused candidates are all zeros, so a real one has a right edge.
    is_real = candidates[..., 2] > 0
    is_background = (overlaps < settings.overlap) & is_real
    priorities = priorities * as_floats(is_object | is_background) + _HIGHEST_PRIORITY * as_floats(is_object)
    priorities, chosen = tf.math.top_k(priorities, samples)

    matches = rows_at(matches, chosen)
    is_object = rows_at(is_object, chosen)
    return SampledRegions(
        boxes=rows_at(candidates, chosen),
        is_used=priorities > 0,
        is_object=is_object,
        matches=matches,
        true_boxes=rows_at(batch["boxes"], matches),
        classes=tf.where(is_object, rows_at(batch["classes"], matches), BACKGROUND),
        max_objects=max_objects,
    )


def mask_targets(masks: tf.Tensor, boxes: tf.Tensor, regions: tf.Tensor, size: int) -> tf.Tensor:
    """Resample masks from their own boxes to regions near those.

    Args:
        masks: Values in 0..255, [batch, n, side, side].
        boxes: The box that each mask covers, [batch, n, 4].
        regions: The box that each result is to cover, [batch, n, 4].
        size: The side of the results.

    Returns:
        Float32 zeros and ones, [batch, n, size, size].
    """
    side = masks.shape[-1]
    _, box_sides = centres_and_sides(boxes)
    points = (bin_centres(regions, size) - boxes[..., :2, None]) / box_sides[..., None] * side
    # Bilinear interpolation as two matrix products, one for the rows and one for the columns.
    weights = tf.nn.relu(1 - tf.abs(points[..., None] - 0.5 - tf.range(side, dtype=tf.float32)))
    along_x = weights[:, :, 0]
    along_y = weights[:, :, 1]
    resampled = tf.matmul(along_y @ tf.cast(masks, tf.float32), along_x, transpose_b=True)
    return as_floats(resampled > 127)
