"""Extending the suite from one file outside the package."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from pictures import class_folders
from subjects import points
from support import ROOT, cli, distance, logged, run, saved_state

import tf_examples
from tf_examples import UsageError
from tf_examples.cli.main import dispatch
from tf_examples.config.families import families
from tf_examples.registry import LOGGERS, OPTIMIZERS, READERS, SCHEDULES, TASKS

PLUGIN = ROOT / "examples" / "plugin.py"


@pytest.fixture(autouse=True)
def _forget_plugins(monkeypatch):
    """So that other tests see the built-in components alone."""
    from tf_examples.config import user_code

    before = dict(families())
    monkeypatch.setattr(user_code, "_modules_by_file", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    for registry in (LOGGERS, OPTIMIZERS, READERS, SCHEDULES, TASKS):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    yield
    for module in user_code._modules_by_file.values():
        del sys.modules[module.__name__]
    families().clear()
    families().update(before)


@pytest.fixture
def signals():
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (200, 1))
    np.savez("signals.npz", signals=np.sin(np.linspace(0, 4 * np.pi, 32) + phases))
    return "signals.npz"


def train_autoencoder(signals, **flags):
    return tf_examples.train("autoencoder", data=signals, plugin=PLUGIN, **flags)


@pytest.mark.slow
def test_one_file_adds_one_of_everything_and_two_ranks_give_the_one_process_weights():
    shutil.copy(PLUGIN, "mine.py")
    assert run([sys.executable, "mine.py", "signals.npz"]).wait() == 0
    command = ["train", "--plugin=mine.py", "--model=autoencoder", "--data_dir=signals.npz", "--loggers=csv"]
    command += ["--steps=40", "--batch_size=31", "--set=eval_steps=10", "--set=schedule.every=20"]
    command += ["--set=logging.csv.file=mine.csv"]
    alone = cli(*command, "--model_dir=one").result
    ranks = cli("launch", "--np=2", "--", *command, "--model_dir=two").result

    assert ranks["world_size"] == 2 and ranks["examples"] == alone["examples"] == 51
    assert distance("one", "two") < 1e-5
    assert ranks["metrics"] == pytest.approx(alone["metrics"], rel=1e-4)
    curve = logged("two")
    assert curve[-1]["loss"] < curve[0]["loss"] / 4
    assert [line["learning_rate"] for line in curve] == [0.005] * 10 + [0.0025] * 10
    with Path("two/mine.csv").open() as file:
        scores = [float(row[3]) for row in csv.reader(file) if row[2] == "residual_noise"]
    assert scores == [line["residual_noise"] for line in logged("two", "eval")]
    best = cli("evaluate", "--plugin=mine.py", "--model_dir=two", "--checkpoint=best").result
    assert best["metrics"]["residual_noise"] == pytest.approx(min(scores)) and min(scores) < scores[0]


@pytest.mark.slow
@pytest.mark.parametrize("decay_vectors", [False, True])
def test_a_plugins_optimizer_gets_the_recipes_weight_decay(signals, decay_vectors):
    """Lion moves each weight by exactly the rate, so what remains is the decay."""
    settings = {"optimizer.weight_decay": 0.5, "optimizer.decay_vectors": decay_vectors, "schedule.every": 1}
    flags = {"learning_rate": 0.1, "model_dir": "run", "set": settings}
    train_autoencoder(signals, steps=1, **flags)
    before = saved_state("run")
    train_autoencoder(signals, steps=2, **flags)
    after = saved_state("run")
    for name, decay in (("model/0", 0.5), ("model/1", 0.5 * decay_vectors)):
        np.testing.assert_allclose(np.abs(after[name] - before[name] * (1 - 0.05 * decay)), 0.05, atol=1e-6)


def test_a_plugins_run_loads_and_predicts_and_is_listed(signals, capsys):
    result = train_autoencoder(signals, steps=3, model_dir="run")
    rows = np.load(signals)["signals"][:3]
    items = tf_examples.load("run", plugin=PLUGIN).predict(list(rows))
    np.testing.assert_allclose([item["prediction"] for item in items], result.model(rows), atol=1e-6)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["run"]["plugins"] == [str(PLUGIN)]
    capsys.readouterr()
    assert dispatch(["list", "--json", f"--plugin={PLUGIN}"]) == 0
    assert json.loads(capsys.readouterr().out)["models"][-1]["tasks"] == ["denoising"]


@pytest.mark.slow
def test_a_stored_recipe_never_imports_its_plugin(signals):
    train_autoencoder(signals, steps=1, model_dir="run")
    job = cli("train", "--model_dir=run", "--steps=2")
    assert job.wait() == 2 and "no family is called autoencoder" in job.stderr and "--plugin" in job.stderr


@pytest.mark.slow
def test_a_built_in_model_is_scored_without_the_plugin_of_its_optimizer_and_logger():
    flags = {"recipe": "tiny", "steps": 2, "loggers": "csv", "set": {"optimizer.name": "lion"}}
    result = tf_examples.train("cifar_cnn", data="digits", plugin=PLUGIN, model_dir="run", **flags)
    assert cli("evaluate", "--model_dir=run").result["metrics"] == pytest.approx(result["metrics"], abs=1e-5)


HINGE = """
import tensorflow as tf
import tf_examples

