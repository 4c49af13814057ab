"""A training run from start to finish: set up, resume, run the loop, and save."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tf_examples.callbacks.base import Callback, Run
from tf_examples.callbacks.early_stopping import EarlyStopping
from tf_examples.callbacks.history import History
from tf_examples.callbacks.keras_callbacks import as_callbacks, settle_automatic_modes
from tf_examples.callbacks.profiler import Profiler
from tf_examples.callbacks.progress import ProgressBar
from tf_examples.config.directions import is_minimized
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import RunSettings, UserObjects
from tf_examples.config.stored import recipe_as_tree
from tf_examples.console import warn
from tf_examples.engine.checkpoint import resume
from tf_examples.engine.checkpoint.record import RunRecord, recipe_as_run
from tf_examples.engine.checkpoint.resume import EarlierRun
from tf_examples.engine.checkpoint.run_folder import RunFolder
from tf_examples.engine.checkpoint.saver import Saver
from tf_examples.engine.evaluation.best import BestTracker
from tf_examples.engine.evaluation.evaluator import Evaluation
from tf_examples.engine.evaluation.keras_metrics import metrics_of
from tf_examples.engine.evaluation.splits import create_evaluators
from tf_examples.engine.loop import Loop
from tf_examples.engine.pacing import check_steps_per_execution
from tf_examples.engine.result import counts_for_result, make_result
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.setup.job import create_trainer, show_plan
from tf_examples.engine.setup.memory import advice_on_memory
from tf_examples.engine.step.trainer import Trainer
from tf_examples.errors import UsageError
from tf_examples.files import launched_run_path, new_run_path
from tf_examples.loggers.jsonl import JsonLinesLogger
from tf_examples.loggers.settings import LoggerSettings
from tf_examples.models.lora import merge_lora
from tf_examples.registry import LOGGERS
from tf_examples.train_result import TrainResult


def train(
    recipe: Recipe, user: UserObjects, settings: RunSettings, runtime: Runtime, recorders: Sequence[Callback] = ()
) -> TrainResult:
    """Train, evaluate and save. If the run folder has a checkpoint, the run goes on from it.

    `recorders` are callbacks of every rank that change the run on all ranks alike or not at all, so the ranks need
    not confer after each call.
    """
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
        keras_metrics = metrics_of(trainer.data.program, trainer.task)
        evaluators = create_evaluators(trainer, keras_metrics)
        directions = {**trainer.task.lower_is_better, **keras_metrics.lower_is_better()}
        settle_automatic_modes(user.callbacks, lambda metric: is_minimized(metric, directions))
        best = BestTracker(trainer.recipe, directions)
        if best.needs_trial_evaluation():
            best.choose_metric(evaluators.during_training.run("before training").metrics)
        history = History()
        callbacks = runtime.together(lambda: [history, *_create_callbacks(trainer, user, settings), *recorders])
        runtime.together(lambda: check_steps_per_execution(trainer, callbacks))
        has_users_callbacks = runtime.strategy.any(bool(user.callbacks))

        folder = named_folder or RunFolder(Path(runtime.from_chief(lambda: str(new_run_path(recipe.model.name)))))
        cleanup.callback(folder.release)
        # Read under the lock, since another run may have filled the folder while this one loaded its data.
        earlier = earlier or resume.claim_and_read(folder, runtime)
        record = RunRecord(trainer, user, settings, folder, earlier)
        saver = _restore(trainer, record)
        best.best = saver.stored_best()
        if not has_users_callbacks:
            trainer.state.progress.learning_rate = None  # the callback that set it is gone

        run = _describe_run(trainer, record, best)
        cleanup.enter_context(_closing(callbacks))
        loop = Loop(trainer, evaluators, saver, best, run, callbacks, has_users_callbacks)
        is_finished = record.is_finished() and runtime.from_chief(folder.weights.exists)
        if is_finished:
            saver.load_final_weights(folder.weights)
        evaluation = loop.score_again() if is_finished and not record.has_new_eval_data else loop.run()

        result = _make_result(trainer, run, evaluation, loop.throughput.overall(), earlier if is_finished else None)
        for weight, average in trainer.state.averaged_weights():
            weight.assign(average)
        if trainer.recipe.lora:
            merge_lora(trainer.model)
        runtime.expect("saving the model", slow=True)
        runtime.from_chief(lambda: record.finish(saver, evaluation, result))
        return TrainResult(result, trainer.model, history.history, folder.path)


def dry_run(recipe: Recipe, user: UserObjects, settings: RunSettings, runtime: Runtime) -> TrainResult:
    """Check the data and build the model, and describe the run. Nothing is trained, and no run folder is made."""
    with runtime.watched():
        folder = RunFolder(settings.model_dir) if settings.model_dir else None
        earlier = resume.read(folder, runtime) if folder else None
        trainer = create_trainer(recipe, user, settings, runtime, earlier)
        if folder and earlier:
            resume.check_resumable(earlier, recipe_as_run(trainer), trainer.data.record, folder.path)
        profilers = [Profiler(settings.profile_steps)] if settings.profile_steps else []
        check_steps_per_execution(trainer, [*profilers, *as_callbacks(user.callbacks)])
        create_evaluators(trainer, metrics_of(trainer.data.program, trainer.task))
        show_plan(trainer, {})
        description = {
            "recipe": recipe_as_tree(recipe_as_run(trainer)),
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
        for callback in callbacks:
            try:
                callback.close(succeeded)
            except Exception as error:  # it must hide neither the result nor the error that ended the run
                warn(f"{type(callback).__name__} could not be closed: {error!r}")


def _restore(trainer: Trainer, record: RunRecord) -> Saver:
    """Load the newest checkpoint, if there is one, and write the run's records."""
    runtime = trainer.runtime
    folder = record.folder
    earlier = record.earlier
    changes = resume.check_resumable(earlier, record.recipe, trainer.data.record, folder.path) if earlier else []
    runtime.expect("restoring the checkpoint", slow=True)
    saver = Saver(trainer.state, folder.checkpoints, record.recipe.keep_checkpoints, runtime)
    saver.restore()
    if earlier:
        resume.check_same_code(earlier, record.user_code, folder.path)
    show_plan(trainer, {"run folder": str(folder.path)})
    if earlier:
        resume.announce(trainer.state.progress.step, trainer.plan.total_steps, record.is_finished(), earlier, changes)
    runtime.from_chief(lambda: record.begin(saver, changes))
    return saver


