"""The mixture of experts, against a row-by-row NumPy version, and in `cifar_cnn`."""

import math
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import logged, run

import tf_examples
from tf_examples.cli.main import dispatch
from tf_examples.errors import UsageError
from tf_examples.models import CifarCNN, MixtureOfExperts

TOKENS = np.random.default_rng(0).normal(size=(3, 7, 5)).astype(np.float32)
MASK = np.arange(7) < np.array([[7], [2], [5]])


def softmax(values):
    return np.exp(values) / np.exp(values).sum(-1, keepdims=True)


def linear(layer, row):
    return row @ layer.kernel.numpy() + layer.bias.numpy()


def oracle(layer, rows, training):
    """The outputs, the balance loss and the number of choices turned away, for real rows alone."""
    count = layer.num_experts
    probabilities = softmax(rows @ layer.router.kernel.numpy())
    ranking = np.argsort(-probabilities, axis=1)[:, : layer.top_k]
    capacity = len(rows)
    if training and layer.capacity_factor:
        capacity = max(layer.min_capacity, math.ceil(layer.capacity_factor * ranking.size / count))
    taken, kept = [0] * count, [[] for _ in rows]
    for choice in ranking.T:
        for place, expert in enumerate(choice):
            taken[expert] += 1
            kept[place] += [expert] * (taken[expert] <= capacity)
    outputs = np.zeros_like(rows)
    for place, row in enumerate(rows):
        total = probabilities[place, kept[place]].sum() if layer.top_k == 2 else 1
        for expert in kept[place]:
            outputs[place] += probabilities[place, expert] / total * linear(layer.experts[expert], row)
        if layer.has_residual:
            own, shared = softmax(linear(layer.mixer, row))
            outputs[place] = own * outputs[place] + shared * linear(layer.shared_expert, row)
    shares = np.bincount(ranking[:, 0], minlength=count) / len(rows)
    return outputs, count * shares @ probabilities.mean(0), ranking.size - sum(map(len, kept))


def randomised(layer):
    layer.build(TOKENS.shape)
    random = np.random.default_rng(1)
    for weight in layer.trainable_weights:
        weight.assign(random.normal(size=weight.shape))
    return layer