class Hinge(tf_examples.Task):
    def __init__(self, metadata):
        self.classes = len(metadata.class_names)

    def losses(self, model, batch, training):
        signs = 2 * tf.one_hot(batch["label"], self.classes) - 1
        margins = tf.nn.relu(1 - signs * model(batch["x"], training=training))
        return {"hinge": tf_examples.weighted_sum(tf.reduce_sum(margins, 1), batch), "nothing": tf.constant(0.0)}
"""


def test_a_task_from_a_file_gets_the_batches_and_the_predictor_of_the_familys_task():
    Path("hinge.py").write_text(HINGE)
    photos = class_folders("photos")
    result = tf_examples.train(
        "cifar_cnn", data=photos, recipe="tiny", task="hinge.py:Hinge", model_dir="run", steps=1, learning_rate=1e-6
    )
    assert result["metrics"]["loss/hinge"] == result["metrics"]["loss"] > 0
    with pytest.raises(UsageError, match=r"a task of its own, hinge\.py:Hinge; if you trust that code"):
        tf_examples.evaluate(model_dir="run")
    assert tf_examples.evaluate(model_dir="run", task="hinge.py:Hinge")["metrics"] == pytest.approx(result["metrics"])
    (item,) = tf_examples.load("run").predict([next(photos.glob("red/*"))])
    assert item["label"] in {folder.name for folder in photos.iterdir()}


def test_a_registered_model_classifies_rows_with_the_default_recipes():
    import subjects

    tf_examples.register_model("two_layers")(subjects.dense)
    result = tf_examples.train("two_layers", data=points(200), learning_rate=0.1, batch_size=16)
    assert result["metrics"]["accuracy"] > 0.8


def test_a_reader_may_return_both_splits():
    import subjects

    Path("both.points").touch()
    read = lambda path: tf_examples.Splits(points(48), points(7, 1))  # noqa: E731
    tf_examples.register_reader("points", recognizes=lambda path: path.suffix == ".points")(read)
    assert tf_examples.train(subjects.dense, data="both.points", steps=1)["examples"] == 7


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: tf_examples.register_model("resnet50")(print), "a built-in model is already called resnet50"),
        (lambda: tf_examples.register_optimizer("adam")(print), "a built-in optimizer is already called adam"),
        (lambda: tf_examples.register_schedule("mine")(dict), "should be a subclass of .*Schedule"),
        (lambda: tf_examples.register_task("mine")(dict), "not a subclass of tf_examples.Task"),
        (lambda: tf_examples.register_reader("mine", recognizes=bool, kind="sounds"), "no readers are of the kind"),
        (lambda: tf_examples.train("resnet", data="digits", plugin="gone.py"), r"--plugin=gone\.py: .* does not exist"),
        (lambda: tf_examples.train("resnet", data="digits", plugin="not_a_module"), "No module named 'not_a_module'"),
        (lambda: tf_examples.train("resnet", data="digits", loggers="wanb"), "did you mean wandb"),
        (lambda: tf_examples.train("resnet", data="digits", set={"optimizer.name": "lion"}), "needs its --plugin"),
    ],
)
def test_mistakes_are_named(attempt, words):
    with pytest.raises(UsageError, match=words):
        attempt()
