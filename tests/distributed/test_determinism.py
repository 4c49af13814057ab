"""XLA accepts each step with and without `--deterministic`. It refuses an op while lowering, on any device."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from distributed.step_graphs import calls_of_family, every_kind_of_step, lowered
from hypothesis import given, settings
from hypothesis import strategies as st
from subjects import points

import tf_examples
from tf_examples import private_apis
from tf_examples.cli.doctor.verify import _training_command
from tf_examples.kernels.determinism import max_pool_by_slices

POOLING = {1: keras.layers.MaxPooling1D, 2: keras.layers.MaxPooling2D, 3: keras.layers.MaxPooling3D}


@contextlib.contextmanager
def determinism(is_on=True):
    before = private_apis.read_random_state()
    if is_on:
        tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        private_apis.restore_random_state(before)


@settings(max_examples=15)
@given(
    axes=st.lists(st.tuples(st.integers(3, 6), st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=3),
    padding=st.sampled_from(["same", "valid"]),
    data_format=st.sampled_from(["channels_last", "channels_first"]),
)
def test_pooling_by_slices_gives_tensorflows_values_and_gradients(axes, padding, data_format):
    sizes, windows, strides = zip(*axes, strict=True)
    layer = POOLING[len(axes)](windows, strides, padding, data_format)
    shape = (2, *sizes, 2) if data_format == "channels_last" else (2, 2, *sizes)
    # Few values, so that most windows hold a tie. All are negative, so that padding with zeros would show.
    values = np.random.default_rng(0).integers(-3, 0, shape)
    if len(axes) == 3:
        # On a CPU, TensorFlow's op for volumes gives the whole gradient to each of equal values, so it gets none.
        values = -1 - np.random.default_rng(0).permutation(values.size).reshape(shape)
    x = tf.constant(values, tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        expected, found = layer(x), max_pool_by_slices(layer, x)
    np.testing.assert_array_equal(found, expected)
    upstream = tf.reshape(tf.range(tf.size(expected), dtype=tf.float32), expected.shape)
    np.testing.assert_array_equal(tape.gradient(found, x, upstream), tape.gradient(expected, x, upstream))


@pytest.mark.slow
def test_the_program_of_doctor_verify_lowers_with_determinism_on():
    command = _training_command("fp32", replicas=1)
    flags = dict(word[2:].partition("=")[::2] for word in command if word.startswith("--"))
    assert "deterministic" in flags
    chosen = {name: flags[name] for name in ("recipe", "dataset", "dtype")}
    calls = calls_of_family(flags["model"], None, jit="on", deterministic=True, **chosen)
    with determinism():
        assert any("convolution" in hlo for hlo in [lowered(call) for call in calls])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"), "--deterministic cannot run this model: .*MaxPool"),
        (lambda x: tf.image.resize(x, [2, 4], "nearest"), "XLA cannot compile .*ResizeNearestNeighborGrad"),
    ],
)
def test_an_op_that_xla_refuses_is_named_with_the_remedy(operation, message):
    def model(input_shape, num_classes):
        layers = [keras.layers.Dense(4), keras.layers.Reshape([2, 2, 1]), keras.layers.Lambda(operation)]
        layers += [keras.layers.Flatten(), keras.layers.Dense(num_classes)]
        return keras.Sequential([keras.Input(input_shape), *layers])

    with pytest.raises(tf_examples.UsageError, match=f"(?s){message}.*--jit=off"):
        tf_examples.train(model, data=points(), eval_data=points(seed=1), steps=1, jit="on", deterministic=True)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(("family", "task"), every_kind_of_step())
@pytest.mark.parametrize(("deterministic", "dtype"), [(True, "fp32"), (False, "bf16")])
def test_every_family_lowers(family, task, deterministic, dtype):
    calls = calls_of_family(family, task, jit="on", deterministic=deterministic, dtype=dtype, sync_batch_norm=False)
    with determinism(deterministic):
        modules = [lowered(call) for call in calls]
    assert any(" dot(" in hlo or " convolution(" in hlo for hlo in modules)
