"""What a layer computes when it has a fast path, a replacement, or both."""

import contextlib
import inspect
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_examples
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.world import World
from tf_examples.engine.sync_batch_norm import contributing, synchronise
from tf_examples.files import default_cache_dir
from tf_examples.kernels import overrides
from tf_examples.kernels.native import Target
from tf_examples.kernels.swap import swap_in_fast_paths


def traced_ops(function, *arguments):
    graph = tf.function(function, autograph=False).get_concrete_function(*arguments).graph
    return [op.type for op in graph.get_operations()]


def test_the_order_of_synchronising_and_swapping_makes_no_difference(monkeypatch):
    monkeypatch.setenv("TF_EXAMPLES_KERNELS", "off")
    images = tf.random.stateless_normal((2, 3, 3, 4), [0, 0])

    def swap(layer):
        swap_in_fast_paths(layer, Target(True, default_cache_dir()))

    def sync(layer):
        assert synchronise(layer, Strategy(World(), ["/CPU:0"]), every_layer=True)

    def ops_after(*changes, in_engine=True):
        layer = keras.layers.BatchNormalization()
        layer.build(images.shape)
        for change in changes:
            change(layer)
        with contributing(tf.ones([])) if in_engine else contextlib.nullcontext():
            return traced_ops(lambda x: layer(x, training=True), images)

    assert "FusedBatchNormV3" in ops_after(swap)
    assert "FusedBatchNormV3" not in ops_after(sync)
    assert ops_after(swap, sync) == ops_after(sync, swap) == ops_after(sync)
    assert ops_after(swap, sync, in_engine=False) == ops_after(sync, swap, in_engine=False) == ops_after(swap)


def with_batch_norm(input_shape, num_classes):
    layers = keras.layers
    body = [layers.Conv2D(4, 2, 2), layers.BatchNormalization(), layers.LayerNormalization(), layers.Flatten()]
    return keras.Sequential([keras.Input(input_shape), *body, layers.Dense(num_classes)])


@pytest.mark.slow
@pytest.mark.parametrize("num_devices", [1, 2])
def test_a_user_can_go_on_with_the_model_that_train_returns(num_devices):
    # Keras's `fit` keeps the model's strategy, with statistics for each replica. Equal halves give equal statistics.
    half = np.random.default_rng(0).normal(size=(4, 4, 4, 3)).astype("float32")
    images = np.concatenate([half, half])
    labels = np.arange(8) % 2
    flags = {"steps": 1, "batch_size": 4, "num_devices": num_devices, "sync_batch_norm": True}
    model = tf_examples.train(with_batch_norm, data=(images, labels), eval_data=(images, labels), **flags).model

    model.save("model.keras")
    plain = keras.saving.load_model("model.keras")
    np.testing.assert_allclose(model(images, training=True), plain(images, training=True), atol=1e-5)

    model.export("exported", verbose=False)
    assert b"Examples" not in Path("exported/saved_model.pb").read_bytes()
    exported = tf.saved_model.load("exported")
    np.testing.assert_allclose(exported.serve(images), plain(images), atol=1e-5)

    for each in (model, plain):
        each.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        each.fit(images, labels, shuffle=False, verbose=0)
    np.testing.assert_allclose(model(images), plain(images), atol=1e-4)


@pytest.fixture
def marked_layer():
    """An identity layer whose fast path adds one, so that a test can tell which of the two ran."""
    layer = keras.layers.Identity()
    overrides.set_fast_path(layer, overrides.FastPath("marked", lambda inputs: inputs + 1))
    return layer


def test_portable_graphs_get_no_fast_path(marked_layer):
    zero = tf.zeros([1])
    assert marked_layer(zero) == 1
    assert tf.function(marked_layer)(zero) == 0
    with overrides.staying_in_process():
        assert tf.function(marked_layer)(zero) == 1
        assert tf.function(marked_layer, jit_compile=True)(zero) == 0
    with overrides.without_fast_paths():
        assert marked_layer(zero) == 0


def test_a_replacement_applies_in_portable_graphs_too(marked_layer):
    overrides.set_replacement(marked_layer, overrides.Replacement(lambda inputs: inputs + 2, applies=lambda: True))
    with overrides.without_fast_paths():
        assert marked_layer(tf.zeros([1])) == 2
    assert overrides.fast_path_in_use(marked_layer) is None
    assert overrides.plain_call(marked_layer)(tf.zeros([1])) == 0


def test_keras_still_sees_the_signature_of_the_call(marked_layer):
    assert inspect.signature(marked_layer.call) == inspect.signature(keras.layers.Identity().call)


def test_swapping_twice_names_the_same_paths_and_leaves_a_users_own_call():
    ours = keras.layers.Cropping2D(1)
    theirs = keras.layers.Cropping2D(1)
    model = keras.Sequential([keras.Input((6, 6, 1)), ours, theirs])
    theirs.call = np.negative
    for _ in range(2):
        assert swap_in_fast_paths(model, Target(True, default_cache_dir())) == ["cropping by a slice"]
    assert theirs.call is np.negative
