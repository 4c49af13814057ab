"""`train(callbacks=, metrics=, optimizer=)` and its result, against Keras's own `fit` and scikit-learn."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import sklearn.metrics
import subjects
import yaml
from subjects import PLAIN_SGD, dense, points, train_dense
from support import distance, logged

import tf_examples
from tf_examples import UsageError
from tf_examples.models import create_model

pytestmark = pytest.mark.slow

CROSS_ENTROPY = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def fit(optimizer, epochs, callbacks=()):
    """One batch an epoch, so that the order of the examples does not matter."""
    keras.utils.set_random_seed(0)
    model = dense((4,), 3)
    model.compile(optimizer, CROSS_ENTROPY, jit_compile=False)
    arguments = {"batch_size": 48, "epochs": epochs, "validation_data": points(20, 1), "verbose": 0}
    return model, model.fit(*points(), callbacks=list(callbacks), **arguments).history


def assert_same_weights(first, second):
    for ours, theirs in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


OPTIMIZERS = {
    "nadam": lambda: keras.optimizers.Nadam(0.05, clipvalue=0.01),
    "schedule": lambda: keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(0.1, 5), weight_decay=0.2),
    "clipped_and_averaged": lambda: keras.optimizers.SGD(0.5, global_clipnorm=0.1, use_ema=True, ema_momentum=0.5),
    "accumulating": lambda: keras.optimizers.Adam(0.05, gradient_accumulation_steps=2),
}


@pytest.mark.parametrize("num_devices", [1, 2])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_keras_optimizer_gives_the_weights_of_fit(name, num_devices):
    result = train_dense(optimizer=OPTIMIZERS[name](), batch_size=48, steps=4, num_devices=num_devices)
    model, history = fit(OPTIMIZERS[name](), epochs=4)
    assert_same_weights(result.model, model)
    assert result.history["loss"] == pytest.approx(history["loss"], rel=1e-4)
    assert result["metrics"]["loss"] == pytest.approx(model.evaluate(*points(20, 1), verbose=0), rel=1e-4)


def test_a_keras_optimizer_resumes_with_its_own_schedule_and_is_recorded():
    build = OPTIMIZERS["schedule"]
    train_dense(optimizer=build, steps=2, model_dir="run")
    train_dense(optimizer=build, steps=4, model_dir="run")
    train_dense(optimizer=build, steps=4, model_dir="unbroken")
    assert distance("run", "unbroken", prefix="") == 0
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 5)
    assert [line["learning_rate"] for line in logged("run")] == pytest.approx([float(schedule(n)) for n in range(4)])
    stored = yaml.safe_load(Path("run/config.yaml").read_text())["optimizer"]
    assert (stored["class_name"], stored["config"]["weight_decay"]) == ("AdamW", 0.2)
    with pytest.raises(UsageError, match=r"optimizer\.class_name: AdamW -> Nadam"):
        train_dense(optimizer=OPTIMIZERS["nadam"], steps=6, model_dir="run")
    with pytest.raises(UsageError, match=r"optimizer\.name: custom -> adam"):
        train_dense(steps=6, model_dir="run")


def test_a_keras_optimizer_takes_sparse_gradients_on_two_replicas():
    flags = {"set": {}, "learning_rate": None, "optimizer": lambda: keras.optimizers.Adagrad(0.1, clipnorm=0.05)}
    subjects.train_tokens(model_dir="one", **flags)
    subjects.train_tokens(model_dir="two", num_devices=2, **flags)
    assert distance("one", "two") < 1e-6


CALLBACKS = {
    "plateau": lambda: keras.callbacks.ReduceLROnPlateau(patience=1, factor=0.5, min_delta=10),
    "scheduler": lambda: keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.7 if epoch else 0.3),
    "early_stopping": lambda: keras.callbacks.EarlyStopping(patience=2, min_delta=10, restore_best_weights=True),
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_keras_callbacks_act_as_in_fit(name):
    flags = {"batch_size": 48, "steps": 6, "learning_rate": 0.5, "set": PLAIN_SGD, "model_dir": "run"}
    result = train_dense(callbacks=[CALLBACKS[name]()], **flags)
    model, history = fit(keras.optimizers.SGD(0.5), 6, [CALLBACKS[name]()])
    assert_same_weights(result.model, model)
    assert_same_weights(keras.saving.load_model("run/model.keras"), model)
    assert result.history["val_loss"] == pytest.approx(history["val_loss"], rel=1e-4)
    assert result["step"] == len(history["loss"]) == (3 if name == "early_stopping" else 6)
    assert result["metrics"]["loss"] == pytest.approx(model.evaluate(*points(20, 1), verbose=0), rel=1e-4)
    assert "optimizer" not in vars(result.model)


def test_a_rate_that_a_callback_set_survives_a_resume():
    halve_once = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2 if epoch == 1 else rate)
    flags = {"batch_size": 48, "learning_rate": 0.5, "callbacks": [halve_once], "model_dir": "run"}
    train_dense(steps=3, **flags)
    assert train_dense(steps=5, **flags).history["learning_rate"] == [0.25, 0.25]


def test_keras_callbacks_write_their_files():
    callbacks = [
        keras.callbacks.ModelCheckpoint("epoch-{epoch}.keras"),
        keras.callbacks.CSVLogger("log.csv"),
        keras.callbacks.TensorBoard("board"),
    ]
    result = train_dense(steps=None, epochs=2, callbacks=callbacks)
    assert_same_weights(keras.saving.load_model("epoch-2.keras"), result.model)
    assert [line.split(",")[0] for line in Path("log.csv").read_text().splitlines()] == ["epoch", "0", "1"]
    assert list(Path("board/validation").iterdir())


class Recorder(tf_examples.Callback):
    def __init__(self):
        self.events = []

    def on_epoch_begin(self, run, epoch):
        self.events.append(f"begin {epoch}")

    def on_step_end(self, run, logs):
        self.events.append(run.step)

    def on_evaluation(self, run, metrics):
        self.events.append("evaluation")

    def on_epoch_end(self, run, epoch, logs):
        self.events.append(f"end {epoch}")

    def close(self, succeeded):
        self.events.append(succeeded)


def test_an_epoch_ends_with_the_step_that_completes_it():
    """48 examples in batches of 32 are a step and a half."""
    recorder = Recorder()
    train_dense(steps=None, epochs=3, batch_size=32, callbacks=[recorder])
    expected = ["begin 0", 1, 2, "evaluation", "end 0", "begin 1", 3, "evaluation", "end 1", "begin 2", 4, 5]
    assert recorder.events == [*expected, "evaluation", "end 2", True]


def test_a_callback_is_closed_when_another_fails():
    recorder = Recorder()
    failing = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train_dense(callbacks=[recorder, failing])
    assert recorder.events[-1] is False


@pytest.mark.parametrize("num_devices", [1, 3])
def test_keras_metrics_of_a_classifier_agree_with_scikit_learn(num_devices):
    features, labels = points(50, 1)
    labels = (labels > 0).astype(int)
    metrics = [
        keras.metrics.AUC(num_thresholds=20_000, name="area"),
        keras.metrics.Precision(name="precision"),
        keras.metrics.F1Score(name="f1"),
        keras.metrics.SparseCategoricalCrossentropy(from_logits=True, name="entropy"),
        keras.metrics.MeanIoU(2, name="overlap"),
        "acc",
    ]
    data = (features, labels)
    result = train_dense(data=data, eval_data=data, metrics=metrics, num_devices=num_devices, learning_rate=0.05)
    probabilities = keras.ops.softmax(result.model(features)).numpy()
    chosen = probabilities.argmax(1)
    expected = {
        "area": sklearn.metrics.roc_auc_score(labels, probabilities[:, 1]),
        "precision": sklearn.metrics.precision_score(labels, chosen),
        "f1": sklearn.metrics.f1_score(labels, chosen, average="macro"),
        "f1/1": sklearn.metrics.f1_score(labels, chosen),
        "entropy": sklearn.metrics.log_loss(labels, probabilities),
        "overlap": sklearn.metrics.jaccard_score(labels, chosen, average="macro"),
        "acc": sklearn.metrics.accuracy_score(labels, chosen),
    }
    assert {name: result["metrics"][name] for name in expected} == pytest.approx(expected, abs=1e-3)


def line(input_shape):
    return keras.Sequential([keras.Input(input_shape), keras.layers.Dense(1)])


def train_line(**flags):
    features = points()[0]
    data = (features, features @ [1.0, -2.0, 0.5, 0.0])
    settings = {"eval_steps": 2, **flags.pop("set", {})}
    flags = {"steps": 8, "batch_size": 16, "learning_rate": 0.1, "model_dir": "run", "set": settings, **flags}
    return tf_examples.train(line, data=data, eval_data=data, loss="mse", **flags)


class Miss(keras.metrics.Metric):
    """The largest error, whose state is not a sum."""

    lower_is_better = True

    def __init__(self):
        super().__init__(name="miss")
        self.largest = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.largest.assign(keras.ops.maximum(self.largest, keras.ops.max(abs(y_true - y_pred))))

    def result(self):
        return self.largest


def squared_gap(y_true, y_pred):
    return keras.ops.square(y_true - y_pred)


@pytest.mark.parametrize(
    ("metric", "settings", "choose"),
    [
        ("mae", {"best_metric": "mae"}, min),
        (keras.metrics.R2Score(), {"best_metric": "r2_score"}, max),
        (keras.metrics.LogCoshError(name="smooth"), {"best_metric": "smooth"}, min),
        (Miss(), {"best_metric": "miss"}, min),
        (squared_gap, {"best_metric": "squared_gap", "best_mode": "max"}, max),
    ],
)
def test_a_metric_picks_the_best_checkpoint_in_its_own_direction(metric, settings, choose):
    name = settings["best_metric"]
    train_line(metrics=[metric], set=settings)
    scores = {line["step"]: line[name] for line in logged("run", "eval")}
    features = points()[0]
    data = (features, features @ [1.0, -2.0, 0.5, 0.0])
    best = tf_examples.evaluate(model_dir="run", data=data, metrics=[metric], checkpoint="best")
    assert len(set(scores.values())) == 4 and best["step"] == choose(scores, key=scores.get)
    assert best["metrics"][name] == pytest.approx(scores[best["step"]], rel=1e-5)


def test_a_best_metric_without_a_direction_is_refused():
    with pytest.raises(UsageError, match="best_metric=squared_gap: is a lower or a higher value better"):
        train_line(metrics=[squared_gap], set={"best_metric": "squared_gap"})


def test_the_result_is_json_and_has_the_model_its_history_and_its_folder():
    result = train_line()
    assert json.loads(json.dumps(result)) == json.loads((result.model_dir / "result.json").read_text())
    assert len(result.history["loss"]) == 3 and result.history["val_loss"][-1] == result["metrics"]["loss"]
    rows = points(3)[0]
    items = tf_examples.load(result.model_dir).predict(rows)
    np.testing.assert_allclose([item["prediction"] for item in items], result.model.predict(rows, verbose=0), atol=1e-6)
    with pytest.raises(UsageError, match=r"input 1 has the shape"):
        tf_examples.load("run").predict([rows[0], rows[1, :2]])


def test_a_dry_run_describes_the_job_and_leaves_nothing():
    flags = {"recipe": "tiny", "steps": 50, "set": {"schedule.warmup_steps": 7}}
    result = tf_examples.train("cifar_cnn", data="digits", dry_run=True, **flags)
    assert list(result) == ["recipe", "parameters", "steps", "warmup_steps"]
    assert result["parameters"] == create_model("cifar_cnn").count_params()
    assert (result["steps"], result["warmup_steps"], result["recipe"]["data"]["dataset"]) == (50, 7, "digits")
    assert list(Path().iterdir()) == []


def used_optimizer():
    optimizer = keras.optimizers.Adam()
    optimizer.build([keras.Variable(0.0)])
    return optimizer


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"optimizer": keras.optimizers.Adam, "learning_rate": 0.1}, "cannot be set when an optimizer is passed"),
        ({"optimizer": keras.optimizers.Adam, "set": {"schedule": {"name": "cosine"}}}, "schedule.name cannot be set"),
        ({"optimizer": used_optimizer}, "already belongs to other variables"),
        ({"optimizer": lambda: 3}, "not a keras.optimizers.Optimizer"),
        ({"optimizer": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())}, "scales the loss itself"),
        ({"callbacks": [print]}, "neither a keras.callbacks.Callback"),
        ({"callbacks": keras.callbacks.History()}, "callbacks should be a list"),
        ({"metrics": ["nonsense"]}, "not a Keras metric"),
        ({"metrics": ["mae", "mae"]}, "the name mae is taken"),
        ({"metrics": [keras.metrics.AUC(multi_label=True, num_labels=7)]}, "cannot take targets"),
        ({"metrics": ["mae"], "task": subjects.Tally}, "Tally takes no Keras metrics"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(arguments, words):
    with pytest.raises(UsageError, match=words):
        train_dense(**arguments)
    assert not Path("runs").exists()


def test_an_optimizer_with_an_unnamed_variable_resumes_in_the_same_process():
    for steps in (2, 4):
        train_dense(optimizer=keras.optimizers.Nadam, steps=steps, model_dir="run")
    train_dense(optimizer=keras.optimizers.Nadam, model_dir="unbroken")
    assert distance("run", "unbroken", prefix="") == 0


def test_one_optimizer_and_a_callbacks_rate_serve_every_part():
    data = {"x": np.ones((4, 1), np.float32)}
    halve = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    flags = {"steps": 1, "batch_size": 4, "optimizer": keras.optimizers.SGD(0.5), "callbacks": [halve]}
    result = tf_examples.train(subjects.product_of_two, data=data, eval_data=data, task=subjects.TwoPlayers, **flags)
    assert [weight.item() for weight in result.model.get_weights()] == [1.25, 0.75]


def test_an_overflow_of_the_loss_scale_is_no_nan_to_a_callback():
    flags = {"dtype": "fp16", "set": {"loss_scale.initial": 2**24}}
    result = train_dense(callbacks=[keras.callbacks.TerminateOnNaN()], **flags)
    assert result["step"] == 4 and result["skipped_steps"] > 0


def test_a_callback_cannot_take_back_an_early_stop():
    class NeverGoodEnough(tf_examples.Callback):
        def on_evaluation(self, run, metrics):
            run.stop_training = False

    flags = {"steps": 50, "learning_rate": 0, "set": {"eval_steps": 2, "patience": 2}}
    assert train_dense(callbacks=[NeverGoodEnough()], **flags)["step"] == 6


def test_a_logger_that_fails_does_not_cost_the_training(capsys):
    class Disconnected(tf_examples.Logger):
        def log(self, step, split, values):
            raise ConnectionError("the server is gone")

        def close(self, succeeded):
            raise ConnectionError("it is still gone")

    result = train_dense(callbacks=[Disconnected(None)])
    assert result["step"] == 4 and (result.model_dir / "model.keras").exists()
    assert capsys.readouterr().err.count("Disconnected failed at step 1, and logs no more") == 1


def test_a_callback_that_freezes_a_layer_is_refused():
    class Freeze(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            self.model.layers[1].trainable = False

    with pytest.raises(UsageError, match="a callback changed which layers train"):
        train_dense(callbacks=[Freeze()])
