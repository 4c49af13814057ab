"""Operations on boxes, with static shapes. A box is (left, top, right, bottom) in pixels, on the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from ..layers.indexing import rows_at

_EPSILON = 1e-6
# A decoded box is at most this many times its anchor, so that an untrained head cannot overflow.
_MAX_GROWTH = 1000 / 16


def centres_and_sides(boxes: Any) -> tuple[Any, Any]:
    """Return the (x, y) of each box's centre and its (width, height), which is never 0. Both are [..., 2]."""
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    sides = ops.maximum(boxes[..., 2:] - boxes[..., :2], _EPSILON)
    return centres, sides


def has_area(boxes: Any) -> Any:
    """Return whether each box has both a width and a height."""
    return ops.logical_and(boxes[..., 2] > boxes[..., 0], boxes[..., 3] > boxes[..., 1])


def _edges(boxes: Any) -> tuple[Any, Any, Any, Any]:
    return boxes[..., 0], boxes[..., 1], boxes[..., 2], boxes[..., 3]


def iou(first: Any, second: Any) -> Any:
    """Return the intersection over union of every pair of boxes: [..., n, 4] and [..., m, 4] give [..., n, m]."""
    left_1, top_1, right_1, bottom_1 = _edges(ops.expand_dims(first, -2))
    left_2, top_2, right_2, bottom_2 = _edges(ops.expand_dims(second, -3))
    shared_width = ops.relu(ops.minimum(right_1, right_2) - ops.maximum(left_1, left_2))
    shared_height = ops.relu(ops.minimum(bottom_1, bottom_2) - ops.maximum(top_1, top_2))
    intersection = shared_width * shared_height
    area_1 = (right_1 - left_1) * (bottom_1 - top_1)
    area_2 = (right_2 - left_2) * (bottom_2 - top_2)
    return intersection / ops.maximum(area_1 + area_2 - intersection, _EPSILON)


def encode(boxes: Any, anchors: Any, scales: Sequence[float]) -> Any:
    """Express boxes relative to their anchors, as Faster R-CNN does.

    Args:
        boxes: [..., 4].
        anchors: One for each box, or anything that broadcasts to that.
        scales: A factor for each of the four results.

    Returns:
        The deltas, [..., 4]: the shift of the centre in anchor sides, and the logarithm of the growth of each side.
    """
    centres, sides = centres_and_sides(boxes)
    anchor_centres, anchor_sides = centres_and_sides(anchors)
    shifts = (centres - anchor_centres) / anchor_sides
    log_growths = ops.log(sides / anchor_sides)
    return ops.concatenate([shifts, log_growths], -1) * np.array(scales, np.float32)


def decode(deltas: Any, anchors: Any, scales: Sequence[float]) -> Any:
    """Return the boxes that `encode` would turn into `deltas`."""
    deltas = deltas / np.array(scales, np.float32)
    anchor_centres, anchor_sides = centres_and_sides(anchors)
    centres = anchor_centres + deltas[..., :2] * anchor_sides
    growths = ops.exp(ops.minimum(deltas[..., 2:], math.log(_MAX_GROWTH)))
    half_sides = growths * anchor_sides / 2
    return ops.concatenate([centres - half_sides, centres + half_sides], -1)


def clip(boxes: Any, extents: Any) -> Any:
    """Keep [batch, n, 4] boxes inside their images, whose (width, height) are `extents`, [batch, 2]."""
    limits = ops.concatenate([extents, extents], -1)[:, None]
    return ops.minimum(ops.relu(boxes), limits)


def match(boxes: Any, true_boxes: Any, is_real: Any, force_match: bool = False) -> tuple[Any, Any]:
    """Find the ground-truth box that each box overlaps most.

    Args:
        boxes: Anchors or proposals, [batch, n, 4].
        true_boxes: The ground truth, [batch, m, 4].
        is_real: False for the rows of `true_boxes` that are padding, [batch, m].
        force_match: Whether each ground-truth box takes the box that fits it best, however badly. That box's overlap
            then counts as 1.

    Returns:
        The index of each box's ground truth and their IoU, both [batch, n].
    """
    overlaps = iou(boxes, true_boxes) * ops.cast(is_real, "float32")[:, None]
    if force_match:
        is_best = ops.one_hot(ops.argmax(overlaps, 1), boxes.shape[1], axis=1)
        overlaps = overlaps + is_best * ops.sign(overlaps)
    return ops.argmax(overlaps, 2), ops.minimum(ops.max(overlaps, 2), 1.0)


