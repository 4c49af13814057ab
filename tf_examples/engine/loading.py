"""Loads a stored run, or a model with given weights."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras

from tf_examples.config.families import is_import_path
from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.engine import checkpoints
from tf_examples.engine.assembly import Given, Opened, build_model, open_task, restore_task
from tf_examples.engine.run_folder import RunFolder
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.state import assign_strictly, model_variables
from tf_examples.errors import UsageError
from tf_examples.files import read_json
from tf_examples.models.weights import WeightsError, load_weights


@dataclass(frozen=True)
class Loaded:
    opened: Opened
    model: keras.Model
    step: int


def load(recipe: Recipe, given: Given, runtime: Runtime) -> Loaded:
    """The run in --model_dir if there is one, else --model with --weights; and the data to score it on."""
    return _load(recipe, given, runtime, functools.partial(open_task, training=False))


def load_without_data(recipe: Recipe, given: Given, runtime: Runtime) -> Loaded:
    return _load(recipe, given, runtime, restore_task)


def _load(recipe: Recipe, given: Given, runtime: Runtime, start_task: Callable[..., Opened]) -> Loaded:
    options = runtime.options
    folder = RunFolder(Path(options.model_dir).expanduser()) if options.model_dir else None
    # Weights that come from another run bring its classes along.
    origin = folder or RunFolder(Path(recipe.model.weights or "").expanduser())
    stored = read_json(origin.facts) if folder or (recipe.model.weights and origin.facts.is_file()) else None
    run_path = origin.path if stored else None
    if folder and not options.weights:
        recipe.model.weights = None  # what the run started from may be gone
    opened = start_task(recipe, given, runtime.cache_dir, run_folder=run_path, stored=stored)
    if folder is None or options.weights:
        return Loaded(opened, build_model(recipe, opened, given, runtime), 0)

    if is_import_path(recipe.model.name) and not (given.build or options.model) and folder.model.is_file():
        given = Given(build=lambda **_: _load_saved_model(folder.model, recipe.model.name))
    model = build_model(recipe, opened, given, runtime)
    return Loaded(opened, model, _load_run_weights(model, folder, options.checkpoint))


def _load_saved_model(path: Path, builder: str) -> keras.Model:
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, OSError) as error:
        raise UsageError(f"{path} does not load without its code; pass --model={builder} as well") from error


def _load_run_weights(model: keras.Model, folder: RunFolder, which: str | None) -> int:
    """Returns the step that the weights are from."""
    store = folder.checkpoints
    if which is None and folder.weights.exists() and (folder.result.exists() or not store.steps()):
        try:
            load_weights(model, folder.weights)
        except WeightsError as error:
            raise UsageError(str(error)) from error
        return int(read_json(folder.result).get("step", 0)) if folder.result.exists() else 0
    if which in (None, "last"):
        if not (found := store.newest_whole()):
            raise UsageError(f"--model_dir: {folder.path} has no checkpoint yet")
        path, checkpoint = found
    else:
        path = store.path(int(str(which))) if str(which).isdecimal() else store.best
        if not path.exists() or not (which == "best" or str(which).isdecimal()):
            choices = ["best"] * store.best.exists() + ["last", *map(str, store.steps())]
            raise UsageError(f"--checkpoint={which} is not in {store.folder}; choose from {', '.join(choices)}")
        checkpoint = checkpoints.read(path)
    say(f"reading {path}")
    arrays = checkpoint.arrays
    # Moving averages, where the run kept them, are what it evaluates and saves.
    weights = {
        name: arrays.get(name.replace("model/", "average/"), arrays[name]) for name in arrays if "model/" in name
    }
    assign_strictly(model_variables(model), weights, path)
    return int(checkpoint.notes["progress"]["step"])
