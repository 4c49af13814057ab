"""What users do with a model once it has its fast paths: export it, compile it, look inside it, and change it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from fast_paths import needs_compiler
from keras import layers

import tf_examples
from tf_examples.kernels import products

pytestmark = needs_compiler

PICTURES = np.random.default_rng(0).normal(size=(2, 8, 8, 4)).astype("float32")


def small_model():
    keras.utils.set_random_seed(0)
    inputs = keras.Input(PICTURES.shape[1:])
    x = layers.Conv2D(64, 1, name="convolution")(inputs)
    x = layers.Activation("relu", name="activation")(layers.BatchNormalization()(x))
    x = layers.LayerNormalization()(layers.GlobalAveragePooling2D()(x))
    return keras.Model(inputs, layers.Dense(64, "softmax", name="top")(x))


def test_a_users_own_function_can_be_exported_and_compiled_after_it_has_run():
    expected = small_model()(PICTURES)
    model = tf_examples.accelerate(small_model())
    model.predict_on_batch(PICTURES)
    function = tf.function(lambda x: model(x), autograph=False)
    np.testing.assert_allclose(function(PICTURES), expected, atol=1e-6)
    assert b"Examples" not in function.get_concrete_function(PICTURES).graph.as_graph_def().SerializeToString()
    np.testing.assert_allclose(tf.function(function, jit_compile=True)(PICTURES), expected, atol=1e-6)


def test_tf_gradients_reaches_a_layer_in_between():
    def slopes(model):
        both = keras.Model(model.input, [model.get_layer("convolution").output, model.output])

        @tf.function(autograph=False)
        def function(x):
            between, outputs = both(x)
            return tf.gradients(outputs[:, 0], between)[0]

        return function(PICTURES)

    np.testing.assert_allclose(slopes(tf_examples.accelerate(small_model())), slopes(small_model()), atol=1e-7)


@pytest.mark.parametrize(
    ("name", "activation"),
    [("top", None), ("top", keras.activations.linear), ("convolution", tf.tanh), ("activation", tf.tanh)],
)
def test_an_activation_that_is_changed_afterwards_holds(name, activation):
    plain = small_model()
    fast = tf_examples.accelerate(small_model())
    for model in (plain, fast):
        model.get_layer(name).activation = activation
    np.testing.assert_allclose(fast.predict_on_batch(PICTURES), plain(PICTURES), atol=1e-5)


@pytest.fixture
def native_products(monkeypatch):
    """Gets each native product that is traced."""
    traced = []
    run = products.Product.run

    def noting(product):
        traced.extend([product] if tf.is_symbolic_tensor(product.x) else [])
        return run(product)

    monkeypatch.setattr(products.Product, "run", noting)
    return traced


@pytest.mark.parametrize("method", ["predict", "predict_on_batch", "evaluate", "test_on_batch"])
def test_keras_own_inference_is_native(method, native_products):
    model = tf_examples.accelerate(small_model())
    model.compile(loss="mse", jit_compile=False)
    targets = [] if "predict" in method else [np.zeros((2, 64))]
    getattr(model, method)(PICTURES, *targets)
    assert any(len(product.after.vectors) == 4 for product in native_products)


@pytest.mark.slow
def test_evaluate_and_load_fold_batch_norm_into_the_convolutions(native_products):
    tf_examples.train("resnet", recipe="tiny", steps=1, model_dir="run")
    picture = np.zeros((32, 32, 3), np.uint8)
    for use in (lambda: tf_examples.evaluate(model_dir="run"), lambda: tf_examples.load("run").predict([picture])):
        native_products.clear()
        use()
        assert any(len(product.after.vectors) == 4 for product in native_products)
