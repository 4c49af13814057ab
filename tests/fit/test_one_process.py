"""The arguments of `init` and `fit`, and the checkpoints of `fit`."""

import inspect
import json
import shutil
import signal
import sys
from pathlib import Path

import hypothesis
import keras
import numpy as np
import pytest
import tensorflow as tf
from absl import flags
from fit_programs import arrays, classifier, data, perceptron
from fit_script import at_step, flat_weights, run_program
from hypothesis import strategies
from support import ROOT

import tf_examples
from tf_examples import Stopped, UsageError, session
from tf_examples.engine.fit import packing
from tf_examples.engine.fit.batches import Batch


@pytest.fixture
def fresh_session(monkeypatch):
    monkeypatch.setattr(session, "_session", None)
    monkeypatch.setattr(session, "_flag_values", None)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    policy = keras.config.dtype_policy()
    yield
    keras.config.set_dtype_policy(policy)


def test_fit_has_the_arguments_and_defaults_of_keras():
    ours = list(inspect.signature(tf_examples.fit).parameters.values())[1:]
    theirs = list(inspect.signature(keras.Model.fit).parameters.values())[1:]
    assert [(one.name, one.default) for one in ours[: len(theirs)]] == [(one.name, one.default) for one in theirs]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number of at least 1"),
        ({"epochs": 1.5}, "epochs must be a whole number"),
        ({"shuffle": "yes"}, "shuffle must be"),
        ({"validation_split": 1.0}, "validation_split must be"),
        ({"validation_freq": 0}, "validation_freq must be"),
        ({"y": np.zeros(3)}, "cardinality is ambiguous"),
        ({"x": np.zeros((0, 5)), "y": np.zeros(0)}, "no examples"),
        ({"checkpoint_steps": 5}, "needs a model_dir"),
        ({"x": tf.data.Dataset.from_tensor_slices(data()).batch(4)}, "targets"),
        ({"x": tf.data.Dataset.from_tensor_slices(data()), "y": None}, r"add `.batch\("),
        ({"x": tf.data.Dataset.from_tensor_slices(data()).batch(4), "y": None}, "batch_size=12, but .* of 4"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(arguments, message):
    with pytest.raises(UsageError, match=message):
        tf_examples.fit(classifier(), **{**arrays(*data()), **arguments})


def test_a_model_must_be_compiled():
    with pytest.raises(UsageError, match=r"call model\.compile"):
        tf_examples.fit(perceptron(), *data())


def test_under_a_launcher_fit_needs_init(monkeypatch):
    for name, value in {"RANK": 0, "SIZE": 2, "LOCAL_RANK": 0, "LOCAL_SIZE": 2}.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", str(value))
    with pytest.raises(UsageError, match=r"call tf_examples\.init\(\) first"):
        tf_examples.fit(classifier(), *data())


def test_init_may_be_repeated_but_not_changed(fresh_session):
    world = tf_examples.init(device="CPU", dtype="bf16")
    assert (world.rank, world.size, world.local_rank, world.device, world.strategy) == (0, 1, 0, "cpu", "single")
    assert keras.config.dtype_policy().name == "mixed_bfloat16"
    assert tf_examples.init(device="cpu", dtype="bf16") == tf_examples.init() == tf_examples.init(strategy="single")
    with pytest.raises(UsageError, match="init has been called with dtype='bf16'"):
        tf_examples.init(dtype="fp32")


def test_the_command_line_comes_before_arguments_and_a_scripts_own_flags_are_read(fresh_session):
    values = flags.FlagValues()
    flags.DEFINE_integer("seed", 7, "The script's own.", flag_values=values)
    flags.DEFINE_integer("batch_size", 32, "The script's own.", flag_values=values)
    tf_examples.define_flags(values)
    values(["script", "--dtype=fp32"])
    tf_examples.init(dtype="bf16", jit="off")
    assert session.current().given == {"seed": 7, "dtype": "fp32", "jit": "off"}
    assert np.random.random() == np.random.RandomState(7).random_sample()


@hypothesis.given(strategies.integers(1, 40), strategies.integers(1, 9))
def test_the_shares_of_a_batch_are_its_rows_in_order_and_as_even_as_can_be(rows, replicas):
    batch = Batch([np.arange(100, 200)], np.arange(rows))
    shares = [batch.share(replica, replicas)[0].numpy() for replica in range(replicas)]
    assert np.concatenate(shares[:rows]).tolist() == list(range(100, 100 + rows))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


PLAIN_DATA = strategies.recursive(
    strategies.none() | strategies.integers() | strategies.text(max_size=3) | strategies.floats(allow_nan=False),
    lambda items: (
        strategies.lists(items) | strategies.tuples(items) | strategies.dictionaries(strategies.integers(), items)
    ),
    max_leaves=6,
)


@hypothesis.given(PLAIN_DATA)
@pytest.mark.slow
def test_plain_data_is_stored_as_it_is(value):
    stored = {}
    restored, array = packing.unpack(packing.pack([value, np.arange(3)], stored), stored)
    assert restored == value and array.tolist() == [0, 1, 2]


class Tally(keras.callbacks.Callback):
    def __init__(self):
        self.losses = []

    def on_epoch_end(self, epoch, logs):
        self.losses.append(logs["loss"])


def noisy_model(rate=0.05, activation="tanh"):
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input([5]), keras.layers.Dense(6, activation), keras.layers.GaussianNoise(0.5)])
    model.add(keras.layers.Dense(3, "softmax"))
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    return model


