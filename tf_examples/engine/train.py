"""A training run from start to finish: set up, resume, run the loop, and save."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_examples import __version__
from tf_examples.callbacks.base import Callback, Run
from tf_examples.callbacks.early_stopping import EarlyStopping
from tf_examples.callbacks.history import History
from tf_examples.callbacks.keras_callbacks import as_callbacks
from tf_examples.callbacks.profiler import Profiler
from tf_examples.callbacks.progress import ProgressBar
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import RunSettings, UserObjects
from tf_examples.config.stored import recipe_as_tree, write_recipe_file
from tf_examples.console import say
from tf_examples.engine.checkpoint import resume
from tf_examples.engine.checkpoint.resume import EarlierRun
from tf_examples.engine.checkpoint.run_folder import RunFolder
from tf_examples.engine.checkpoint.saver import Saver
from tf_examples.engine.evaluation.best import BestTracker
from tf_examples.engine.evaluation.evaluator import Evaluation, Evaluator
from tf_examples.engine.evaluation.keras_metrics import KerasMetrics
from tf_examples.engine.loop import Loop
from tf_examples.engine.result import make_result
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.setup.job import create_trainer, show_plan
from tf_examples.engine.setup.memory import advice_on_memory
from tf_examples.engine.setup.model import BuiltModel, with_checkpoints_arguments
from tf_examples.engine.setup.plan import evaluation_batch_size
from tf_examples.engine.step.trainer import Trainer
from tf_examples.errors import UsageError
from tf_examples.files import launched_run_path, new_run_path, write_json
from tf_examples.loggers.jsonl import JsonLinesLogger
from tf_examples.loggers.settings import LoggerSettings
from tf_examples.registry import LOGGERS
from tf_examples.train_result import TrainResult


def train(recipe: Recipe, user: UserObjects, settings: RunSettings, runtime: Runtime) -> TrainResult:
    """Train, evaluate and save. If the run folder has a checkpoint, the run goes on from it."""
    with runtime.watched(), advice_on_memory(runtime), contextlib.ExitStack() as cleanup:
        runtime.expect("start-up", slow=True)
        named_folder = _named_folder(recipe, settings, runtime)
        # A new folder is created only once all is checked, so that bad input leaves none behind.
        earlier = None
        if named_folder:
            cleanup.callback(named_folder.release)
            if runtime.from_chief(named_folder.path.exists):
                earlier = resume.claim_and_read(named_folder, runtime)

        trainer = create_trainer(recipe, user, settings, runtime, earlier)
        keras_metrics = KerasMetrics(user.metrics)
        evaluator = _create_evaluator(trainer, keras_metrics)
        history = History()
        callbacks = runtime.together(lambda: [history, *_create_callbacks(trainer, user, settings)])
        has_users_callbacks = runtime.strategy.any(bool(user.callbacks))

        folder = named_folder or RunFolder(Path(runtime.from_chief(lambda: str(new_run_path(recipe.model.name)))))
        cleanup.callback(folder.release)
        # Read under the lock, since another run may have filled the folder while this one loaded its data.
        earlier = earlier or resume.claim_and_read(folder, runtime)
        saver = _restore(trainer, folder, earlier, settings)
        if not has_users_callbacks:
            trainer.state.progress.learning_rate = None  # the callback that set it is gone

        directions = {**trainer.task.lower_is_better, **keras_metrics.lower_is_better()}
        best = BestTracker(trainer.recipe, directions, saver.stored_best())
        run = _describe_run(trainer, folder, best)
        loop = Loop(trainer, evaluator, saver, best, run, callbacks, has_users_callbacks)
        with _closing(callbacks):
            evaluation = loop.run()

        speed = loop.throughput.overall() or (earlier.examples_per_second if earlier else None)
        result = _save_model(trainer, folder, saver, evaluation, speed)
        return TrainResult(result, trainer.model, history.history, folder.path)


def dry_run(recipe: Recipe, user: UserObjects, settings: RunSettings, runtime: Runtime) -> TrainResult:
    """Check the data and build the model, and describe the run. Nothing is trained, and no run folder is made."""
    with runtime.watched():
        trainer = create_trainer(recipe, user, settings, runtime)
        show_plan(trainer, {})
        description = {
            "recipe": recipe_as_tree(_recipe_as_run(trainer)),
            "parameters": trainer.model.count_params(),
            "steps": trainer.plan.total_steps,
            "warmup_steps": trainer.recipe.schedule.warmup_length(trainer.plan.length),
        }
        return TrainResult(description, trainer.model, history={}, model_dir=None)


def _named_folder(recipe: Recipe, settings: RunSettings, runtime: Runtime) -> RunFolder | None:
    """The folder that the user or `launch` has chosen, as rank 0 has it."""
    chosen = runtime.from_chief(lambda: str(settings.model_dir or launched_run_path(recipe.model.name) or ""))
    for flag, path in (("model_dir", Path(chosen or "runs")), ("cache_dir", runtime.cache_dir)):
        if recipe.data.dir and path.resolve().is_relative_to(Path(recipe.data.dir).resolve()):
            message = f"{path} is inside --data_dir, which is never written to; choose another --{flag}"
            raise everywhere(UsageError(message))
    return RunFolder(Path(chosen)) if chosen else None


def _create_evaluator(trainer: Trainer, keras_metrics: KerasMetrics) -> Evaluator:
    runtime = trainer.runtime
    evaluator = Evaluator(
        BuiltModel(trainer.model, trainer.pipeline, trainer.task),
        trainer.data.eval_split,
        evaluation_batch_size(trainer.recipe, runtime.strategy.replicas, trainer.plan.accumulation_steps),
        runtime,
        keras_metrics,
        substitutes=trainer.state.averaged_weights(),
    )
    evaluator.check_keras_metrics()
    return evaluator


def _create_callbacks(trainer: Trainer, user: UserObjects, settings: RunSettings) -> list[Callback]:
    """The callbacks of this rank, in the order in which they are called."""
    recipe = trainer.recipe
    plan = trainer.plan
    is_chief = trainer.runtime.strategy.is_chief
    callbacks: list[Callback] = []
    if settings.profile_steps:
        if settings.profile_steps[0] > plan.total_steps:
            raise UsageError(f"--profile_steps starts after the last step, {plan.total_steps}")
        callbacks.append(Profiler(settings.profile_steps))
    if is_chief:
        callbacks.append(JsonLinesLogger(LoggerSettings()))
        for name in dict.fromkeys(recipe.loggers):
            entry = LOGGERS[name]
            callbacks.append(entry.implementation(recipe.logging.get(name) or entry.settings()))
    callbacks.append(ProgressBar())
    if recipe.patience and plan.eval_steps:
        callbacks.append(EarlyStopping(recipe.patience, plan.eval_steps))
    callbacks += as_callbacks(user.callbacks)
    return [callback for callback in callbacks if is_chief or not callback.chief_only]


@contextlib.contextmanager
def _closing(callbacks: Sequence[Callback]) -> Iterator[None]:
    succeeded = False
    try:
        yield
        succeeded = True
    finally:
        with contextlib.ExitStack() as closing:  # one that fails does not keep the others open
            for callback in callbacks:
                closing.callback(callback.close, succeeded)


def _restore(trainer: Trainer, folder: RunFolder, earlier: EarlierRun | None, settings: RunSettings) -> Saver:
    """Load the newest checkpoint, if there is one, and write the run's records."""
    runtime = trainer.runtime
    recipe = _recipe_as_run(trainer)
    changes = resume.check_resumable(earlier, recipe, trainer.data.record, folder.path) if earlier else []
    runtime.expect("restoring the checkpoint", slow=True)
    saver = Saver(trainer.state, folder.checkpoints, recipe.keep_checkpoints, runtime)
    saver.restore()
    show_plan(trainer, {"run folder": str(folder.path)})
    if earlier:
        resume.announce(trainer.state.progress.step, trainer.plan.total_steps, earlier, changes)

    def write_records() -> None:
        with saver.writing(folder.config):
            folder.write_data_record(trainer.data.record, trainer.data.data.metadata.save_assets)
            write_recipe_file(folder.config, recipe, _run_notes(trainer, settings))
            if trainer.state.progress.step < trainer.plan.total_steps:
                folder.result.unlink(missing_ok=True)
            if not earlier:
                folder.checkpoints.best.unlink(missing_ok=True)

    runtime.from_chief(write_records)
    return saver


