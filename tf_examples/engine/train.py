"""A training run from start to finish."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_examples import __version__
from tf_examples.config.recipe import Recipe
from tf_examples.config.stored import write_recipe_file
from tf_examples.console import say
from tf_examples.engine import resume
from tf_examples.engine.assembly import Given, build_model, evaluation_batch_size, open_task
from tf_examples.engine.evaluation import Evaluator
from tf_examples.engine.loop import Loop
from tf_examples.engine.memory import advice_on_memory, fitting_accumulation
from tf_examples.engine.plan import make_plan, settle_batch_size, show_plan
from tf_examples.engine.result import make_result
from tf_examples.engine.run_folder import RunFolder
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.saver import Saver
from tf_examples.engine.trainer import Trainer
from tf_examples.errors import UsageError
from tf_examples.files import launched_run_path, new_run_path, write_json


def prepare_trainer(recipe: Recipe, given: Given, runtime: Runtime) -> Trainer:
    """Open the data and build the model, and check that all ranks were told and see the same."""
    settings = recipe.model_dump(
        mode="json", exclude={"data": {"dir", "train", "eval", "labels"}, "model": {"weights"}}
    )
    runtime.require_same("flags", {**settings, "jit": runtime.jit, "deterministic": runtime.options.deterministic})
    runtime.watchdog.expect("checking the data")
    opened = runtime.together(lambda: open_task(recipe, given, runtime.cache_dir))
    runtime.require_same("data", {**opened.record["facts"], **opened.record["data"]})
    plan = make_plan(recipe, opened.task.order(opened.splits, recipe.batch_size, recipe.seed))
    runtime.watchdog.expect("building the model")
    model = runtime.together(lambda: build_model(recipe, opened, given, runtime))
    if runtime.options.fits_memory:
        recipe.accumulation_steps = fitting_accumulation(recipe, opened, model, runtime)
    return Trainer(plan, opened, model, runtime)


def train(recipe: Recipe, given: Given, runtime: Runtime) -> dict[str, Any]:
    with runtime.watched(), advice_on_memory(runtime), contextlib.ExitStack() as stack:
        runtime.expect("start-up", slow=True)
        named = runtime.from_chief(lambda: runtime.options.model_dir or str(launched_run_path(recipe.model.name) or ""))
        _check_data_is_left_alone(recipe, runtime, Path(named or "runs").expanduser())
        folder = RunFolder(Path(named).expanduser()) if named else None
        earlier = None
        if folder:
            stack.callback(folder.release)
            earlier = runtime.from_chief(functools.partial(_claim_existing, folder))
        settle_batch_size(recipe, runtime, earlier)
        trainer = prepare_trainer(recipe, given, runtime)
        if folder is None:
            folder = RunFolder(Path(runtime.from_chief(lambda: str(new_run_path(recipe.model.name)))))
            stack.callback(folder.release)
        return _run(trainer, folder, earlier)


def _claim_existing(folder: RunFolder) -> dict[str, Any] | None:
    """A folder that does not exist yet is created later, so that bad input leaves none behind."""
    if not folder.path.exists():
        return None
    folder.claim()
    return resume.read_earlier_run(folder)


def _check_data_is_left_alone(recipe: Recipe, runtime: Runtime, model_dir: Path) -> None:
    for flag, path in (("model_dir", model_dir), ("cache_dir", runtime.cache_dir)):
        if recipe.data.dir and path.resolve().is_relative_to(Path(recipe.data.dir).resolve()):
            raise everywhere(
                UsageError(f"{path} is inside --data_dir, which is never written to; choose another --{flag}")
            )


def _run(trainer: Trainer, folder: RunFolder, earlier: dict[str, Any] | None) -> dict[str, Any]:
    plan, opened, runtime, state = trainer.plan, trainer.opened, trainer.runtime, trainer.state
    recipe = plan.recipe
    changes = resume.check_resumable(earlier, recipe, opened.record, folder.path) if earlier else []
    runtime.expect("restoring the checkpoint", slow=True)
    runtime.from_chief(folder.claim)
    saver = Saver(state, folder.checkpoints, recipe.keep_checkpoints, runtime)
    saver.restore()
    extras = {"fast paths": ", ".join(trainer.fast_paths), "run folder": str(folder.path)}
    show_plan(plan, state.model, opened.splits, runtime, extras)
    if earlier:
        resume.announce(state.progress.step, plan.total_steps, earlier, changes)
    profiled = runtime.options.profile_range()
    if profiled and profiled[0] > plan.total_steps:
        raise everywhere(UsageError(f"--profile_steps starts after the last step, {plan.total_steps}"))

    def begin() -> None:
        with saver.writing(folder.config):
            with tempfile.TemporaryDirectory() as scratch:
                opened.task.save_assets(Path(scratch))
                folder.protect_foreign_files(path.name for path in Path(scratch).iterdir())
            write_json(folder.facts, opened.record)
            write_recipe_file(folder.config, recipe, _run_notes(trainer))
            opened.task.save_assets(folder.path)
            if state.progress.step < plan.total_steps:
                folder.result.unlink(missing_ok=True)
            if not earlier:
                folder.checkpoints.best.unlink(missing_ok=True)

    runtime.from_chief(begin)
    assert opened.splits.eval is not None
    batch_size = evaluation_batch_size(recipe, runtime)
    evaluator = Evaluator(state.model, opened.task, opened.splits.eval, batch_size, runtime, state.averaged_weights())
    loop = Loop(trainer, evaluator, saver, folder)
    evaluation = loop.run()

    runtime.expect("saving the model", slow=True)
    speed = loop.examples_per_second or (earlier or {}).get("examples_per_second")
    result = make_result(runtime, recipe, evaluation.metrics, evaluation.examples, state.progress.step, speed)

    def finish() -> None:
        for weight, average in state.averaged_weights():
            weight.assign(average)
        with saver.writing(f"the model into {folder.path}"):
            folder.save_model(state.model)
            evaluator.report(folder.path)
            write_json(folder.result, result)
        say(f"saved in {folder.path}")

    runtime.from_chief(finish)
    return result


def _run_notes(trainer: Trainer) -> dict[str, Any]:
    plan, runtime = trainer.plan, trainer.runtime
    return {
        "total_steps": plan.total_steps,
        "train_examples": len(trainer.opened.splits.train or ()),
        "steps_per_epoch": plan.order.steps_per_epoch,
        "peak_rate": trainer.schedules[0].peak,
        "device": runtime.device.name,
        "strategy": runtime.strategy.name,
        "replicas": runtime.strategy.replicas,
        "per_device_batch_size": runtime.options.per_device_batch_size,
        "jit": runtime.jit,
        "deterministic": runtime.options.deterministic,
        "versions": {"tf-examples": __version__, "tensorflow": tf.__version__, "keras": keras.__version__},
    }
