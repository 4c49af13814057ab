"""A run's record and its score say what really happened."""

import json
import random
from pathlib import Path

import keras
import numpy as np
import pytest
import subjects
import tensorflow as tf
import yaml
from subjects import PLAIN_SGD, points, train_dense, train_troubled
from support import distance, logged

import tf_examples
from tf_examples import RunError, UsageError
from tf_examples.engine.checkpoint import files
from tf_examples.private_apis import read_random_state

pytestmark = pytest.mark.slow


def contents(folder="run"):
    curves = ("tensorboard", ".lock")
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and not set(curves) & set(path.parts)]
    return {path: path.read_bytes() for path in paths}


def config(folder="run"):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


@pytest.mark.parametrize("steps", [4, 6], ids=["finished", "longer"])
@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"learning_rate": 0.5}, "optimizer.learning_rate: None -> 0.5"),
        ({"set": {"schedule.name": "cosine"}}, "schedule.name: constant -> cosine"),
        ({"set": {"loss.label_smoothing": 0.1}}, "loss.label_smoothing: 0.0 -> 0.1"),
    ],
)
def test_a_changed_setting_is_refused_and_the_record_stays(change, shown, steps):
    train_dense(model_dir="run")
    before = contents()
    with pytest.raises(UsageError, match=shown):
        train_dense(model_dir="run", steps=steps, **change)
    assert contents() == before


def test_a_dry_run_refuses_what_the_resumed_run_would():
    train_dense(model_dir="run")
    before = contents()
    assert train_dense(model_dir="run", steps=6, dry_run=True)["steps"] == 6
    with pytest.raises(UsageError, match=r"optimizer\.learning_rate"):
        train_dense(model_dir="run", learning_rate=0.5, dry_run=True)
    assert contents() == before


def sequential(activation):
    return lambda: keras.Sequential([keras.Input([4]), keras.layers.Dense(8, activation), keras.layers.Dense(3)])


def functional(operation):
    def build():
        inputs = keras.Input([4])
        return keras.Model(inputs, keras.layers.Dense(3)(operation(inputs)))

    return build


