"""The classifiers as a Keras library: features, other inputs, names, and checkpoints that decide the size."""

import inspect
from pathlib import Path

import keras
import numpy as np
import pytest
from applications import application, pictures, randomise, save_as_keras_2

from tf_examples.config.families import family_named
from tf_examples.models import (
    VGG16,
    CifarCNN,
    ResNet8,
    ResNet20,
    ViT,
    classifier_from_checkpoint,
    create_model,
    feature_pyramid,
)
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.convert.stems import fit_stem
from tf_examples.models.weights import WeightsError

# The strides of each family's `tiny` member.
STRIDES = {
    "resnet": [1, 2, 4],
    "resnext": [1, 2, 4],
    "densenet": [1, 2],
    "mobilenet_v2": [2, 4],
    "efficientnet": [2, 4],
    "vgg16": [1, 2],
    "googlenet": [1, 2, 4, 8],
    "cifar_cnn": [2, 4],
    "vit": [8],
}
# One of each kind of head.
USUAL = ("resnet", "googlenet", "cifar_cnn", "vit")


def tiny(family, **options):
    arguments = {**family_named(family).recipe("tiny")["model"], "input_shape": (32, 32, 3), **options}
    return create_model(arguments.pop("name"), **arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=() if name in USUAL else pytest.mark.exhaustive) for name in STRIDES]
)
def test_a_pretrained_classifier_gives_its_features_and_takes_other_inputs(family):
    stored = randomise(tiny(family, num_classes=3))
    stored.save("whole.keras")
    x = pictures(32)

    pyramid = tiny(family, weights="whole.keras", features_only=True)
    maps = feature_pyramid(pyramid)
    assert list(maps) == STRIDES[family]
    if family != "cifar_cnn":  # its convolutions are not padded
        assert [features.shape[1] for features in maps.values()] == [32 // stride for stride in maps]
    for layer in pyramid.layers:
        for found, expected in zip(layer.weights, layer.weights and stored.get_layer(layer.name).weights, strict=True):
            np.testing.assert_array_equal(found, expected, layer.name)

    # A file without the head loads too, and leaves the head new.
    pyramid.save_weights("body.weights.h5")
    last_map = pyramid(x)[f"stride{max(maps)}"]
    pooled = tiny(family, weights="body.weights.h5", include_top=False, pooling="max")
    np.testing.assert_allclose(pooled(x), np.max(last_map, axis=(1, 2)), rtol=1e-5, atol=1e-6)
    assert "logits" in load_report(tiny(family, weights="body.weights.h5")).new_layers

    # A fourth channel that repeats the first changes nothing. The number of classes is the file's.
    wider = tiny(family, weights="whole.keras", input_shape=(32, 32, 4), classifier_activation="softmax")
    np.testing.assert_allclose(wider(x[..., [0, 1, 2, 0]]), keras.ops.softmax(stored(x)), atol=1e-4)

    larger = tiny(family, weights="whole.keras", input_shape=(48, 40, 1))
    assert larger(np.zeros((1, 48, 40, 1))).shape == (1, 3)
    flattened = {"cifar_cnn": ("dense1",), "vgg16": ("fc1",), "googlenet": ("head_auxiliary1",)}
    assert load_report(larger).new_layers == flattened.get(family, ())


def test_a_fitted_stem_answers_a_grey_picture_as_the_stored_one_does():
    random = np.random.default_rng(0)
    for stored_channels, channels in np.ndindex(5, 8):
        kernel = random.normal(size=(3, 3, stored_channels + 1, 2)).astype(np.float32)
        fitted = fit_stem(kernel, channels + 1)
        assert fitted.shape == (3, 3, channels + 1, 2)
        np.testing.assert_allclose(fitted.sum(axis=2), kernel.sum(axis=2), atol=1e-5)


def test_two_of_a_kind_go_into_one_model():
    first = CifarCNN(name="first")
    second = create_model("cifar_cnn", name="second")
    images = keras.Input((32, 32, 3))
    both = keras.Model(images, first(images) + second(images))
    assert [layer.name for layer in both.layers[1:]] == ["first", "second"]
    assert create_model(name="cifar_cnn").name == "cifar_cnn"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_classes": 0}, "include_top=False"),
        ({"num_classes": None}, "include_top=False"),
        ({"pretrained": True}, "weights="),
        ({"weights": "imagenet"}, "such as timm/resnet18.a1_in1k"),
        ({"mean": [1, 2]}, "one value for each of the 3 channels"),
        ({"pooling": "avg"}, "needs include_top=False"),
        ({"include_top": False, "classifier_activation": "softmax"}, "needs the head"),
    ],
)
def test_other_spellings_are_told_ours(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        create_model("resnet18", **options)


@pytest.mark.slow
def test_a_file_tells_its_preset_and_another_size_is_refused():
    assert inspect.signature(ResNet20).parameters["depths"].default == (3, 3, 3)
    stored = randomise(ResNet8(4))
    stored.save_weights("small.weights.h5")
    x = pictures(16)
    for model in (classifier_from_checkpoint("small.weights.h5"), ResNet8(Path("small.weights.h5"))):
        assert model.name == "resnet8"
        np.testing.assert_array_equal(model(x), stored(x))
    with pytest.raises(WeightsError, match="holds a resnet8; load it as resnet"):
        create_model("densenet", weights="small.weights.h5")

    # Keras itself would load the first block of the two.
    small = {"patch": 8, "width": 8, "heads": 2, "input_shape": (16, 16, 3)}
    ViT(depth=2, **small).save_weights("deep.weights.h5")
    with pytest.raises(WeightsError, match="has the layer block2"):
        ViT("deep.weights.h5", depth=1, **small)


@pytest.mark.slow
def test_vgg16_takes_rgb_where_the_file_of_keras_applications_takes_bgr():
    theirs = application("VGG16", include_top=False)
    expected = theirs(keras.applications.vgg16.preprocess_input(pictures(32)))
    ours = VGG16(save_as_keras_2(theirs, "old.h5"), include_top=False, input_shape=(32, 32, 3))
    np.testing.assert_allclose(ours(pictures(32)), expected, atol=1e-3)
    ours.save_weights("own.weights.h5")
    again = VGG16("own.weights.h5", include_top=False, input_shape=(32, 32, 3))
    np.testing.assert_array_equal(again(pictures(32)), ours(pictures(32)))
