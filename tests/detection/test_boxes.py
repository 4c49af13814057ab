"""Box operations against plain NumPy, pycocotools and TensorFlow's own."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as mask_tools

from tf_examples.models.detection.boxes import decode, encode, iou, match, non_max_suppression, soft_suppression
from tf_examples.models.detection.roi_align import RoiAlign

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def random_boxes(random, count, longest_side=40):
    corners = random.uniform(-5, 50, (count, 2))
    sides = random.uniform(1, longest_side, (count, 2))
    return np.concatenate([corners, corners + sides], 1).astype(np.float32)


def as_coco(boxes):
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)


@given(generators)
def test_iou_is_cocos(random):
    first = random_boxes(random, 5)
    second = random_boxes(random, 7)
    is_crowd = [0] * 7
    expected = mask_tools.iou(as_coco(first), as_coco(second), is_crowd)
    np.testing.assert_allclose(iou(first, second), expected, atol=1e-5)


@given(generators)
def test_box_coding(random):
    boxes = random_boxes(random, 5)
    anchors = random_boxes(random, 5)
    x, y, width, height = as_coco(boxes).T
    anchor_x, anchor_y, anchor_width, anchor_height = as_coco(anchors).T
    expected = [
        10 * (x + width / 2 - anchor_x - anchor_width / 2) / anchor_width,
        10 * (y + height / 2 - anchor_y - anchor_height / 2) / anchor_height,
        5 * np.log(width / anchor_width),
        5 * np.log(height / anchor_height),
    ]
    deltas = encode(boxes, anchors, (10, 10, 5, 5))
    np.testing.assert_allclose(deltas, np.transpose(expected), atol=1e-3)
    np.testing.assert_allclose(decode(deltas, anchors, (10, 10, 5, 5)), boxes, atol=1e-3)


@given(generators)
def test_suppression_is_greedy_within_each_class(random):
    boxes = random_boxes(random, 60)
    classes = random.integers(0, 2, 60)
    scores = np.linspace(1, 0.1, 60, dtype=np.float32)
    # TensorFlow's function knows no classes, so they are moved apart.
    expected = tf.image.non_max_suppression(boxes + 200 * classes[:, None], scores, 60, 0.2)
    kept_scores = non_max_suppression(boxes[None], scores[None], 0.2, classes[None])
    assert np.flatnonzero(kept_scores).tolist() == expected.numpy().tolist()


def test_a_small_object_takes_its_best_anchor():
    anchors = np.float32([[[0, 0, 9, 9], [10, 0, 19, 9]]])
    true_boxes = np.float32([[[0, 0, 9, 9], [11, 1, 12, 2]]])
    matches, overlaps = match(anchors, true_boxes, is_real=np.array([[False, True]]), force_match=True)
    assert matches[0, 1] == 1
    assert overlaps.numpy().tolist() == [[0, 1]]


def interpolate(plane, stride, x, y):
    rows, columns = plane.shape
    at_x = [np.interp(x, (np.arange(columns) + 0.5) * stride, line) for line in plane]
    return np.interp(y, (np.arange(rows) + 0.5) * stride, at_x)


@given(generators)
def test_roi_align_samples_the_right_level_bilinearly(random):
    levels = [random.random((2, 16 >> level, 24 >> level, 2), np.float32) for level in range(4)]
    regions = random_boxes(random, 6, 70).reshape(2, 3, 4)
    crops = RoiAlign(3, usual_side=32)([regions, *levels]).numpy()
    for image, region, row, column, channel in np.ndindex(crops.shape):
        left, top, right, bottom = regions[image, region]
        side = np.sqrt((right - left) * (bottom - top))
        level = int(np.clip(2 + np.log2(side / 32), 0, 3))
        x = left + (column + 0.5) / 3 * (right - left)
        y = top + (row + 0.5) / 3 * (bottom - top)
        expected = interpolate(levels[level][image, ..., channel], 4 << level, x, y)
        assert crops[image, region, row, column, channel] == pytest.approx(expected, abs=1e-4)


def soft_nms_in_numpy(boxes, scores, classes, sigma, count):
    overlaps = mask_tools.iou(as_coco(boxes).astype(float), as_coco(boxes).astype(float), [0] * len(boxes))
    waiting = dict(enumerate(scores))
    taken = np.zeros(len(boxes))
    for _ in range(count):
        best = max(waiting, key=waiting.get)
        taken[best] = waiting.pop(best)
        for other in waiting:
            if classes[other] == classes[best]:
                waiting[other] *= np.exp(-(overlaps[best, other] ** 2) / sigma)
    return taken


@pytest.mark.parametrize("jit_compile", [False, True])
def test_soft_suppression_is_gaussian_within_each_class(jit_compile):
    random = np.random.default_rng(0)
    boxes = np.stack([random_boxes(random, 60) for _ in range(3)])
    scores = random.random((3, 60), np.float32)
    classes = random.integers(0, 2, (3, 60), np.int32)
    signature = [tf.TensorSpec([None, *array.shape[1:]], array.dtype) for array in (boxes, scores, classes)]
    suppress = tf.function(
        lambda *arrays: soft_suppression(*arrays, 0.5, 40), signature, autograph=False, jit_compile=jit_compile
    )
    expected = [soft_nms_in_numpy(*image, 0.5, 40) for image in zip(boxes, scores, classes, strict=True)]
    np.testing.assert_allclose(suppress(boxes, scores, classes), expected, atol=1e-5)
