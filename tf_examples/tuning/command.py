"""The work behind `tf-examples tune`: check everything, open the search's folder, and start a worker.

TensorFlow reads its settings when it is imported, so the modules that train are imported after the job has started.
"""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

from tf_examples.config.options import Options
from tf_examples.config.recipe import Recipe
from tf_examples.config.stored import CONFIG_FILE
from tf_examples.console import say
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import launched_run_path, new_run_path
from tf_examples.jobs import import_plugins, start_job
from tf_examples.trials import TRIALS_FILE, trial_folder
from tf_examples.tuning.definition import Definition, describe_command, read_definition, refuse_changes
from tf_examples.tuning.settings import DEFAULT_TRIALS, MAX_TRIALS, SearchSettings
from tf_examples.tuning.space import Space, describe_point, grid_size, read_space
from tf_examples.tuning.trial_options import (
    Objective,
    check_space,
    first_point,
    warn_of_swept_loss,
    with_metric,
    with_values,
)


def run_search(options: Options, settings: SearchSettings) -> dict[str, Any]:
    """Start a search, or go on with the one in `options.model_dir`, and return the result object.

    Args:
        options: The flags of `train`, which all trials share.
        settings: The space, the metric, the sampler and the pruner.

    Raises:
        UsageError: The flags, the space or the data are wrong, or differ from those of the stored search.
        RunError: No trial was completed, or the search could not go on.
        Stopped: SIGTERM arrived, and the trial's progress is saved.

    Example:
        >>> options = Options(model="cifar_cnn", recipe="quick", dataset="digits", model_dir="search")
        >>> run_search(options, SearchSettings(search=["learning_rate=1e-4..1e-1:log"]))["best"]["settings"]
        {'optimizer.learning_rate': 0.0042}
    """
    if not (options.model or options.recipe):
        raise UsageError("--model is missing; a search is resumed by the command that began it")
    space = read_space(settings.search, settings.space)
    method = settings.method()
    total = _total_trials(settings, space)
    shared = with_metric(dataclasses.replace(options, model_dir=None, dry_run=False), settings)
    import_plugins(shared)
    recipe = check_space(shared, space)
    command = describe_command(recipe, space, method, options.per_device_batch_size)
    import_extra("optuna", "tune")

    job = start_job(with_values(shared, first_point(space)))
    from tf_examples.tuning.folder import SearchFolder
    from tf_examples.tuning.trial import rehearse
    from tf_examples.tuning.worker import Worker

    runtime = job.runtime
    name = f"{recipe.model.name}_search"
    named_path = runtime.from_chief(lambda: str(options.run_settings().model_dir or launched_run_path(name) or ""))
    stored = runtime.from_chief(lambda: _check_folder(named_path, recipe, command))
    say(f"checking the data and the model, with {describe_point(first_point(space))}")
    objective, data = rehearse(job, Objective(**stored) if stored else None)
    warn_of_swept_loss(space, objective.metric)
    if options.dry_run:
        swept = {key: str(values) for key, values in space.items()}
        return {"metric": objective.metric, "direction": objective.direction, "space": swept, "trials": total}

    # Only now is a folder made, so that bad input leaves none behind.
    path = named_path or runtime.from_chief(lambda: str(new_run_path(name)))
    folder = SearchFolder(Path(path), space, method, recipe.seed)
    definition = Definition(total, objective, command, data)
    total = runtime.from_chief(lambda: folder.open(definition, recipe.user_keys, bool(settings.trials)).trials)
    goal = "lowest" if objective.direction == "min" else "highest"
    say(f"searching for the {goal} {objective.metric} with {total} trials, in {folder.path}")
    return Worker(shared, job, folder, objective, method).run()


def _total_trials(settings: SearchSettings, space: Space) -> int:
    if settings.sampler != "grid":
        return settings.trials or DEFAULT_TRIALS
    size = grid_size(space)
    if size > MAX_TRIALS:
        raise UsageError(f"the grid has {size:,} points, which is over the limit of {MAX_TRIALS:,} trials")
    if settings.trials not in (None, size):
        raise UsageError(f"--trials={settings.trials}, but the grid has {size} points; leave --trials out")
    return size


def _check_folder(name: str, recipe: Recipe, command: dict[str, Any]) -> dict[str, Any] | None:
    """Refuse a folder that this search may not write to. If the search has begun, return its objective."""
    path = Path(name or "runs")
    if recipe.data.dir and path.resolve().is_relative_to(Path(recipe.data.dir).resolve()):
        raise UsageError(f"{path} is inside --data_dir, which is never written to; choose another --model_dir")
    if not name:
        return None
    # Looked for before the definition is read, because a worker that starts beside this one writes that first.
    in_the_way = [file for file in (path / CONFIG_FILE, path / TRIALS_FILE, trial_folder(path, 0)) if file.exists()]
    stored = read_definition(path)
    if stored:
        refuse_changes(stored.command, command, recipe.user_keys, path)
        return dataclasses.asdict(stored.objective)
    if in_the_way:
        raise UsageError(f"--model_dir: {path} holds {in_the_way[0].name}, and is no search; choose a new folder")
    return None