def _recipe_as_run(trainer: Trainer) -> Recipe:
    """The recipe with what was decided from the checkpoint and the free memory, so that it repeats this run."""
    recipe = with_checkpoints_arguments(trainer.recipe, trainer.model)
    return recipe.with_changes({"accumulation_steps": trainer.plan.accumulation_steps})


def _run_notes(trainer: Trainer, settings: RunSettings) -> dict[str, Any]:
    plan = trainer.plan
    runtime = trainer.runtime
    return {
        "total_steps": plan.total_steps,
        "train_examples": len(trainer.data.train_split),
        "steps_per_epoch": plan.order.steps_per_epoch,
        "peak_rate": plan.peak_rate(trainer.state.parts[0].settings),
        "device": runtime.device.name,
        "strategy": runtime.strategy.name,
        "replicas": runtime.strategy.replicas,
        "per_device_batch_size": settings.per_device_batch_size,
        "jit": runtime.jit,
        "deterministic": runtime.deterministic,
        "plugins": list(settings.plugins),
        "versions": {"tf-examples": __version__, "tensorflow": tf.__version__, "keras": keras.__version__},
    }


def _describe_run(trainer: Trainer, folder: RunFolder, best: BestTracker) -> Run:
    return Run(
        model=trainer.model,
        optimizer=trainer.state.parts[0].optimizer.keras_optimizer,
        recipe=_recipe_as_run(trainer),
        folder=folder.path,
        is_chief=trainer.runtime.strategy.is_chief,
        first_step=trainer.state.progress.step,
        total_steps=trainer.plan.total_steps,
        epochs=trainer.plan.epochs,
        steps_per_epoch=trainer.plan.epoch_steps,
        step=trainer.state.progress.step,
        best=best.best,
        learning_rate=trainer.learning_rates()[0],
    )


def _save_model(
    trainer: Trainer, folder: RunFolder, saver: Saver, evaluation: Evaluation, speed: float | None
) -> dict[str, Any]:
    """Write the final model, the task's pictures and the result, and return the result."""
    runtime = trainer.runtime
    runtime.expect("saving the model", slow=True)
    step = trainer.state.progress.step
    result = make_result(runtime, trainer.recipe.dtype, evaluation.metrics, evaluation.examples, step, speed)
    for weight, average in trainer.state.averaged_weights():
        weight.assign(average)

    def write_files() -> None:
        assert evaluation.totals is not None
        with saver.writing(f"the model into {folder.path}"):
            folder.save_model(trainer.model)
            trainer.task.report(evaluation.totals, folder.path)
            write_json(folder.result, result)
        say(f"saved in {folder.path}")

    runtime.from_chief(write_files)
    return result
