"""Squeeze-and-excitation against stock Keras, and the focal loss against its definition in float64."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from fast_paths import assert_same_with_fast_path, needs_compiler, ops_that_run, outputs_and_gradients, this_processor
from keras import layers

import tf_examples
from tf_examples.kernels import native
from tf_examples.kernels.overrides import staying_in_process
from tf_examples.kernels.swap import swap_in_fast_paths
from tf_examples.models.detection.focal_loss import FocalLoss

pytestmark = needs_compiler


@pytest.fixture(autouse=True)
def _loaded():
    native.load("convnet", this_processor())


@pytest.mark.parametrize("shape", [(1, 41, 30, 35), (3, 3, 5, 64), (2, 1, 1, 3)])
def test_kernel_gates_match_keras(shape):
    inputs = keras.Input(shape[1:])
    gate = layers.Activation("tanh")(layers.GlobalAveragePooling2D(keepdims=True)(inputs))
    model = keras.Model(inputs, layers.GlobalAveragePooling2D()(layers.Multiply()([inputs, gate])))
    x = np.random.default_rng(0).normal(0.5, size=shape).astype("float32")
    assert_same_with_fast_path(model, x, "native gates", 1e-4, second_order=True)
    types = {op.type for op in ops_that_run(outputs_and_gradients, model, x)}
    assert types >= {"ExamplesGate", "ExamplesSpread", "ExamplesPixelSums"}


@pytest.mark.parametrize("shapes", [[(2, 3, 3, 4), (1, 1, 1, 4)], [(1, 3, 3, 4), (2, 1, 1, 4)], [(2, 3, 3, 4)] * 2])
def test_other_products_broadcast_as_before(shapes):
    inputs = [keras.Input(shape[1:]) for shape in shapes]
    model = tf_examples.accelerate(keras.Model(inputs, layers.Multiply()(inputs)))
    x, gate = (np.random.default_rng(0).normal(size=shape).astype("float32") for shape in shapes)
    traced = tf.function(model, input_signature=[[tf.TensorSpec(tensor.shape) for tensor in inputs]])
    np.testing.assert_array_equal(model([x, gate]), x * gate)
    with staying_in_process():
        np.testing.assert_array_equal(traced([x, gate]), x * gate)


def focal_by_definition(logits, labels, alpha, gamma):
    is_true = labels[..., None] == np.arange(logits.shape[-1])
    right = tf.where(is_true, logits, -logits)
    weights = np.where(is_true, alpha, 1 - alpha) * tf.sigmoid(-right) ** gamma
    return tf.reduce_sum(-weights * tf.math.log_sigmoid(right), -1)


@pytest.mark.parametrize(("classes", "gamma"), [(1, 2.0), (19, 1.5), (80, 0.0)])
def test_kernel_focal_loss_matches_its_definition(classes, gamma):
    random = np.random.default_rng(classes)
    logits = (random.normal(size=(2, 300, classes)) * random.choice([1, 10], (2, 300, 1))).astype("float32")
    labels = random.integers(-2, classes, (2, 300), np.int32)
    dy = random.normal(size=labels.shape)

    def losses_and_slopes(losses_of, logits):
        with tf.GradientTape() as outer:
            outer.watch(logits)
            with tf.GradientTape() as tape:
                tape.watch(logits)
                losses = losses_of(logits, labels)
            slopes = tape.gradient(losses, logits, tf.constant(dy, logits.dtype))
        return losses, slopes, outer.gradient(slopes, logits)

    by_definition = functools.partial(focal_by_definition, alpha=0.25, gamma=gamma)
    expected = losses_and_slopes(by_definition, tf.constant(logits, tf.float64))
    layer = FocalLoss(0.25, gamma)
    plain = losses_and_slopes(layer, tf.constant(logits))
    assert swap_in_fast_paths(layer, this_processor()) == ["native focal loss"]
    fast = losses_and_slopes(layer, tf.constant(logits))
    # Easy anchors are nearly all there are, so their tiny losses have to be right too.
    for found, wanted in zip(fast[:2], expected, strict=False):
        np.testing.assert_allclose(found, wanted, rtol=3e-5, atol=1e-30)
    np.testing.assert_allclose(fast[2], expected[2], atol=1e-4)
    for found, wanted in zip(plain, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-4)