def _describe_run(trainer: Trainer, record: RunRecord, best: BestTracker) -> Run:
    return Run(
        model=trainer.model,
        optimizer=trainer.state.parts[0].optimizer.keras_optimizer,
        recipe=record.recipe,
        folder=record.folder.path,
        is_chief=trainer.runtime.strategy.is_chief,
        first_step=trainer.state.progress.step,
        total_steps=trainer.plan.total_steps,
        epochs=trainer.plan.epochs,
        steps_per_epoch=trainer.plan.epoch_steps,
        step=trainer.state.progress.step,
        best=best.best,
        learning_rate=trainer.learning_rate(),
    )


def _make_result(
    trainer: Trainer, run: Run, evaluation: Evaluation, speed: float | None, finished: EarlierRun | None
) -> dict[str, Any]:
    progress = trainer.state.progress
    stored = (finished.result if finished else None) or {}
    speed = speed or stored.get("examples_per_second")
    dtype = trainer.recipe.dtype
    result = make_result(trainer.runtime, dtype, evaluation.metrics, evaluation.examples, progress.step, speed)
    if run.end_on_best and run.best:
        result["best_step"] = run.best.step
    elif "best_step" in stored:
        result["best_step"] = stored["best_step"]
    return result | counts_for_result(trainer.data.data.skipped, progress.skipped_steps)
