"""What every family promises. A family inherits these tests through its `tiny` recipe and `--dataset=synthetic`."""

import itertools
import subprocess
import sys

import keras
import numpy as np
import pytest
from forward import outputs_of
from support import environment, shares_fixtures

import tf_examples
from tf_examples.config.families import public_families
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.jobs import create_trainer, run_export
from tf_examples.models import create_model, list_models

FAMILIES = public_families()


def cases(every_family, only=None):
    """The first use of each task's code, and optionally each family's first task. The rest are `exhaustive`.

    So are the tasks that `only` leaves out.
    """
    seen, found = set(), []
    for family in FAMILIES:
        for place, (task, module) in enumerate(family.tasks.items()):
            if task == "features":
                continue  # it trains nothing
            usual = module not in seen or (every_family and not place)
            usual = usual and (only is None or task in only)
            marks = [shares_fixtures(family.name), pytest.mark.slow, *[pytest.mark.exhaustive] * (not usual)]
            found.append(pytest.param(family, task, id=f"{family.name}-{task}", marks=marks))
            seen.add(module)
    return pytest.mark.parametrize(("family", "task"), found)


each_family, each_task = cases(every_family=True), cases(every_family=False)


def started(family, task, **flags):
    return create_trainer(Options(model=family.name, task=task, dataset="synthetic", **{"recipe": "tiny", **flags}))


def test_the_catalog_and_the_registry_name_the_same_models():
    assert {name for family in FAMILIES for name in (family.name, *family.presets)} == set(list_models())
    with pytest.raises(ValueError, match="resnet50"):
        create_model("resnet_50")


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_recipe_resolves(family):
    assert {"reference", "quick", "tiny"} <= family.recipes.keys()
    for name, task in itertools.product(family.recipes, family.tasks):
        assert resolve(Options(model=family.name, recipe=name, task=task, weights="mine")).model.name in list_models()


@each_task
def test_memorises_one_batch_in_bf16(family, task):
    with started(family, task, dtype="bf16", set=["optimizer.name=adam"]) as trainer:
        trainer._rates = lambda step: [3e-3] * len(trainer.state.parts)
        batches, losses = trainer.next_batches(), []
        while len(losses) < 300 and (not losses or losses[-1] > losses[0] / 2):
            trainer.send(batches, trainer.examples_in(0))
            losses.append(trainer.results.count_next().loss)
        assert losses[-1] <= losses[0] / 2
        assert "bfloat16" in {layer.compute_dtype for layer in trainer.model.layers}


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """One step on one replica. SGD, because Adam turns the rounding of a zero gradient into a whole step."""
    runs = {}

    def get(family, task):
        if (family.name, task) not in runs:
            changes = {"optimizer.name": "sgd"}
            changes |= {f"parts.{part}.optimizer.name": "sgd" for part in family.recipe("tiny", task).get("parts", {})}
            flags = {"recipe": "tiny", "steps": 1, "sync_batch_norm": True, "learning_rate": 0.01, "set": changes}
            folder = tmp_path_factory.mktemp(family.name)
            runs[family.name, task] = (
                folder,
                flags,
                tf_examples.train(family.name, data="synthetic", task=task, model_dir=folder, **flags),
            )
        return runs[family.name, task]

    return get


@each_task
def test_two_replicas_equal_one(family, task, reference_run):
    folder, flags, _ = reference_run(family, task)
    with started(family, task, num_devices=2, **flags) as trainer:
        trainer.train_step()
    alone = keras.saving.load_model(folder / "model.keras")
    for first, second in zip(alone.weights, trainer.model.weights, strict=True):
        np.testing.assert_allclose(first.numpy(), second.numpy(), atol=1e-4, rtol=1e-6, err_msg=first.path)


@each_task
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


@cases(every_family=False, only=("classification", "detection", "particle_flow"))
def test_the_saved_model_gives_the_same_outputs_on_jax(family, task, reference_run, on_jax):
    folder = reference_run(family, task)[0]
    # Stacked instance norms amplify rounding: to 2e-4 of the largest value in CycleGAN.
    share = 1e-3 if family.name in ("cyclegan", "unet3d") else 1e-4
    for found, expected in zip(on_jax(folder), outputs_of(folder), strict=True):
        np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max(initial=1), rtol=1e-3)


@cases(every_family=False, only=("classification", "segmentation"))
def test_exports_give_the_models_own_outputs(family, task, reference_run):
    """`export` checks what it wrote, and keeps nothing that differs."""
    folder = reference_run(family, task)[0]
    written = run_export(Options(model_dir=folder), ["saved_model", "onnx"])
    assert written["onnx"]["largest_difference"] < 0.05 and (folder / "export/saved_model/saved_model.pb").exists()


@pytest.mark.exhaustive
@each_family
def test_evaluates_in_bf16(family, task, reference_run):
    folder, _, trained = reference_run(family, task)
    found = tf_examples.evaluate(model_dir=folder, dtype="bf16")
    assert found["metrics"]["loss"] == pytest.approx(trained["metrics"]["loss"], rel=0.1)