@pytest.mark.parametrize(
    "settings",
    [
        {"capacity_factor": 0.75},
        {"top_k": 2, "capacity_factor": 0.6, "residual": True},
        {"capacity_factor": 0.1, "min_capacity": 2},
        {"top_k": 2, "capacity_factor": None},
    ],
    ids=str,
)
def test_masked_sequences_give_what_numpy_gives_for_their_real_rows(settings):
    layer = randomised(MixtureOfExperts(3, balance_weight=0.5, **settings))
    padded_with_nan = np.where(MASK[..., None], TOKENS, np.nan)
    for training in (True, False):
        found = layer(padded_with_nan, mask=tf.constant(MASK), training=training).numpy()
        wanted, imbalance, turned_away = oracle(layer, TOKENS[MASK], training)
        assert bool(turned_away) == bool(training and settings["capacity_factor"])
        np.testing.assert_allclose(found[MASK], wanted, atol=1e-4)
        assert not found[~MASK].any()
        assert [float(loss) for loss in layer.losses] == pytest.approx([0.5 * imbalance] * training, rel=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MixtureOfExperts(4, top_k=3), "1 or 2"),
        (lambda: MixtureOfExperts(1, top_k=2), "at least so many"),
        (lambda: MixtureOfExperts(2, capacity_factor=0), "capacity_factor"),
        (lambda: MixtureOfExperts(2, gate_noise="loud"), "rsample"),
        (lambda: MixtureOfExperts([keras.layers.Dense(2)] * 2), "new layer for each"),
        (lambda: MixtureOfExperts([keras.layers.Dense(2), keras.layers.Dense(3)])(TOKENS), "one width"),
        (lambda: CifarCNN(top_k=2), "needs num_experts"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.slow
def test_gradients_are_the_same_through_slots_of_any_batch_size_and_under_xla():
    def gradients(layer, tokens):
        with tf.GradientTape() as tape:
            tape.watch(tokens)
            loss = tf.reduce_sum(layer(tokens, training=True) ** 2) + sum(layer.losses)
        return tape.gradient(loss, [tokens, *(weight.value for weight in layer.trainable_weights)])

    wanted = gradients(randomised(MixtureOfExperts(3, 2, capacity_factor=None)), tf.constant(TOKENS))
    roomy = randomised(MixtureOfExperts(3, 2, capacity_factor=3))
    for jit in (False, True):
        signature = [tf.TensorSpec([None, None, 5])]
        traced = tf.function(lambda tokens: gradients(roomy, tokens), input_signature=signature, jit_compile=jit)
        for found, expected in zip(traced(TOKENS), wanted, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_noise_is_for_training_and_rsample_follows_the_probabilities():
    constants = [keras.layers.Dense(1, bias_initializer=keras.initializers.Constant(sign)) for sign in (1, -1)]
    layer = MixtureOfExperts(constants, capacity_factor=None, gate_noise="rsample", seed=0)
    layer.build((None, 1))
    layer.router.kernel.assign([[np.log(3), 0]])
    for expert in constants:
        expert.kernel.assign([[0]])
    rows = np.ones((4000, 1), np.float32)
    assert np.mean(layer(rows, training=True) > 0) == pytest.approx(0.75, abs=0.03)
    np.testing.assert_allclose(layer(rows), 0.75, rtol=1e-5)

    jittered = randomised(MixtureOfExperts(3, capacity_factor=None, gate_noise="jitter", seed=0))
    assert 0 < np.median(np.abs(jittered(TOKENS, training=True) - jittered(TOKENS))) < 0.05


ON_JAX = """
import keras, numpy as np, tf_examples.models
model = keras.saving.load_model("model.keras")
ids = np.load("ids.npy")
np.save("found.npy", [model.predict(ids, verbose=0), model(ids, training=True)])
model.compile("adam", "mse", jit_compile=True)
losses = model.fit(ids, np.ones((3, 7, 4)), epochs=5, verbose=0).history["loss"]
assert losses[-1] < losses[0], losses
"""


@pytest.mark.exhaustive
def test_a_users_own_experts_load_and_train_in_a_fresh_process_on_jax():
    pytest.importorskip("jax")

    def expert():
        return keras.Sequential([keras.layers.Dense(8, activation="gelu"), keras.layers.Dense(4)])

    layer = MixtureOfExperts([expert(), expert(), expert()], top_k=2, capacity_factor=0.5, residual=expert())
    model = keras.Sequential(
        [keras.Input((None,), dtype="int32"), keras.layers.Embedding(30, 5, mask_zero=True), layer]
    )
    ids = np.arange(1, 22).reshape(3, 7) * MASK
    np.save("ids.npy", ids)
    model.save("model.keras")
    job = run([sys.executable, "-c", ON_JAX], {"KERAS_BACKEND": "jax"})
    assert job.wait() == 0, job.stderr
    np.testing.assert_allclose(np.load("found.npy"), [model(ids), model(ids, training=True)], atol=1e-6)
    assert not model(ids).numpy()[~MASK].any()


@pytest.mark.slow
def test_cifar_cnn_with_experts_trains_scores_at_any_batch_size_reloads_and_exports():
    pytest.importorskip("tf2onnx")
    experts = {"model.num_experts": [2, 4], "model.top_k": 2, "model.residual": True, "model.gate_noise": "rsample"}
    flags = {"recipe": "tiny", "data": "synthetic", "steps": 2}
    tf_examples.train("cifar_cnn", model_dir="run", dtype="bf16", set={**experts, "log_steps": 1}, **flags)
    assert 0.015 < logged("run", "train")[0]["loss/added"] < 0.06
    scores = [tf_examples.evaluate(model_dir="run", dtype="fp32", set={"eval_batch_size": size}) for size in (5, 64)]
    assert scores[0]["metrics"] == pytest.approx(scores[1]["metrics"], rel=1e-5)

    images = np.random.default_rng(0).uniform(0, 255, (3, 32, 32, 3))
    stored = keras.saving.load_model("run/model.keras")
    again = CifarCNN(weights="run")
    for found, wanted in zip(again.trainable_weights, stored.trainable_weights, strict=True):
        np.testing.assert_array_equal(found, wanted)
    np.testing.assert_allclose(again(images)[:1], again(images[:1]), atol=1e-5)
    assert dispatch(["export", "--model_dir=run", "--format=onnx"]) == 0  # which checks the file against the model
    with pytest.raises(UsageError, match="top_k=2 needs"):
        tf_examples.train("cifar_cnn", set={"model.num_experts": 1, "model.top_k": 2}, **flags)
