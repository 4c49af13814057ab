"""Loads the run in `--model_dir`, or a model with `--weights`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import keras

from tf_examples.config.families import is_import_path
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import RunSettings, UserObjects
from tf_examples.console import say
from tf_examples.engine.checkpoint import files
from tf_examples.engine.checkpoint.files import Checkpoint
from tf_examples.engine.checkpoint.run_folder import RunFolder
from tf_examples.engine.checkpoint.user_code import IS_COMPILED, stored_loss
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.setup.data import (
    LoadedData,
    find_definition,
    load_data,
    read_stored_run,
    weights_errors_as_usage_errors,
)
from tf_examples.engine.setup.division import StoredRun
from tf_examples.engine.setup.freezing import add_adapters
from tf_examples.engine.setup.model import Builder, BuiltModel, build_for_data, build_predictor
from tf_examples.engine.step.state import assign_strictly, model_variables, weights_to_use
from tf_examples.errors import UsageError
from tf_examples.files import read_json
from tf_examples.models.lora import merge_lora
from tf_examples.models.weights import WeightsError, load_weights
from tf_examples.tasks.definition import Context, Metadata
from tf_examples.tasks.predictor import Predictor


@dataclass(frozen=True)
class ModelWithData:
    """A trained model, the data to score it on, and the `step` that its weights are from."""

    data: LoadedData
    built: BuiltModel
    step: int


@dataclass(frozen=True)
class LoadedPredictor:
    """A trained model's predictor, what it knows of its data, and the `step` that its weights are from."""

    predictor: Predictor
    metadata: Metadata
    step: int


def load_with_data(recipe: Recipe, user: UserObjects, settings: RunSettings, runtime: Runtime) -> ModelWithData:
    """Load a model for evaluation."""
    context = _stored_context(recipe, settings, runtime)
    folder = _folder_with_weights(recipe, settings)
    user_code = read_json(folder.user_code) if folder and folder.user_code.exists() else {}
    if folder:
        loss = stored_loss(user_code) if user.loss is None else user.loss
        user = dataclasses.replace(user, loss=loss, follows_compile=IS_COMPILED in user_code)
    builder = _builder(recipe, user, folder, compiled=user_code.get(IS_COMPILED, False) and user.task is None)
    data = load_data(recipe, user, context, run=_run_of_weights(recipe, context))
    data, built = build_for_data(data, dataclasses.replace(user, build_model=builder), runtime, training=False)
    step = _load_run_weights(built.model, recipe, folder, settings.checkpoint) if folder else 0
    return ModelWithData(data, built, step)


def load_predictor(recipe: Recipe, user: UserObjects, settings: RunSettings, runtime: Runtime) -> LoadedPredictor:
    """Load a model for prediction or export, without touching any data."""
    context = _stored_context(recipe, settings, runtime)
    definition = find_definition(recipe, user, context)
    with weights_errors_as_usage_errors():
        recipe = definition.complete_recipe(recipe, context)
        metadata = definition.load_metadata(recipe, context)
    folder = _folder_with_weights(recipe, settings)
    predictor = build_predictor(recipe, definition, metadata, _builder(recipe, user, folder), runtime)
    step = _load_run_weights(predictor.model, recipe, folder, settings.checkpoint) if folder else 0
    return LoadedPredictor(predictor, metadata, step)


def _stored_context(recipe: Recipe, settings: RunSettings, runtime: Runtime) -> Context:
    """Weights that come from another run bring that run's classes and vocabulary along."""
    folder = RunFolder(settings.model_dir or Path(recipe.model.weights or "").expanduser())
    if not settings.model_dir and not folder.data_record.is_file():
        return Context(runtime.cache_dir, training=False)
    record = folder.read_data_record()
    return Context(runtime.cache_dir, training=False, run_folder=folder.path, stored_metadata=record.metadata)


def _run_of_weights(recipe: Recipe, context: Context) -> StoredRun | None:
    """The run that trained the weights. With both flags, that is the one in `--weights`."""
    if recipe.model.weights:
        folder = RunFolder(Path(recipe.model.weights).expanduser())
        if folder.path.is_file():
            folder = RunFolder(folder.path.parent)  # the run's own weights file
        if folder.data_record.is_file():
            return read_stored_run(folder)
    return read_stored_run(RunFolder(context.run_folder)) if context.run_folder else None


def _folder_with_weights(recipe: Recipe, settings: RunSettings) -> RunFolder | None:
    """The run whose weights are read, unless `--weights` names others."""
    if settings.model_dir and not recipe.model.weights:
        return RunFolder(settings.model_dir)
    if settings.checkpoint:
        raise UsageError("--checkpoint chooses among the checkpoints of --model_dir, and does not go with --weights")
    return None


def _builder(recipe: Recipe, user: UserObjects, folder: RunFolder | None, compiled: bool = False) -> Builder | None:
    """Without the user's function, their model comes from the run's `model.keras`, which runs no code."""
    if user.build_model or not (folder and is_import_path(recipe.model.name) and folder.model.is_file()):
        return user.build_model
    path = folder.model

    def load_saved_model(**recipe_arguments: object) -> keras.Model:
        try:
            return keras.saving.load_model(path, compile=compiled, safe_mode=True)
        except (ValueError, TypeError, OSError) as error:
            # A model that was passed as an object is recorded by its class, which does not build it.
            builder = "FILE.py:FUNCTION" if recipe.model.name.startswith("keras.") else recipe.model.name
            raise UsageError(
                f"{path} does not load without your own layer, loss or metric; pass the model or the function that "
                f"builds it again, as `model` in Python or as --model={builder}"
            ) from error

    return load_saved_model


def _load_run_weights(model: keras.Model, recipe: Recipe, folder: RunFolder, which: str | None) -> int:
    """Load the run's final weights, or a checkpoint. Return the step that they are from."""
    is_finished = folder.result.exists()
    if which is None and folder.weights.exists() and (is_finished or not folder.checkpoints.steps()):
        try:
            load_weights(model, folder.weights)
        except WeightsError as error:
            raise UsageError(str(error)) from error
        result = read_json(folder.result) if is_finished else {}
        return int(result.get("best_step", result.get("step", 0)))

    path, checkpoint = _read_checkpoint(folder, which or "last")
    say(f"reading {path}")
    if recipe.lora:
        add_adapters(model, recipe.lora)  # a checkpoint holds them apart from the kernels
    assign_strictly(model_variables(model), weights_to_use(checkpoint.arrays), path)
    if recipe.lora:
        merge_lora(model)
    return checkpoint.step


def _read_checkpoint(folder: RunFolder, which: str) -> tuple[Path, Checkpoint]:
    checkpoints = folder.checkpoints
    if which == "last":
        newest = checkpoints.newest_whole()
        if newest is None:
            raise UsageError(f"--model_dir: {folder.path} has no checkpoint yet")
        return newest
    if which == "best" and checkpoints.best.exists():
        return checkpoints.best, files.read(checkpoints.best)
    if which.isdecimal() and int(which) in checkpoints.steps():
        path = checkpoints.path(int(which))
        return path, files.read(path)
    choices = ["last", *map(str, checkpoints.steps())]
    if checkpoints.best.exists():
        choices.insert(0, "best")
    raise UsageError(f"--checkpoint={which} is not in {checkpoints.folder}; choose from {', '.join(choices)}")
