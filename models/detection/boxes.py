"""Operations on boxes, with static shapes. A box is (left, top, right, bottom) in pixels, on the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from ..layers.indexing import rows_at

_TINY = 1e-6
# A decoded box is at most this many times its anchor, so that an untrained head cannot overflow.
_MOST_GROWTH = 1000 / 16


def centres_and_sides(boxes: Any) -> tuple[Any, Any]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, ops.maximum(boxes[..., 2:] - boxes[..., :2], _TINY)


def iou(first: Any, second: Any) -> Any:
    """[..., n, 4] and [..., m, 4] give [..., n, m]."""
    a, b = (
        [each[..., side] for side in range(4)] for each in (ops.expand_dims(first, -2), ops.expand_dims(second, -3))
    )
    width, height = (ops.relu(ops.minimum(a[n + 2], b[n + 2]) - ops.maximum(a[n], b[n])) for n in (0, 1))
    shared = width * height
    return shared / ops.maximum((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared, _TINY)


def encode(boxes: Any, anchors: Any, scales: Sequence[float]) -> Any:
    (centre, sides), (origin, unit) = centres_and_sides(boxes), centres_and_sides(anchors)
    return ops.concatenate([(centre - origin) / unit, ops.log(sides / unit)], -1) * np.array(scales, np.float32)


def decode(deltas: Any, anchors: Any, scales: Sequence[float]) -> Any:
    deltas, (origin, unit) = deltas / np.array(scales, np.float32), centres_and_sides(anchors)
    centre = origin + deltas[..., :2] * unit
    half = ops.exp(ops.minimum(deltas[..., 2:], math.log(_MOST_GROWTH))) * unit / 2
    return ops.concatenate([centre - half, centre + half], -1)


def clip(boxes: Any, extents: Any) -> Any:
    """[batch, n, 4] into each picture's (width, height)."""
    return ops.minimum(ops.relu(boxes), ops.concatenate([extents, extents], -1)[:, None])


def match(boxes: Any, truth: Any, real: Any, claim: bool = False) -> tuple[Any, Any]:
    """For each of [batch, n] boxes, the place of the true box that it overlaps most, and that overlap.

    With `claim`, each true box takes the box that fits it best, whose overlap then counts as 1.
    """
    overlaps = iou(boxes, truth) * ops.cast(real, "float32")[:, None]
    if claim:
        claimed = ops.one_hot(ops.argmax(overlaps, 1), boxes.shape[1], axis=1)
        overlaps = overlaps + claimed * ops.sign(overlaps)
    return ops.argmax(overlaps, 2), ops.minimum(ops.max(overlaps, 2), 1.0)


def suppress(boxes: Any, scores: Any, threshold: float, classes: Any = None) -> Any:
    """Greedy non-maximum suppression of [batch, n] boxes in falling order of score. A suppressed box scores 0.

    A box is kept if no kept box before it overlaps it. Applying that rule to all boxes at once until nothing changes
    gives the greedy result, in a few matrix products.
    """
    places = ops.arange(boxes.shape[1], dtype="int32")
    beats = ops.logical_and(iou(boxes, boxes) > threshold, places[:, None] < places)
    if classes is not None:
        beats = ops.logical_and(beats, ops.equal(classes[:, :, None], classes[:, None]))
    beats, alive = ops.cast(beats, "float32"), ops.cast(scores > 0, "float32")

    def again(kept: Any, _: Any) -> tuple[Any, Any]:
        return alive * ops.relu(1 - ops.matmul(kept[:, None], beats)[:, 0]), kept

    def changed(kept: Any, before: Any) -> Any:
        return ops.sum(ops.abs(kept - before)) > 0

    return scores * ops.while_loop(changed, again, (alive, 0 * alive))[0]


def best(count: int, scores: Any, *others: Any) -> list[Any]:
    """The highest scores of each example in falling order, and the rows of `others` that go with them."""
    scores, places = ops.top_k(scores, min(count, scores.shape[1]))
    return [scores, *(rows_at(other, ops.cast(places, "int32")) for other in others)]
