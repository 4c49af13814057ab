"""Trains one trial in this process, on every rank of the worker."""

from __future__ import annotations

import gc
import math
import traceback
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_examples.callbacks.base import Callback, Logs, Run
from tf_examples.config.directions import is_minimized
from tf_examples.config.options import Options
from tf_examples.console import say, warn
from tf_examples.engine.evaluation.best import BestTracker
from tf_examples.engine.evaluation.keras_metrics import metrics_of
from tf_examples.engine.evaluation.splits import create_evaluators
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.setup.job import create_trainer
from tf_examples.engine.setup.memory import advice_on_memory
from tf_examples.engine.train import train
from tf_examples.errors import Diverged, Failure, UsageError
from tf_examples.jobs import Job, start_job
from tf_examples.runs import read_curves
from tf_examples.tuning.folder import SearchFolder
from tf_examples.tuning.trial_options import Objective


def rehearse(job: Job, objective: Objective | None) -> tuple[Objective, dict[str, str | None]]:
    """Read the data and build the model as a trial would, so that bad input is refused before any trial.

    Args:
        job: The job at the first point of the space.
        objective: That of the stored search. Without one, the untrained model is scored to see which metrics exist.

    Returns:
        The objective, and the sizes and fingerprints of the splits.
    """
    with job.runtime.watched(), advice_on_memory(job.runtime):
        trainer = create_trainer(job.recipe, job.user, job.settings, job.runtime)
        recipe = trainer.recipe
        data = {"the training data": trainer.data.record.train, "the evaluation data": trainer.data.record.eval}
        if objective:
            return objective, data
        if trainer.data.data.eval_is_test and not recipe.data.selection_holdout:
            warn("data.selection_holdout=0, so trials are compared on the test split, which flatters the best score")
        keras_metrics = metrics_of(trainer.data.program, trainer.task)
        evaluation = create_evaluators(trainer, keras_metrics).during_training.run("before training")
        directions = {**trainer.task.lower_is_better, **keras_metrics.lower_is_better()}
        metric = BestTracker(recipe, directions).choose_metric(evaluation.metrics)
    length = {"epochs": recipe.epochs, "steps": recipe.steps}
    return Objective(metric, recipe.best_mode or ("min" if is_minimized(metric, directions) else "max"), length), data


class Pruning(Callback):
    """Asks Optuna at each stage of a trial whether it should go on. Rank 0 asks, and all ranks follow."""

    def __init__(self, folder: SearchFolder, metric: str, stages: int, runtime: Runtime) -> None:
        self._folder = folder
        self._metric = metric
        self._stages = stages
        self._runtime = runtime
        self._stage = 0

    def on_evaluation(self, run: Run, metrics: Logs) -> None:
        stage = self._stages * run.step // run.total_steps
        score = float(metrics[self._metric])
        has_ended = run.stop_training or run.step == run.total_steps
        if has_ended or stage == self._stage or not math.isfinite(score):
            return
        self._stage = stage
        if self._runtime.from_chief(lambda: self._folder.should_prune(stage, score, run.step)):
            say(f"pruned at step {run.step} of {run.total_steps}")
            run.stop_training = True


def run_trial(options: Options, folder: SearchFolder, metric: str, stages: int) -> dict[str, Any]:
    """Train to the end, or until the trial is pruned, and return the arguments for `SearchFolder.finish`."""
    job = start_job(options)
    pruning = Pruning(folder, metric, stages, job.runtime)
    result = train(job.recipe, job.user, job.settings, job.runtime, [pruning])
    # The step whose weights were saved. The result's own metrics may be those of a test split, and are not used.
    step = result.get("best_step", result["step"])
    score = job.runtime.from_chief(lambda: _logged_score(Path(str(result.model_dir)), metric, step))
    if score is None:
        return {"state": "failed", "step": step, "reason": f"its {metric} is not a number at step {step}"}
    return {"state": "complete", "score": score, "step": step}


def outcome_of_error(error: Exception, has_checkpoint: bool, ranks: int) -> dict[str, Any] | None:
    """Return how a trial ended, if its settings may be the cause. Otherwise, as for a full disk, return None."""
    if ranks > 1 and not (isinstance(error, Failure) and error.on_every_rank):
        return None  # the other ranks know nothing of it, and cannot go on
    if isinstance(error, Diverged):
        return {"state": "diverged", "reason": str(error).partition(";")[0].partition(". ")[0]}
    if isinstance(error, OSError) or isinstance(error.__cause__, OSError):
        return None
    is_out_of_memory = isinstance(error.__cause__, MemoryError | tf.errors.ResourceExhaustedError)
    # Settings that a trial has already trained with cannot be what is refused now.
    if is_out_of_memory or (isinstance(error, UsageError) and not has_checkpoint):
        return {"state": "failed", "reason": str(error)}
    if isinstance(error, Failure):
        return None
    traceback.print_exception(error)
    return {"state": "failed", "reason": repr(error)}


def free_memory() -> None:
    """Drop the graphs and weights of the last trial."""
    keras.backend.clear_session(free_memory=False)
    gc.collect()


def _logged_score(folder: Path, metric: str, step: int) -> float | None:
    scores = {record["step"]: record.get(metric) for record in read_curves(folder, "eval")}
    return scores.get(step)