class Rectified(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = keras.layers.Dense(3)

    def call(self, inputs):
        return self.head(tf.nn.relu(inputs))


class Squashed(Rectified):
    def call(self, inputs):
        return self.head(tf.nn.tanh(inputs))


@pytest.mark.parametrize(
    ("first", "second", "shown"),
    [
        ({"model": sequential("relu")}, {"model": sequential("tanh")}, "activation: relu -> tanh"),
        ({"model": functional(keras.ops.relu)}, {"model": functional(keras.ops.tanh)}, "Relu.*Tanh"),
        ({"model": Rectified}, {"model": Squashed}, "relu.*tanh"),
        ({"loss": keras.losses.Huber(1.0)}, {"loss": keras.losses.Huber(2.0)}, "loss.delta: 1.0 -> 2.0"),
        ({"loss": "mse"}, {"loss": "mae"}, "kind of loss: mse -> mae"),
    ],
    ids=["layer", "operation", "subclass", "loss_setting", "loss"],
)
def test_a_change_in_the_users_own_code_is_refused(first, second, shown):
    flags = {"model_dir": "run"}
    if "loss" in first:
        data = (points()[0], points()[0][:, :3])
        flags |= {"model": sequential("relu"), "data": data, "eval_data": data}
    train_dense(**flags, **first)
    train_dense(**flags, **first, steps=5, dtype="bf16")
    before = contents()
    with pytest.raises(UsageError, match=shown):
        train_dense(**flags, **second, steps=5)
    assert contents() == before


def test_a_finished_run_that_is_run_again_elsewhere_keeps_its_record():
    train_dense(model_dir="run")
    before = contents()
    assert train_dense(model_dir="run", num_devices=2, dtype="bf16")["step"] == 4
    assert contents() == before


def test_a_resumed_run_records_each_stretch():
    train_dense(model_dir="run")
    train_dense(model_dir="run", steps=6, num_devices=2)
    notes = config()["run"]
    assert (notes["first_step"], notes["replicas"], notes["changes"]) == (4, 2, ["steps: 4 -> 6"])
    assert [(each["first_step"], each["total_steps"], each["replicas"]) for each in notes["earlier"]] == [(0, 4, 1)]


@pytest.mark.parametrize("steps", [30, 34], ids=["finished", "longer"])
def test_new_evaluation_data_starts_the_best_score_anew(steps):
    flags = {"model_dir": "run", "learning_rate": 0.1, "set": {"eval_steps": 2}}
    first = train_dense(steps=30, **flags)
    old_best = Path("run/checkpoints/best.safetensors").read_bytes()
    features, labels = points(20, 1)
    second = train_dense(steps=steps, eval_data=(features, (labels + 1) % 3), **flags)
    assert files.read(Path("run/checkpoints/best.safetensors")).notes["value"] < 0.5 < first["metrics"]["accuracy"]
    assert Path("run/checkpoints/best-before-step-00000030.safetensors").read_bytes() == old_best
    assert json.loads(Path("run/result.json").read_text()) == second


@pytest.mark.parametrize("ema_decay", [0, 0.5])
def test_an_early_stop_ends_on_the_best_weights(ema_decay):
    """The evaluation's labels are wrong, so its loss only rises."""
    features, labels = points(20, 1)
    wrong = (features, (labels + 1) % 3)
    settings = {"eval_steps": 2, "patience": 2, "best_metric": "loss", "ema_decay": ema_decay}
    result = train_dense(eval_data=wrong, steps=50, learning_rate=0.2, model_dir="run", set=settings)
    losses = {line["step"]: line["loss"] for line in logged("run", "eval")}
    assert result["best_step"] == min(losses, key=losses.get) == result["step"] - 4
    assert result["metrics"]["loss"] == pytest.approx(min(losses.values())) and losses[result["step"]] > 1
    saved = keras.saving.load_model("run/model.keras")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(wrong[1], saved(features))
    assert float(loss) == pytest.approx(min(losses.values()), rel=1e-5)
    assert tf_examples.evaluate(model_dir="run", data=wrong)["step"] == result["best_step"]


class Scripted(subjects.Tally):
    def __init__(self):
        self.scores = iter([float("nan"), 2, 3, 4, 5])

    def metrics(self, totals):
        return {"score": next(self.scores)}


def test_a_metric_that_is_not_a_number_is_never_the_best():
    data = {"x": np.arange(31, dtype=np.int32)}
    flags = {"steps": 10, "model_dir": "run", "set": {"eval_steps": 2, "patience": 3}}
    assert tf_examples.train(subjects.tally, data=data, task=Scripted, **flags)["step"] == 10
    assert files.read(Path("run/checkpoints/best.safetensors")).step == 10


def test_a_mistyped_best_metric_is_refused_before_training():
    with pytest.raises(UsageError, match="best_metric=acuracy is not measured; did you mean accuracy"):
        train_dense(set={"best_metric": "acuracy"})
    assert not Path("runs").exists()


def test_a_run_that_appears_while_the_data_loads_is_not_adopted():
    def build(input_shape, num_classes):
        train_dense(model_dir="run")
        return subjects.dense(input_shape, num_classes)

    with pytest.raises(UsageError, match="the training examples"):
        train_dense(build, data=points(seed=3), model_dir="run")


@pytest.mark.parametrize("as_items", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_data_that_is_not_finite_is_refused_by_its_row(value, as_items):
    features, labels = points()
    features[17, 2] = value
    data = list(zip(features, labels, strict=True)) if as_items else (features, labels)
    with pytest.raises(UsageError, match=f"data: row 17 of `x` holds {value}"):
        train_dense(data=data)


def test_skipped_steps_are_in_the_result_and_too_many_fail_the_run():
    assert "skipped_steps" not in train_troubled("", steps=9)
    assert train_troubled("0:train:2:nan,0:train:5:inf", steps=9)["skipped_steps"] == 2
    with pytest.raises(RunError, match="3 of the first 8 steps were skipped"):
        train_troubled("0:train:2:nan,0:train:5:inf,0:train:7:nan", steps=9)


class Penalised(keras.layers.Layer):
    def call(self, inputs):
        self.add_loss(100 + keras.ops.mean(inputs))
        return inputs


@pytest.mark.parametrize("num_devices", [1, 3])
def test_the_evaluation_loss_includes_what_layers_add(num_devices):
    def build():
        return keras.Sequential([keras.Input([4]), keras.layers.Dense(3), Penalised()])

    result = train_dense(build, num_devices=num_devices)
    model = build()
    model.set_weights(result.model.get_weights())
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    expected = model.evaluate(*points(20, 1), batch_size=20, verbose=0)
    assert result["metrics"]["loss"] == pytest.approx(expected, abs=1e-4) and expected > 99


def normalised():
    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dense(3)]
    return keras.Sequential([keras.Input([4]), *layers])


@pytest.mark.parametrize(
    ("flags", "is_synchronised"),
    [({"batch_size": 30}, True), ({"batch_size": 32}, False), ({"batch_size": 30, "sync_batch_norm": False}, False)],
)
def test_batch_norm_is_synchronised_where_a_replica_holds_under_16_examples(flags, is_synchronised):
    flags = {"learning_rate": 0.1, "set": PLAIN_SGD, **flags}
    train_dense(normalised, model_dir="one", **flags)
    train_dense(normalised, model_dir="two", num_devices=2, **flags)
    assert (distance("one", "two") < 1e-5) == is_synchronised == config("two")["run"]["synchronized_batch_norm"]


def test_the_caller_gets_back_its_generators_its_determinism_and_its_policy():
    def draws(train):
        keras.utils.set_random_seed(5)
        if train:
            train_dense(deterministic=True, dtype="bf16")
        return [random.random(), np.random.uniform(), float(tf.random.uniform([])), float(keras.random.uniform([]))]

    assert draws(train=True) == draws(train=False)
    assert not read_random_state().deterministic and keras.config.dtype_policy().name == "float32"


@pytest.mark.parametrize("steps", [3, 9], ids=["at_its_end", "early"])
def test_a_run_that_keras_ended_on_its_best_weights_stays_as_it_is(steps):
    def train():
        stopping = keras.callbacks.EarlyStopping(patience=2, min_delta=10, restore_best_weights=True)
        return train_dense(steps=steps, batch_size=48, learning_rate=0.1, callbacks=[stopping], model_dir="run")

    first = train()
    before = contents()
    assert train() == first and first["step"] == 3 and contents() == before


@pytest.mark.parametrize("loss", ["huber", keras.losses.Huber(0.1), keras.losses.log_cosh])
def test_evaluate_uses_the_loss_that_the_run_was_trained_with(loss):
    data = (points()[0], points()[0][:, :3])
    result = train_dense(sequential("relu"), data=data, eval_data=data, loss=loss, model_dir="run")
    assert tf_examples.evaluate(model_dir="run", data=data)["metrics"] == pytest.approx(result["metrics"])


def test_evaluate_asks_for_a_loss_of_the_users_own():
    data = (points()[0], points()[0][:, :3])
    train_dense(sequential("relu"), data=data, loss=lambda y, p: abs(y - p), eval_data=data, model_dir="run")
    with pytest.raises(UsageError, match="trained with a loss of your own"):
        tf_examples.evaluate(model_dir="run", data=data)
