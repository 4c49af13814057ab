"""Box operations against plain NumPy and TensorFlow's own, and the architectures against published figures."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from applications import application, pictures
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as mask_tools

from tf_examples.models import create_model
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.detection.boxes import decode, encode, iou, match, non_max_suppression
from tf_examples.models.detection.roi_align import RoiAlign
from tf_examples.models.layers.convolution import IMAGENET_MEAN, IMAGENET_STD
from tf_examples.models.vision.efficientnet import EfficientNet

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def boxes_from(random, count, most=40):
    corners = random.uniform(-5, 50, (count, 2))
    return np.float32(np.concatenate([corners, corners + random.uniform(1, most, (count, 2))], 1))


@given(seeds)
def test_iou_is_cocos(random):
    first, second = boxes_from(random, 5), boxes_from(random, 7)
    expected = mask_tools.iou(*(np.c_[b[:, :2], b[:, 2:] - b[:, :2]] for b in (first, second)), [0] * 7)
    np.testing.assert_allclose(iou(first, second), expected, atol=1e-5)


@given(seeds)
def test_box_coding(random):
    boxes, anchors = boxes_from(random, 5), boxes_from(random, 5)
    (left, top, right, bottom), (a, b, c, d) = boxes.T, anchors.T
    expected = [5 * (left + right - a - c) / (c - a), 5 * (top + bottom - b - d) / (d - b)]
    expected += [5 * np.log((right - left) / (c - a)), 5 * np.log((bottom - top) / (d - b))]
    deltas = encode(boxes, anchors, (10, 10, 5, 5))
    np.testing.assert_allclose(deltas, np.transpose(expected), atol=1e-3)
    np.testing.assert_allclose(decode(deltas, anchors, (10, 10, 5, 5)), boxes, atol=1e-3)


@given(seeds)
def test_suppression_is_greedy_within_each_class(random):
    boxes, classes, scores = boxes_from(random, 60), random.integers(0, 2, 60), np.linspace(1, 0.1, 60, dtype="f")
    expected = tf.image.non_max_suppression(boxes + 200 * classes[:, None], scores, 60, 0.2)
    assert (
        np.flatnonzero(non_max_suppression(boxes[None], scores[None], 0.2, classes[None])).tolist()
        == expected.numpy().tolist()
    )


def test_a_small_object_claims_its_best_anchor():
    anchors, truth = np.float32([[[0, 0, 9, 9], [10, 0, 19, 9]]]), np.float32([[[0, 0, 9, 9], [11, 1, 12, 2]]])
    own, overlap = match(anchors, truth, np.array([[False, True]]), force_match=True)
    assert (own[0, 1], overlap.numpy().tolist()) == (1, [[0, 1]])


@given(seeds)
def test_roi_align_samples_the_right_level_bilinearly(random):
    levels = [random.random((2, 16 >> n, 24 >> n, 2), np.float32) for n in range(4)]
    regions = boxes_from(random, 6, 70).reshape(2, 3, 4)
    found = RoiAlign(3, usual_side=32)([regions, *levels]).numpy()
    for picture, number, row, column, channel in np.ndindex(found.shape):
        left, top, right, bottom = regions[picture, number]
        level = int(np.clip(2 + np.log2(np.sqrt((right - left) * (bottom - top)) / 32), 0, 3))
        x, y = left + (column + 0.5) / 3 * (right - left), top + (row + 0.5) / 3 * (bottom - top)
        plane, stride = levels[level][picture, ..., channel], 4 << level
        along = [np.interp(x, (np.arange(len(line)) + 0.5) * stride, line) for line in plane]
        expected = np.interp(y, (np.arange(len(along)) + 0.5) * stride, along)
        assert found[picture, number, row, column, channel] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "classes", "anchors", "parameters"),
    [
        ("ssd", 80, 8732, None),
        ("retinanet", 91, 76_725, pytest.approx(34.0e6, rel=0.004)),
        # The counts in the tests of Google's own EfficientDet.
        ("efficientdet_d0", 90, 49_104, 3_880_067),
        ("efficientdet_d3", 90, 150_381, 12_032_296),
    ],
)
def test_published_sizes(name, classes, anchors, parameters):
    with keras.StatelessScope(initialize_variables=False):
        model = create_model(name, num_classes=classes)
    assert model.output["deltas"].shape == (None, anchors, 4) and model.get_layer("anchors").boxes.shape == (anchors, 4)
    assert parameters is None or sum(np.prod(weight.shape) for weight in model.trainable_weights) == parameters


@pytest.mark.slow
def test_efficientnet_gives_the_logits_of_keras_applications():
    theirs = application("EfficientNetB0", input_shape=(64, 64, 3), classifier_activation=None)
    theirs.get_layer(index=2).set_weights(
        [np.divide(IMAGENET_MEAN, 255), np.divide(IMAGENET_STD, 255) ** 2, np.array(0)]
    )
    theirs.get_layer(index=2).finalize_state()
    theirs.save_weights("theirs.weights.h5")
    x = pictures(64)
    np.testing.assert_allclose(EfficientNet(weights="theirs.weights.h5")(x), theirs(x), atol=1e-4)


@pytest.mark.slow
def test_a_classifier_fills_the_backbone_and_a_detector_gets_new_classes():
    (classifier := create_model("resnet18", width=4)).save_weights("classifier.weights.h5")
    small = {"backbone": "resnet18", "width": 4, "input_shape": (64, 64, 3), "pyramid_width": 8, "box_width": 8}
    first = create_model("mask_rcnn", weights="classifier.weights.h5", num_classes=2, **small)
    first.save_weights("detector.weights.h5")
    second = create_model("mask_rcnn", weights="detector.weights.h5", num_classes=3, **small)
    assert set(load_report(second).new_layers) == {"head_class_logits", "head_box_logits", "head_mask_logits"}
    for name, source in (("stage4_block2_2_conv", classifier), ("head_fpn2", first)):
        np.testing.assert_array_equal(second.get_layer(name).kernel, source.get_layer(name).kernel)
