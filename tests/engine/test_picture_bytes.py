"""Eight-bit pictures reach the device as bytes, ahead of time, and become the same fractions there."""

import itertools
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pictures import class_folders, encoded, put

import tf_examples
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.engine.feed import evaluation_feed, training_feed
from tf_examples.engine.prefetch import copied_ahead
from tf_examples.jobs import create_trainer
from tf_examples.tasks.shared.image_ops import resize_stored

# A row's label, seed and so on.
OTHER_BYTES = 100
COLOURS = {"augment.brightness": 0.2, "augment.saturation": 0.3}
ROUNDED = {"data.round_pixels": True}


def first_batches(model, settings, **data):
    """The pipeline, and the first batch of training and of evaluation as they leave the feed."""
    flags = data or {"dataset": "synthetic"}
    trainer = create_trainer(Options(model=model, recipe="tiny", batch_size=4, set=settings, **flags))
    parts = (trainer.pipeline, trainer.runtime.strategy)
    order = trainer.plan.order
    training = training_feed(trainer.data.train_split, *parts, order=order, first_step=0, micro_batches=1, seed=0)
    evaluation = evaluation_feed(trainer.data.eval_split, trainer.recipe.eval_batch_size or 1, *parts)
    return trainer.pipeline, next(iter(training))[0], next(iter(evaluation))[0]


def bytes_of_a_row(batch):
    return sum(tensor.numpy().nbytes for tensor in batch.values()) / len(batch["weight"])


def case(name, *values, usual=False):
    return pytest.param(*values, id=name, marks=[pytest.mark.slow, pytest.mark.exhaustive] * (not usual))


@pytest.mark.parametrize(
    ("model", "settings", "data", "channels"),
    [
        case("files", "cifar_cnn", {**COLOURS, "data.crop": "resized"}, {"data_dir": "data"}, 32 * 32 * 3, usual=True),
        case("arrays", "cifar_cnn", COLOURS, {}, 32 * 32 * 3),
        case("enlarged", "cifar_cnn", {}, {"dataset": "digits"}, 8 * 8 * 3),
        case("rand_augment", "cifar_cnn", {"augment.rand_augment": 2}, {}, 32 * 32 * 3),
        case("translation", "cyclegan", ROUNDED, {}, 2 * 16 * 16 * 3),
    ],
)
def test_a_batch_has_one_byte_a_channel(model, settings, data, channels):
    class_folders("data")
    _, *batches = first_batches(model, settings, **data)
    for batch in batches:
        assert channels <= bytes_of_a_row(batch) <= channels + OTHER_BYTES


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_mixed_picture_travels_as_its_two_parts():
    _, batch, _ = first_batches("cifar_cnn", {"augment.mixup": 0.4, "augment.cutmix": 1})
    assert 0 <= bytes_of_a_row(batch) - 2 * 32 * 32 * 3 <= OTHER_BYTES


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_detector_is_sent_bytes():
    _, *batches = first_batches("ssd", {})
    assert [batch["x"].dtype for batch in batches] == [tf.uint8, tf.uint8]


@pytest.mark.slow
def test_a_segmenter_is_sent_bytes_and_sees_the_same_to_half_a_level():
    settings = {"data.contrast": 0.2, "data.brightness": 0.2}
    pipeline, *batches = first_batches("unet2d", {**settings, **ROUNDED})
    exact_pipeline, *exact_batches = first_batches("unet2d", settings)
    for training, batch, exact in zip((True, False), batches, exact_batches, strict=True):
        values = (batch["x"].shape.num_elements() + batch["y"].shape.num_elements()) / len(batch["x"])
        assert values <= bytes_of_a_row(batch) <= values + OTHER_BYTES
        finished = pipeline.finished(batch, training)
        expected = exact_pipeline.finished(exact, training)
        np.testing.assert_allclose(finished["x"], expected["x"], atol=0.5 * 1.2 + 0.01)
        np.testing.assert_array_equal(finished["y"], expected["y"])


@pytest.mark.parametrize(
    ("method", "tolerance"), [case("bilinear", "bilinear", 1e-3, usual=True), case("bicubic", "bicubic", 1e-2)]
)
def test_the_device_enlarges_as_tensorflow_does(method, tolerance):
    settings = {"data.interpolation": method, "data.eval_crop": 0.75}
    pipeline, _, batch = first_batches("cifar_cnn", settings, dataset="digits")
    expected = tf.image.resize(batch["x"][:, 1:7, 1:7], [32, 32], method, antialias=True).numpy().clip(0, 255)
    np.testing.assert_allclose(pipeline.finished(batch, False)["x"], expected, atol=tolerance)


class MeanPixel(tf_examples.Task):
    def losses(self, model, batch, training):
        assert batch["x"].dtype == tf.float32
        errors = tf.reduce_mean(batch["x"], [1, 2, 3]) + 0 * model(batch["x"])[:, 0]
        return {"loss": tf_examples.weighted_sum(errors, batch)}


@pytest.mark.slow
def test_a_users_task_is_given_floats():
    for path in ("train/a/1", "train/b/1", "val/a/1", "val/b/1"):
        put(f"data/{path}.png", encoded((7, 7, 7) if "val" in path else (9, 9, 9), "PNG"))
    result = tf_examples.train("cifar_cnn", data="data", task=MeanPixel(), recipe="tiny", steps=1, batch_size=2)
    assert result["metrics"]["loss"] == pytest.approx(7)


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from(["bilinear", "bicubic"]))
def test_bytes_are_rounded_to_the_nearest_level_and_fractions_never(side, size, method):
    pixels = np.random.default_rng(side).choice(np.uint8([0, 3, 128, 255]), (side, side, 3))
    exact = resize_stored(tf.constant(pixels, tf.float32), size, True, method, round_pixels=True)
    rounded = resize_stored(tf.constant(pixels), size, True, method, round_pixels=True)
    assert (exact.dtype, rounded.dtype) == (tf.float32, tf.uint8)
    np.testing.assert_allclose(rounded, exact, atol=0.501)


@pytest.mark.slow
def test_a_run_from_before_the_rounding_goes_on_without_it():
    flags = {"model": "cifar_cnn", "recipe": "tiny", "model_dir": "run"}
    tf_examples.train(data="synthetic", steps=1, **flags)
    path = Path("run", "config.yaml")
    stored = yaml.safe_load(path.read_text())
    assert stored["data"].pop("round_pixels")
    path.write_text(yaml.safe_dump(stored))
    assert not resolve(Options(model_dir="run"), from_run=True).data.round_pixels
    tf_examples.train(data="synthetic", steps=2, **flags)
    assert not yaml.safe_load(path.read_text())["data"]["round_pixels"]


def test_a_thread_copies_batches_to_the_device_before_they_are_asked_for():
    third_was_read = threading.Event()

    def read():
        for number in range(5):
            if number == 2:
                third_was_read.set()
            yield {"x": tf.constant([number], tf.uint8), "name": tf.constant("text")}
        raise tf.errors.InvalidArgumentError(None, None, "damaged")

    batches = copied_ahead(read(), "/CPU:1")
    first = next(batches)
    assert third_was_read.wait(60)
    found = [first, *itertools.islice(batches, 4)]
    assert [batch["x"].numpy()[0] for batch in found] == [0, 1, 2, 3, 4]
    assert all(batch["x"].backing_device.endswith("CPU:1") for batch in found)
    with pytest.raises(tf.errors.InvalidArgumentError, match="damaged"):
        next(batches)
    assert len(list(copied_ahead(iter([first]), "/CPU:1"))) == 1
