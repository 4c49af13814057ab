"""What every family promises. A family inherits these tests through its `tiny` recipe and `--dataset=synthetic`.

A family's `contract` recipe, which extends `tiny`, turns off what is drawn or measured per replica.
"""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
from forward import outputs_of
from support import distance, environment, shares_fixtures

import tf_examples
from tf_examples.api import run_export
from tf_examples.engine import runtime
from tf_examples.engine.assembly import Given
from tf_examples.engine.step import Votes
from tf_examples.engine.train import prepare_trainer
from tf_examples.models import create_model, list_models
from tf_examples.options import Options
from tf_examples.recipes.catalog import public_families
from tf_examples.recipes.resolve import resolve

FAMILIES = public_families()
every_task = pytest.mark.parametrize(
    ("family", "task"),
    [
        pytest.param(family, task, id=f"{family.name}-{task}", marks=shares_fixtures(family.name))
        for family in FAMILIES
        for task in family.tasks
    ],
)


def train(family, task, **flags):
    recipe = "contract" if "contract" in family.recipes and flags.get("sync_batch_norm") else "tiny"
    return tf_examples.train(family.name, data="synthetic", task=task, recipe=recipe, **flags)


def test_the_catalog_and_the_registry_name_the_same_models():
    assert {name for family in FAMILIES for name in (family.name, *family.presets)} == set(list_models())
    with pytest.raises(ValueError, match="resnet50"):
        create_model("resnet_50")


@every_task
def test_every_recipe_resolves(family, task):
    assert {"reference", "quick", "tiny"} <= family.recipes.keys()
    for name in family.recipes:
        assert resolve(Options(model=family.name, recipe=name, task=task)).model.name in list_models()


@pytest.mark.slow
@every_task
def test_memorises_one_batch(family, task):
    options = Options(model=family.name, recipe="tiny", task=task, dataset="synthetic", set=["optimizer.name=adam"])
    recipe = resolve(options)
    trainer = prepare_trainer(recipe, Given(), runtime.start(options, recipe))
    with contextlib.closing(trainer):
        trainer.start()
        batches = trainer.next_batches()
        losses = []
        while len(losses) < 300 and (not losses or losses[-1] > losses[0] / 2):
            outcome = trainer.step(batches, trainer.examples, [3e-3] * len(trainer.schedules), Votes())
            losses.append(sum(outcome.losses.values()))
    assert losses[-1] <= losses[0] / 2


@pytest.mark.slow
@every_task
def test_steps_in_bf16(family, task):
    result = train(family, task, dtype="bf16", steps=1)
    assert result["dtype"] == "bf16"
    assert np.isfinite(result["metrics"]["loss"])


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """One step on one replica. SGD, because Adam turns the rounding of a zero gradient into a whole step."""
    runs = {}

    def get(family, task):
        if (family.name, task) not in runs:
            changes = {"optimizer.name": "sgd"}
            changes |= {f"parts.{part}.optimizer.name": "sgd" for part in family.recipe("tiny", task).get("parts", {})}
            flags = {"steps": 1, "sync_batch_norm": True, "learning_rate": 0.01, "set": changes}
            folder = tmp_path_factory.mktemp(family.name)
            runs[family.name, task] = folder, flags, train(family, task, model_dir=folder, **flags)
        return runs[family.name, task]

    return get


@pytest.mark.slow
@every_task
def test_two_replicas_equal_one(family, task, reference_run):
    folder, flags, alone = reference_run(family, task)
    shared = train(family, task, model_dir="two", num_devices=2, **flags)
    assert distance(folder, "two") < 1e-4
    assert shared["examples"] == alone["examples"]


@pytest.mark.slow
@every_task
def test_saves_and_reloads(family, task, reference_run):
    folder, _, trained = reference_run(family, task)
    assert tf_examples.evaluate(model_dir=folder)["metrics"] == pytest.approx(trained["metrics"], abs=1e-5)


@pytest.fixture(scope="module")
def on_jax():
    """One fresh process on Keras's JAX back end, which answers for each folder that it is given."""
    pytest.importorskip("jax")
    command, env = [sys.executable, "-m", "forward"], environment(KERAS_BACKEND="jax")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:

        def ask(folder):
            print(folder, file=process.stdin, flush=True)
            assert process.stdout.readline() == "jax\n"
            return np.load(folder / "outputs.npz").values()

        yield ask


@pytest.mark.slow
@every_task
def test_the_saved_model_gives_the_same_outputs_on_jax(family, task, reference_run, on_jax):
    folder = reference_run(family, task)[0]
    for found, expected in zip(on_jax(folder), outputs_of(folder), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max(initial=1), rtol=1e-3)


@pytest.mark.slow
@every_task
def test_exports_give_the_models_own_outputs(family, task, reference_run):
    """`export` checks what it wrote, and keeps nothing that differs."""
    folder = reference_run(family, task)[0]
    written = run_export(Options(model_dir=folder), ["saved_model", "onnx"])
    assert written["onnx"]["largest_difference"] < 0.05 and (folder / "export/saved_model/saved_model.pb").exists()
