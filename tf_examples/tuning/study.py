"""The calls into Optuna that open a study, draw a trial's settings and choose its pruner."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from tf_examples.tuning.settings import Method
from tf_examples.tuning.space import Choices, Space

STUDY_NAME = "search"

# The median of fewer finished trials than this is too much a matter of chance to prune by.
_TRIALS_BEFORE_MEDIAN = 3
# Optuna's steps of 0.1 give 0.30000000000000004.
_SIGNIFICANT_DIGITS = 12


def open_storage(journal: Path, lock: filelock.BaseFileLock) -> JournalStorage:
    """Open Optuna's journal. Unlike Optuna's own lock, this one is freed as soon as its holder is killed."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return JournalStorage(JournalFileBackend(str(journal), lock))  # type: ignore[arg-type]


def open_study(storage: JournalStorage, method: Method, direction: str) -> optuna.Study:
    """Return the study in `storage`, which is created if it is not there."""
    return optuna.create_study(
        storage=storage,
        study_name=STUDY_NAME,
        direction="minimize" if direction == "min" else "maximize",
        pruner=_pruner(method),
        load_if_exists=True,
    )


def sampler_for(method: Method, seed: int, number: int) -> optuna.samplers.BaseSampler:
    """Return the sampler of one trial.

    Each trial has a seed of its own. With one seed for all, a resumed search or a second worker would draw the first
    points again.
    """
    trial_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
    if method.sampler != "tpe":
        return optuna.samplers.RandomSampler(trial_seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        # The constant liar keeps workers away from the points that others are still training.
        return optuna.samplers.TPESampler(seed=trial_seed, n_startup_trials=method.random_trials, constant_liar=True)


def draw(trial: optuna.Trial, space: Space) -> dict[str, Any]:
    """Return a trial's value for each swept key. What it has drawn before stays as it is."""
    params: dict[str, Any] = {}
    for key, values in space.items():
        if isinstance(values, Choices):
            params[key] = trial.suggest_categorical(key, [json.dumps(value) for value in values.values])
        elif values.is_whole:
            step = int(values.step or 1)
            params[key] = trial.suggest_int(key, int(values.low), int(values.high), step=step, log=values.log)
        else:
            params[key] = trial.suggest_float(key, values.low, values.high, step=values.step, log=values.log)
    return point_of(params)


def params_of(point: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """Return a point as Optuna stores it. A choice is JSON text, since it may be a list or a section."""
    return {key: json.dumps(value) if isinstance(space[key], Choices) else value for key, value in point.items()}


def point_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `params_of`."""
    point = {}
    for key, value in sorted(params.items()):
        if isinstance(value, str):
            point[key] = json.loads(value)
        else:
            point[key] = value if isinstance(value, int) else float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
    return point


def _pruner(method: Method) -> optuna.pruners.BasePruner:
    """Optuna's steps are the stages of a trial, so that trials with other batch sizes are compared fairly."""
    first = method.first_stage
    if method.pruner == "median":
        return optuna.pruners.MedianPruner(n_startup_trials=_TRIALS_BEFORE_MEDIAN, n_warmup_steps=first)
    if method.pruner == "asha":
        return optuna.pruners.SuccessiveHalvingPruner(min_resource=first, reduction_factor=method.reduction_factor)
    if method.pruner == "hyperband":
        return optuna.pruners.HyperbandPruner(
            min_resource=first, max_resource=method.evaluations, reduction_factor=method.reduction_factor
        )
    return optuna.pruners.NopPruner()
