"""Layers that take over the ops before them, against stock Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from fast_paths import assert_same_with_fast_path, needs_compiler, ops_that_run, outputs_and_gradients
from keras import layers

import tf_examples
from tf_examples.kernels.overrides import only_weight_gradients, staying_in_process
from tf_examples.models.layers.attention import TransformerBlock
from tf_examples.models.layers.normalization import InstanceNorm

pytestmark = needs_compiler

ACTIVATIONS = {
    "relu": lambda: layers.Activation("relu"),
    "relu6": lambda: layers.Activation("relu6"),
    "swish": lambda: layers.Activation("swish"),
    "capped": lambda: layers.ReLU(2),
    "leaky": lambda: layers.LeakyReLU(0.1),
}
PLAIN_OPS = {"Relu", "Relu6", "Sigmoid", "LeakyRelu", "BiasAdd", "Minimum"}


def pictures(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def inverted_residual(activation, has_bias=False):
    """With moving statistics that differ from the first ones."""

    def normalized(layer, x):
        statistics = keras.initializers.RandomUniform(0.5, 2)
        return layers.BatchNormalization(moving_mean_initializer=statistics, moving_variance_initializer=statistics)(
            layer(x)
        )

    keras.utils.set_random_seed(0)
    inputs = keras.Input((13, 14, 10))
    x = ACTIVATIONS[activation]()(normalized(layers.Conv2D(20, 1, use_bias=has_bias, bias_initializer="ones"), inputs))
    x = ACTIVATIONS[activation]()(normalized(layers.DepthwiseConv2D(3, padding="same", use_bias=False), x))
    x = normalized(layers.Conv2D(10, 1, use_bias=False), x)
    return keras.Model(inputs, ACTIVATIONS[activation]()(layers.Add()([inputs, x])))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_in_training_convolutions_take_over_the_batch_norms_between_them(activation):
    model = inverted_residual(activation)
    x = pictures(3, 13, 14, 10)
    with only_weight_gradients():
        assert_same_with_fast_path(model, x, "fused activation", 3e-4)
        types = [op.type for op in ops_that_run(outputs_and_gradients, model, x)]
    assert [types.count(f"Examples{name}") for name in ("Layer", "LayerGrad", "Normalize", "Moments")] == [3, 3, 1, 0]
    assert not PLAIN_OPS & set(types)


@pytest.mark.parametrize("activation", ["relu", "swish"])
def test_in_inference_each_convolution_is_one_op_with_all_that_follows_it(activation):
    model = inverted_residual(activation, has_bias=True)
    x = tf.constant(pictures(3, 13, 14, 10))

    def outputs_and_slopes(function):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = function(x)
        return [outputs, *tape.gradient(outputs, [x, *model.trainable_variables])]

    expected = outputs_and_slopes(model)
    tf_examples.accelerate(model)
    traced = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([None, 13, 14, 10])], autograph=False)
    with staying_in_process():
        traced(x)
    for found, wanted in zip(outputs_and_slopes(traced), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5 * np.abs(wanted).max())
    types = [op.type for op in ops_that_run(lambda x: model(x), x)]
    assert [name for name in types if "Examples" in name] == ["ExamplesLayer"] * 3
    assert not PLAIN_OPS & set(types)

    # Nothing was folded into a copy of the weights.
    model.set_weights([weights * 1.1 for weights in model.get_weights()])
    np.testing.assert_allclose(traced(x), model(x), atol=1e-5)


def test_a_convolution_with_two_readers_runs_once():
    inputs = keras.Input((4, 4, 8))
    shared = layers.Conv2D(8, 1)(inputs)
    branch = layers.Activation("relu")(layers.BatchNormalization()(shared))
    model = keras.Model(inputs, layers.Concatenate()([branch, layers.Activation("relu")(shared), shared]))
    x = pictures(2, 4, 4, 8)
    expected = model(x)
    tf_examples.accelerate(model)
    assert [op.type for op in ops_that_run(lambda x: model(x), x)].count("ExamplesLayer") == 1
    np.testing.assert_allclose(model.predict_on_batch(x), expected, atol=1e-5)


def test_a_swish_that_follows_no_batch_norm_is_native_too():
    model = keras.Sequential([keras.Input((5, 64)), layers.Dense(64, "tanh"), layers.Activation("swish")])
    x = 3 * pictures(2, 5, 64)
    assert_same_with_fast_path(model, x, "fused activation", 1e-5, second_order=True)
    assert "Sigmoid" not in {op.type for op in ops_that_run(outputs_and_gradients, model, x)}


def test_a_frozen_batch_norm_passes_gradients_to_the_convolution_before_it():
    model = inverted_residual("relu")
    for layer in model.layers:
        layer.trainable = not isinstance(layer, layers.BatchNormalization)
    with only_weight_gradients():
        assert_same_with_fast_path(model, pictures(3, 13, 14, 10), "native batch norm", 1e-4)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_instance_norm_takes_over_its_activation(batch_size):
    stack = [InstanceNorm(), layers.LeakyReLU(0.1), layers.Conv3D(4, 2, 2)]
    model = keras.Sequential([keras.Input((4, 4, 6, 5)), *stack])
    x = pictures(batch_size, 4, 4, 6, 5)
    with only_weight_gradients():
        assert_same_with_fast_path(model, x, "native instance norm", 1e-4)
        types = [op.type for op in ops_that_run(outputs_and_gradients, model, x)]
    assert not PLAIN_OPS & set(types)
    assert types.count("ExamplesNormalize") == (0 if batch_size == 1 else 2)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_last_block_transforms_only_the_token_that_is_read(norm_first):
    inputs = keras.Input((None, 64))
    x = inputs
    for _ in range(2):
        x = TransformerBlock(2, 64, dropout=0.2, hidden_dropout=0.2, norm_first=norm_first, use_bias=False)(x)
    model = keras.Model(inputs, x[:, 0])
    # The same native ops, and so the same dropout masks, but nothing is left out of an eager call.
    tf_examples.accelerate(model)
    values = pictures(3, 7, 64)
    with only_weight_gradients():
        assert_same_with_fast_path(model, values, "native dense", 1e-4)
        ops = ops_that_run(lambda x: model(x, training=True), values)
    lengths = sorted(op.outputs[0].shape[1] for op in ops if op.type == "ExamplesLayer")
    assert lengths == [1] * 3 + [7] * 9


@pytest.mark.parametrize("has_batch_norm", [False, True])
@pytest.mark.parametrize("sizes", [(3, 1), (1, 3), (3, 3)])
def test_either_term_of_a_shortcut_may_be_one_row_for_all(sizes, has_batch_norm):
    inputs = [keras.Input([64]), keras.Input([64])]
    term = layers.BatchNormalization() if has_batch_norm else layers.Dense(64)
    model = keras.Model(inputs, layers.ReLU()(term(inputs[0]) + inputs[1]))
    values = [pictures(size, 64) for size in sizes]
    expected = model(values)
    tf_examples.accelerate(model)
    specs = [tf.TensorSpec([None, 64])] * 2
    assert not PLAIN_OPS & {op.type for op in ops_that_run(model, specs)}
    with staying_in_process():
        np.testing.assert_allclose(tf.function(model, input_signature=[specs])(values), expected, atol=1e-5)
