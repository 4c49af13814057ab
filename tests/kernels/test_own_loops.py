"""What a user's own loop may ask of an accelerated model, against stock Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf_examples
from tf_examples.kernels import native
from tf_examples.models.layers.attention import Nonlinearity

pytestmark = pytest.mark.skipif(not native.compiler(), reason="no C++ compiler")

SHAPE = (4, 4, 32)
FOLLOWERS = {
    "relu": lambda features, x: layers.Activation("relu")(features),
    "relu6": lambda features, x: layers.Activation("relu6")(features),
    "shortcut": lambda features, x: layers.Activation("relu")(layers.Add()([features, x])),
}


def trunk_and_head(follower, accelerated):
    keras.utils.set_random_seed(0)
    x = keras.Input(SHAPE)
    convolved = layers.Conv2D(32, 1, activation="relu")(x)
    trunk = keras.Model(x, [convolved, layers.BatchNormalization()(convolved)])
    features = keras.Input(SHAPE)
    head = keras.Model([features, x], layers.Dense(2)(FOLLOWERS[follower](features, x)) + layers.Dense(2)(features))
    if accelerated:
        tf_examples.accelerate(trunk)
        tf_examples.accelerate(head)
    return trunk, head


@pytest.mark.parametrize(("follower", "batch_size"), [("relu", 3), ("relu6", 3), ("shortcut", 3), ("relu", None)])
def test_gradients_arrive_at_every_layers_output(follower, batch_size):
    def gradients(accelerated):
        trunk, head = trunk_and_head(follower, accelerated)

        @tf.function(input_signature=[tf.TensorSpec([batch_size, *SHAPE])], autograph=False)
        def step(x):
            with tf.GradientTape() as whole_tape:
                convolved, features = trunk(x, training=True)
                with tf.GradientTape() as late_tape:
                    late_tape.watch(features)
                    loss = tf.reduce_sum(head([features, x], training=True) ** 2)
            sources = [convolved, features, *(variable.value for variable in trunk.trainable_variables)]
            return [*whole_tape.gradient(loss, sources), late_tape.gradient(loss, features)]

        return step(tf.random.stateless_normal((3, *SHAPE), [1, 2]))

    for fast, stock in zip(gradients(True), gradients(False), strict=True):
        np.testing.assert_allclose(fast, stock, atol=1e-3 * np.abs(stock).max())


@pytest.mark.parametrize("is_traced", [False, True])
def test_an_empty_batch_runs(is_traced):
    def results(accelerated):
        stack = [
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.BatchNormalization(),
            layers.Activation("relu"),
            layers.DepthwiseConv2D(3, padding="same"),
            layers.Conv2DTranspose(32, 2, 2),
            layers.LayerNormalization(),
            Nonlinearity("gelu"),
            layers.Dropout(0.5),
        ]
        model = keras.Sequential([keras.Input(SHAPE), *stack])
        if accelerated:
            tf_examples.accelerate(model)

        def step(x):
            with tf.GradientTape() as tape:
                outputs = model(x, training=True)
            return [outputs, *tape.gradient(outputs, model.trainable_variables)]

        # TensorFlow's own fused gradient of a convolution with a bias may fail on an empty batch.
        if is_traced and accelerated:
            step = tf.function(step, input_signature=[tf.TensorSpec([None, *SHAPE])], autograph=False)
        return [*step(tf.zeros((0, *SHAPE))), stack[1].moving_mean]

    for fast, stock in zip(results(True), results(False), strict=True):
        np.testing.assert_array_equal(fast, stock)


def test_the_engines_own_step_still_fuses(monkeypatch):
    ops = native.load("convnet", native.Target(True, tf_examples.files.default_cache_dir()))
    normalize = ops.examples_normalize
    caps = []

    def recording(*arguments, **keywords):
        caps.append(keywords["activation"][1])
        return normalize(*arguments, **keywords)

    monkeypatch.setattr(ops, "examples_normalize", recording)

    def build():
        stack = [layers.Dense(4), layers.BatchNormalization(), layers.Activation("relu"), layers.Dense(1)]
        return keras.Sequential([keras.Input([3]), *stack])

    x = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")
    tf_examples.train(build, data=(x, x[:, :1]), loss="mse", steps=1, batch_size=4, model_dir="run", strategy="single")
    assert np.inf in caps


def test_a_task_with_its_own_tape_gets_the_gradient_at_a_batch_norms_output():
    class Penalised(tf_examples.Task):
        def losses(self, model, batch, training):
            dense, batch_norm, relu, head = model.layers
            normalised = batch_norm(dense(batch["x"]), training=training)
            with tf.GradientTape() as tape:
                tape.watch(normalised)
                outputs = head(relu(normalised))
            slopes = tape.gradient(outputs, normalised)
            return {"loss": tf_examples.weighted_sum(tf.reduce_sum(slopes**2, 1), batch)}

    def build():
        stack = [layers.Dense(4), layers.BatchNormalization(), layers.Activation("relu"), layers.Dense(1)]
        return keras.Sequential([keras.Input([3]), *stack])

    x = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")
    assert tf_examples.train(build, data={"x": x}, task=Penalised, steps=1, batch_size=4).history["loss"][0] > 0