def stop_now():
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "moment"),
    [
        ("arrays", "in a validation"),
        ("stream", "in an epoch"),
        pytest.param("arrays", "in an epoch", marks=pytest.mark.exhaustive),
        pytest.param("stream", "in a validation", marks=pytest.mark.exhaustive),
    ],
)
def test_a_stopped_run_resumes_to_the_bit(kind, moment):
    def train(folder, *callbacks):
        model = noisy_model()
        stream = tf.data.Dataset.from_tensor_slices(data()).shuffle(38, seed=1).batch(12)
        given = arrays(*data(), shuffle=True) if kind == "arrays" else {"x": stream}
        tally = Tally()
        halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
        callbacks = [halving, tally, keras.callbacks.CSVLogger(f"{folder}.csv"), *callbacks]
        given |= {"epochs": 3, "validation_data": data(30, 1), "callbacks": callbacks}
        history = tf_examples.fit(model, **given, verbose=0, model_dir=folder)
        return flat_weights(model), history.history, history.epoch, tally.losses, Path(f"{folder}.csv").read_text()

    in_validation = keras.callbacks.LambdaCallback()
    in_validation.on_test_begin = lambda logs: stop_now()
    with pytest.raises(Stopped):
        train("stopped", at_step(1, 1, stop_now) if moment == "in an epoch" else in_validation)
    assert train("stopped") == train("whole") == train("whole")


@pytest.mark.slow
def test_a_changed_program_does_not_resume_but_a_longer_one_does():
    def train(model, **changes):
        return tf_examples.fit(model, **{**arrays(*data()), **changes}, verbose=0, model_dir="run")

    train(noisy_model())
    changed = {
        "learning_rate": (noisy_model(rate=0.1), {}),
        "activation": (noisy_model(activation="relu"), {}),
        "batch_size": (noisy_model(), {"batch_size": 8}),
        "fingerprint": (noisy_model(), {"x": data(seed=5)[0]}),
    }
    for cause, (model, changes) in changed.items():
        with pytest.raises(UsageError, match=f"(?s)holds another run.*{cause}"):
            train(model, **changes)
    assert train(noisy_model(), epochs=3).epoch == [0, 1, 2]


@pytest.mark.slow
def test_each_stage_of_a_script_resumes_from_its_own_checkpoints():
    def script(*callbacks, first_epochs=2, **options):
        model = noisy_model()
        model.layers[0].trainable = False
        tf_examples.fit(model, **arrays(*data(), epochs=first_epochs), verbose=0, **options)
        model.layers[0].trainable = True
        model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
        tf_examples.fit(model, **arrays(*data()), verbose=0, callbacks=list(callbacks), **options)
        return flat_weights(model)

    with pytest.raises(Stopped):
        script(at_step(1, 0, stop_now), model_dir="run")
    assert script(model_dir="run") == script()
    with pytest.raises(UsageError, match=r"earlier calls of fit: was \[8\], and is now \[12\]"):
        script(first_epochs=3, model_dir="run")


@pytest.mark.slow
def test_another_data_set_does_not_resume():
    def train(seed=0, batch_size=4, **options):
        batches = tf.data.Dataset.from_tensor_slices(data(seed=seed)).batch(batch_size).repeat()
        tf_examples.fit(noisy_model(), batches, steps_per_epoch=2, verbose=0, model_dir="run", **options)

    train()
    train()
    for cause, change in {
        "first batch": {"seed": 1},
        "batch_size": {"batch_size": 8},
        "class_weight": {"class_weight": {0: 2}},
    }.items():
        with pytest.raises(UsageError, match=cause):
            train(**change)


@pytest.mark.slow
def test_each_epoch_and_each_call_shuffles_anew_and_text_may_be_a_numpy_array():
    seen = []

    class Recorder(keras.Model):
        def train_step(self, batch):
            seen.append(tuple(batch[0].numpy()))
            return {}

    model = Recorder()
    model.compile(run_eagerly=True)
    texts = np.array(list("abcdefghijkl"))
    for _ in range(2):
        tf_examples.fit(model, texts, np.arange(12), batch_size=12, epochs=2, verbose=0)
    assert len(set(seen)) == len(seen) == 4 and {tuple(sorted(order)) for order in seen} == {tuple(texts.astype("S"))}


@pytest.mark.slow
def test_the_step_is_traced_again_only_after_compile():
    traces = []

    class Counting(keras.Sequential):
        def train_step(self, batch):
            traces.append(batch)
            return super().train_step(batch)

    model = Counting([keras.Input([5]), keras.layers.Dense(1)])
    counts = []
    for compiles in (True, False, True):
        if compiles:
            model.compile("sgd", "mse")
        tf_examples.fit(model, *data(12), verbose=0)
        counts.append(len(traces))
    assert 0 < counts[0] == counts[1] < counts[2] and model.optimizer.iterations.numpy() == 1


@pytest.mark.slow
def test_a_callback_that_freezes_a_layer_is_refused():
    model = classifier()
    freezer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(model.layers[0], "trainable", False))
    with pytest.raises(UsageError, match="a callback changed the optimizer or which layers train"):
        tf_examples.fit(model, **arrays(*data()), callbacks=[freezer], verbose=0)


@pytest.mark.slow
def test_a_stored_checkpoint_resumes_to_the_stored_result():
    """It is from the middle of the second epoch, and has the callbacks' state."""
    stored = ROOT / "tests" / "stored" / "fit-format-2"
    shutil.copytree(stored / "checkpoints", "run/checkpoints")
    resumed = run_program("resumable", model_dir="run")
    expected = json.loads((stored / "result.json").read_text())
    assert resumed["epochs"] == expected["epochs"]
    np.testing.assert_allclose(resumed["weights"], expected["weights"], atol=1e-5)
    np.testing.assert_allclose(resumed["history"]["val_loss"], expected["history"]["val_loss"], atol=1e-5)