def non_max_suppression(boxes: Any, scores: Any, threshold: float, classes: Any = None) -> Any:
    """Suppress greedily each box that a better box overlaps.

    A box is kept if no kept box before it overlaps it. Applying that rule to all boxes at once, until nothing changes,
    gives the greedy result in a few matrix products.

    Args:
        boxes: [batch, n, 4], in falling order of score.
        scores: [batch, n]. A box that scores 0 suppresses nothing.
        threshold: The IoU above which the worse of two boxes is suppressed.
        classes: [batch, n]. If given, only boxes of the same class suppress each other.

    Returns:
        `scores`, with 0 for each suppressed box.
    """
    ranks = ops.arange(boxes.shape[1], dtype="int32")
    suppresses = ops.logical_and(iou(boxes, boxes) > threshold, ranks[:, None] < ranks)
    if classes is not None:
        suppresses = ops.logical_and(suppresses, ops.equal(classes[:, :, None], classes[:, None]))
    suppresses = ops.cast(suppresses, "float32")
    is_candidate = ops.cast(scores > 0, "float32")

    def has_changed(kept: Any, kept_before: Any) -> Any:
        return ops.sum(ops.abs(kept - kept_before)) > 0

    def apply_rule(kept: Any, kept_before: Any) -> tuple[Any, Any]:
        kept_suppressors = ops.matmul(kept[:, None], suppresses)[:, 0]
        return is_candidate * ops.relu(1 - kept_suppressors), kept

    kept, _ = ops.while_loop(has_changed, apply_rule, (is_candidate, 0 * is_candidate))
    return scores * kept


def soft_suppression(boxes: Any, scores: Any, classes: Any, sigma: float, count: int) -> Any:
    """Gaussian soft-NMS (Bodla et al., 2017), which lowers the scores of overlapped boxes instead of dropping them.

    The best box is taken, and every other score of its class is multiplied by exp(-IoU² / sigma), `count` times over.

    Args:
        boxes: [batch, n, 4], in any order.
        scores: [batch, n]. A box that scores 0 lowers nothing.
        classes: [batch, n].
        sigma: The larger it is, the less the scores fall.
        count: How many boxes to take.

    Returns:
        The score that each box had when it was taken, and 0 for the others, [batch, n].
    """
    positions = ops.arange(boxes.shape[1], dtype="int32")

    def is_unfinished(step: Any, waiting: Any, taken: Any) -> Any:
        return step < min(count, boxes.shape[1])

    def take_best(step: Any, waiting: Any, taken: Any) -> tuple[Any, Any, Any]:
        best = ops.cast(ops.argmax(waiting, 1), "int32")[:, None]
        is_best = ops.cast(ops.equal(best, positions), "float32")
        overlaps = iou(rows_at(boxes, best), boxes)[:, 0]
        overlaps = overlaps * ops.cast(ops.equal(rows_at(classes, best), classes), "float32")
        lowered = waiting * (1 - is_best) * ops.exp(-overlaps * overlaps / sigma)
        return step + 1, ops.reshape(lowered, ops.shape(waiting)), taken + waiting * is_best

    _, _, taken = ops.while_loop(is_unfinished, take_best, (ops.zeros((), "int32"), scores, 0 * scores))
    return taken


def top_scoring(count: int, scores: Any, *others: Any) -> list[Any]:
    """Return each image's `count` highest [batch, n] scores in falling order, then their rows of each of `others`."""
    scores, indices = ops.top_k(scores, min(count, scores.shape[1]))
    indices = ops.cast(indices, "int32")
    return [scores] + [rows_at(other, indices) for other in others]
