"""The detectors' architectures against published figures, and the weights that they load."""

import keras
import numpy as np
import pytest
from applications import application, pictures

from tf_examples.models import create_model
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.layers.convolution import IMAGENET_MEAN, IMAGENET_STD
from tf_examples.models.vision.efficientnet import EfficientNet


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
    assert model.output["deltas"].shape == (None, anchors, 4)
    assert model.get_layer("anchors").boxes.shape == (anchors, 4)
    if parameters is not None:
        assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == parameters


@pytest.mark.parametrize("name", ["retinanet", "efficientdet"])
def test_a_pyramid_without_levels_is_refused(name):
    with pytest.raises(ValueError, match="top_level should be at least 3"):
        create_model(name, top_level=2)


@pytest.mark.slow
def test_efficientnet_gives_the_logits_of_keras_applications():
    theirs = application("EfficientNetB0", input_shape=(64, 64, 3), classifier_activation=None)
    normalization = theirs.get_layer(index=2)
    normalization.set_weights([np.divide(IMAGENET_MEAN, 255), np.divide(IMAGENET_STD, 255) ** 2, np.array(0)])
    normalization.finalize_state()
    theirs.save_weights("theirs.weights.h5")
    images = pictures(64)
    np.testing.assert_allclose(EfficientNet(weights="theirs.weights.h5")(images), theirs(images), atol=1e-4)


@pytest.mark.slow
def test_a_classifier_fills_the_backbone_and_a_detector_gets_new_classes():
    classifier = create_model("resnet18", width=4)
    classifier.save_weights("classifier.weights.h5")
    small = {"backbone": "resnet18", "width": 4, "input_shape": (64, 64, 3), "pyramid_width": 8, "box_width": 8}
    first = create_model("mask_rcnn", weights="classifier.weights.h5", num_classes=2, **small)
    first.save_weights("detector.weights.h5")
    second = create_model("mask_rcnn", weights="detector.weights.h5", num_classes=3, **small)

    report = load_report(second)
    assert set(report.new_layers) == {"head_class_logits", "head_box_logits", "head_mask_logits"}
    for name, source in (("stage4_block2_2_conv", classifier), ("head_fpn2", first)):
        np.testing.assert_array_equal(second.get_layer(name).kernel, source.get_layer(name).kernel)
