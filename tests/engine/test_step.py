"""One step's arithmetic, against Keras's own `fit`, NumPy, and sums done by hand."""

import keras
import numpy as np
import pytest
import subjects
import tensorflow as tf
from safetensors.numpy import load_file
from subjects import PLAIN_SGD, points, train_dense, train_troubled
from support import distance, logged, saved_state

import tf_examples
from tf_examples import RunError
from tf_examples.registry import OPTIMIZERS


def weights_of(model_dir, prefix="model/"):
    state = saved_state(model_dir)
    return [state[f"{prefix}{index}"] for index in range(sum(name.startswith(prefix) for name in state))]


@pytest.mark.parametrize(
    ("settings", "peer"),
    [
        ({"name": "sgd", "nesterov": True, "clip_norm": 0.2}, ("SGD", {"momentum": 0.9, "nesterov": True})),
        ({"name": "adam"}, ("Adam", {"epsilon": 1e-8})),
        ({"name": "adam", "amsgrad": True, "beta_2": 0.3}, ("Adam", {"epsilon": 1e-8, "amsgrad": True, "beta_2": 0.3})),
        ({"name": "rmsprop", "centered": True}, ("RMSprop", {"momentum": 0.9, "epsilon": 1e-8, "centered": True})),
        ({"name": "adamw", "weight_decay": 0.3, "decay_vectors": True}, ("AdamW", {"epsilon": 1e-8})),
        ({"name": "rmsprop"}, ("RMSprop", {"momentum": 0.9, "epsilon": 1e-8})),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else "",
)
def test_gives_the_weights_of_keras_fit(settings, peer):
    train_dense(subjects.regularised, batch_size=48, learning_rate=0.05, model_dir="run", set={"optimizer": settings})
    keras.utils.set_random_seed(0)
    model = subjects.regularised((4,), 3)
    extras = {"global_clipnorm": settings.get("clip_norm"), "weight_decay": settings.get("weight_decay")}
    optimizer = getattr(keras.optimizers, peer[0])(0.05, **peer[1], **extras)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=False)
    model.fit(*points(), batch_size=48, epochs=4, verbose=0)
    for ours, theirs in zip(weights_of("run"), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_one_cycle_schedule_moves_the_momentum_against_the_rate():
    schedule = {"name": "one_cycle", "warmup_steps": 2, "warmup_start_rate": 1.0, "end_rate": 1.0}
    settings = {"optimizer.name": "sgd", "schedule": {**schedule, "momentum": [0.5, 0.9]}}
    data = {"x": np.zeros(4, np.int32)}
    flags = {"steps": 4, "batch_size": 4, "learning_rate": 1.0, "set": settings, "model_dir": "run"}
    tf_examples.train(subjects.tally, data=data, eval_data=data, task=subjects.Tally, **flags)
    weight = velocity = 0
    for momentum in (0.9, 0.7, 0.5, 0.7):
        velocity = momentum * velocity - 1
        weight += velocity
    assert weights_of("run")[0][0] == pytest.approx(weight)
    with pytest.raises(tf_examples.UsageError, match="this ftrl has none"):
        train_dense(set={**settings, "optimizer.name": "ftrl"})


def lars(weight, gradients, decay, rate):
    velocity = 0
    for gradient in gradients:
        norm = np.linalg.norm(weight)
        trust = 1e-3 * norm / (np.linalg.norm(gradient) + decay * norm) if weight.ndim > 1 else 1
        velocity = 0.9 * velocity - rate * trust * (gradient + decay * weight)
        weight = weight + velocity
    return weight


def lamb(weight, gradients, decay, rate):
    first = second = 0
    for count, gradient in enumerate(gradients, 1):
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        update = first / (1 - 0.9**count) / np.sqrt(second / (1 - 0.999**count)) + decay * weight
        weight = weight - rate * update * (np.linalg.norm(weight) / np.linalg.norm(update) if weight.ndim > 1 else 1)
    return weight


@pytest.mark.parametrize("formula", [lars, lamb])
@pytest.mark.parametrize("shape", [(5,), (3, 4), (2, 2, 3, 4)])
def test_layer_wise_optimizers_follow_their_papers(formula, shape):
    start, *gradients = np.random.default_rng(len(shape)).normal(size=(5, *shape))
    entry = OPTIMIZERS[formula.__name__]
    variable = keras.Variable(start, dtype="float32")
    optimizer = entry.implementation(entry.settings(name=entry.name, weight_decay=0.1), [variable])
    for gradient in gradients:
        optimizer.apply([(variable, tf.constant(gradient, "float32"))], tf.constant(0.5), tf.constant(1.0))
        optimizer.count_step()
    expected = formula(start, gradients, 0.1 if len(shape) > 1 else 0, 0.5)
    np.testing.assert_allclose(variable.numpy(), expected, atol=1e-4)


def test_the_saved_and_scored_model_is_the_moving_average():
    settings = {"ema_decay": 0.2, "keep_checkpoints": 9}
    result = train_dense(model_dir="run", checkpoint_steps=1, learning_rate=0.1, set=settings)
    before, after = (load_file(f"run/checkpoints/step-0000000{step}.safetensors") for step in (3, 4))
    np.testing.assert_allclose(after["average/0"], 0.2 * before["average/0"] + 0.8 * after["model/0"], atol=1e-6)
    model = keras.saving.load_model("run/model.keras")
    np.testing.assert_array_equal(model.get_weights()[0], after["average/0"])
    features, labels = points(20, 1)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(labels, model(features))
    assert result["metrics"]["loss"] == pytest.approx(float(loss), abs=1e-6)


def test_each_part_follows_its_own_term_and_rate():
    data = {"x": np.ones((4, 1), np.float32)}
    rival = {"optimizer": {"name": "sgd", "momentum": 0, "learning_rate": 0.25}}
    flags = {"steps": 1, "batch_size": 4, "learning_rate": 0.5, "set": {**PLAIN_SGD, "parts.rival": rival}}
    tf_examples.train(
        subjects.product_of_two, data=data, eval_data=data, task=subjects.TwoPlayers, model_dir="run", **flags
    )
    assert [weight.item() for weight in weights_of("run")] == [1.5, 0.75]


def test_a_loss_is_divided_by_its_own_count():
    subjects.train_tokens(model_dir="run", steps=1, batch_size=24, learning_rate=0, accumulation_steps=3)
    table, kernel, bias = weights_of("run")
    tokens = np.random.default_rng(0).integers(0, 50, (24, 100), np.int32)
    real = np.arange(100) < np.tile([10, 100, 1], 8)[:, None]
    expected = np.square(table[tokens] @ kernel + bias - 1)[real].mean()
    assert logged("run")[0]["loss"] == pytest.approx(expected, rel=1e-5)
    assert logged("run", "eval")[0]["loss"] == pytest.approx(expected, rel=1e-5)


def test_dropout_differs_between_replicas_and_steps():
    def masked():
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        return keras.Sequential([keras.Input([200]), keras.layers.Dropout(0.5), dense])

    data = {"x": np.ones((2, 200), np.float32)}
    flags = {"batch_size": 2, "num_devices": 2, "steps": 2, "learning_rate": 1, "set": PLAIN_SGD}
    tf_examples.train(masked, data=data, eval_data=data, task=subjects.Tally, model_dir="run", **flags)
    # Each weight counts how many of the four masks kept it. Equal masks would give even counts only.
    assert set(weights_of("run")[0].ravel()) == {0, -1, -2, -3, -4}


@pytest.mark.slow
@pytest.mark.parametrize("accumulation", [pytest.param(1, marks=pytest.mark.exhaustive), 2])
@pytest.mark.parametrize("jit", ["on", "off"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("fp32", 1e-6), ("bf16", 3e-3), ("fp16", 5e-4)])
def test_every_precision_runs_mirrored_with_and_without_xla(dtype, tolerance, jit, accumulation):
    flags = {"steps": 1, "learning_rate": 0.1, "set": PLAIN_SGD}
    train_dense(model_dir="plain", **flags)
    train_dense(model_dir="mixed", num_devices=2, dtype=dtype, jit=jit, accumulation_steps=accumulation, **flags)
    assert distance("plain", "mixed") < tolerance


def test_the_loss_scale_halves_after_overflow_and_grows_again():
    settings = {"loss_scale": {"initial": 2**24, "growth_steps": 3}}
    train_dense(model_dir="run", dtype="fp16", steps=20, set=settings)
    changes = np.diff(np.log2([2**24] + [line["loss_scale"] for line in logged("run")]))
    assert changes[0] == -1
    assert 1 in changes
    assert logged("run")[-1]["skipped_steps"] == (changes == -1).sum()


def test_a_lasting_nan_stops_the_run_and_keeps_the_last_good_checkpoint():
    train_troubled("", model_dir="good", steps=2)
    with pytest.raises(RunError, match=r"not finite for 10 step.*last good checkpoint is .*step-00000001"):
        train_troubled("0:train:3+:nan", model_dir="run", steps=50, checkpoint_steps=1)
    assert distance("good", "run") == 0
