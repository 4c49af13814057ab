"""Builds a recipe's model, and the parts of its task that depend on the model."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tf_examples.config.families import family_named, is_import_path
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import UserObjects
from tf_examples.engine.feed import one_example
from tf_examples.engine.padding import wanted_buckets
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.setup.data import LoadedData, weights_errors_as_usage_errors
from tf_examples.engine.setup.freezing import add_adapters, freeze_for_whole_run
from tf_examples.engine.setup.program import follow_model, require_copies_on_each_device, with_models_dtype
from tf_examples.engine.setup.weights_report import announce_weights
from tf_examples.errors import Failure, UsageError, suggest
from tf_examples.kernels.native import Target
from tf_examples.kernels.recomputed_parts import recompute_activations
from tf_examples.kernels.swap import swap_in_fast_paths
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.convert.stored_arguments import CheckpointConflictError
from tf_examples.models.registry import get_constructor
from tf_examples.models.weights import WeightsError, load_weights
from tf_examples.tasks.base import Task
from tf_examples.tasks.definition import Metadata, TaskDefinition
from tf_examples.tasks.pipeline import InputPipeline
from tf_examples.tasks.predictor import Predictor

Builder = Callable[..., keras.Model]


@dataclass(frozen=True)
class BuiltModel:
    """A model with the input pipeline that feeds it and the task that trains and scores it."""

    model: keras.Model
    pipeline: InputPipeline
    task: Task


def build_for_data(
    loaded: LoadedData, user: UserObjects, runtime: Runtime, *, training: bool
) -> tuple[LoadedData, BuiltModel]:
    """Build the model for training or evaluation. A user's own model may change the task and the precision."""
    with _model_scope(loaded.recipe, runtime):
        model = _construct_for(loaded, user.build_model)
        if family_named(loaded.recipe.family).is_users_own:
            loaded = follow_model(loaded, user, model)
        recipe = loaded.recipe
        definition = loaded.definition
        definition.adapt_model(recipe, loaded.data, model)
        pipeline = _create_pipeline(loaded, model, runtime)
        if loaded.program.has_own_step:
            from tf_examples.engine.own_step.setup import prepare_model

            example = one_example(loaded.eval_split, 0, pipeline, runtime.strategy, training=False)
            prepare_model(model, recipe, user, loaded.program, example, runtime)
            task = Task()
        else:
            task = definition.create_task(recipe, loaded.data, model)
        if not model.built:
            batch = one_example(loaded.eval_split, 0, pipeline, runtime.strategy, training=False)
            _build_by_calling(model, lambda: task.losses(model, batch, False))
        _finish(model, recipe, training)
    if training and recipe.recompute:
        _use_recomputation(model, loaded)
    if training and family_named(recipe.family).is_users_own:
        require_copies_on_each_device(model, runtime)
        loaded = dataclasses.replace(loaded, recipe=with_models_dtype(recipe, model, runtime))
    return loaded, BuiltModel(model, pipeline, task)


def _create_pipeline(loaded: LoadedData, model: keras.Model, runtime: Runtime) -> InputPipeline:
    pipeline = loaded.definition.create_pipeline(loaded.recipe, loaded.data, model)
    # A device that takes no XLA has a graph compiler of its own.
    compiles = runtime.jit or not runtime.device.supports_jit
    pipeline.length_buckets = wanted_buckets(loaded.recipe, loaded.eval_split, compiles)
    pipeline.finishes_in_step = not loaded.program.has_own_step
    return pipeline


def _use_recomputation(model: keras.Model, loaded: LoadedData) -> None:
    if loaded.program.has_own_step:
        raise UsageError("recompute cannot be used with a model that has its own step")
    if not recompute_activations(model):
        raise UsageError(
            f"recompute is for transformers and the 3-D U-Net, and {loaded.recipe.model.name} has none of their "
            "blocks; --accumulation_steps saves memory in any model"
        )


def _construct_for(loaded: LoadedData, builder: Builder | None) -> keras.Model:
    offered = loaded.definition.model_arguments(loaded.recipe, loaded.data.metadata)
    if loaded.not_labels and builder and "num_classes" in inspect.signature(builder).parameters:
        raise loaded.not_labels
    return _construct(loaded.recipe, builder, offered)


def build_for_other_split(loaded: LoadedData, model: keras.Model, runtime: Runtime) -> BuiltModel:
    """Return a pipeline and a task that score a model, which is already built, on the evaluation split of `loaded`."""
    with _model_scope(loaded.recipe, runtime):
        pipeline = _create_pipeline(loaded, model, runtime)
        return BuiltModel(model, pipeline, loaded.definition.create_task(loaded.recipe, loaded.data, model))


def build_pipeline(loaded: LoadedData, builder: Builder | None) -> InputPipeline:
    """Build the input pipeline alone. It may depend on the model's shape, but no weights are fetched for it."""
    recipe = loaded.recipe.with_changes({"model.weights": None})
    model = _construct(recipe, builder, loaded.definition.model_arguments(recipe, loaded.data.metadata))
    return loaded.definition.create_pipeline(loaded.recipe, loaded.data, model)


def build_predictor(
    recipe: Recipe, definition: TaskDefinition, metadata: Metadata, builder: Builder | None, runtime: Runtime
) -> Predictor:
    """Build the model for prediction or export, without any data."""
    with _model_scope(recipe, runtime):
        model = _construct(recipe, builder, definition.model_arguments(recipe, metadata))
        predictor = definition.create_predictor(recipe, metadata, model)
        if type(model).call is keras.Model.call:
            model.built = True  # only its parts are ever called, as in a VAE or a GAN
        if not model.built:
            serving = predictor.serving()
            _build_by_calling(model, lambda: serving.function(*map(tf.constant, serving.example)))
        _finish(model, recipe, training=False)
    return predictor


def with_checkpoints_arguments(recipe: Recipe, model: keras.Model) -> Recipe:
    """Return the recipe with the model arguments that `--weights` decided, so that it builds without them later."""
    arguments = json.loads(json.dumps(dict(load_report(model).arguments), default=list))
    return recipe.with_changes({f"model.{name}": value for name, value in arguments.items()})


def use_fast_paths(model: keras.Layer, runtime: Runtime) -> list[str]:
    """Swap in the fast paths, and return their names. Under XLA there are none, since the compiler does the fusing."""
    if runtime.jit:
        return []
    return swap_in_fast_paths(model, kernel_target(runtime))


def kernel_target(runtime: Runtime) -> Target:
    """Return what the native kernels need to know of the runtime."""
    return Target(runtime.device.name == "cpu", runtime.cache_dir)


@contextlib.contextmanager
def _model_scope(recipe: Recipe, runtime: Runtime) -> Iterator[None]:
    """Layers that are created in here have the recipe's precision and seed, and the strategy's kind of variable."""
    callers_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(runtime.device.keras_policy(recipe.dtype))
    keras.utils.set_random_seed(recipe.seed)
    try:
        with weights_errors_as_usage_errors(), runtime.strategy.scope(), tf.device(runtime.strategy.devices[0]):
            yield
    finally:
        keras.config.set_dtype_policy(callers_policy)


def _construct(recipe: Recipe, builder: Builder | None, offered: Mapping[str, Any]) -> keras.Model:
    name = recipe.model.name
    family = family_named(recipe.family)
    constructor = builder or family.constructor or _built_in_constructor(name)
    arguments = _constructor_arguments(recipe, inspect.signature(constructor), offered)
    if not family.is_users_own and recipe.model.arguments.keys() & {"include_top", "features_only"}:
        raise UsageError("the task chooses the model's head; model.include_top and model.features_only are for Python")
    try:
        model = _call_at_checkpoints_size(constructor, arguments, recipe)
    except (ValueError, TypeError) as error:
        if family.is_users_own or isinstance(error, Failure | WeightsError):
            raise  # in the user's own code, the traceback is the message
        shown = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
        raise UsageError(f"{name} cannot be built with {shown}: {' '.join(str(error).split())}") from error
    if not isinstance(model, keras.Model):
        raise UsageError(f"--model={name} returned {type(model).__name__}, not a keras.Model")
    return model


def _call_at_checkpoints_size(constructor: Builder, arguments: Mapping[str, Any], recipe: Recipe) -> keras.Model:
    """The size in a named recipe gives way to the checkpoint's. A size or a preset that the user chose does not."""
    try:
        return constructor(**arguments)
    except CheckpointConflictError as conflict:
        # What is not among the arguments comes from the preset.
        keys = {name: f"model.{name}" if name in arguments else "model.name" for name in conflict.asked}
        chosen = {name: value for name, value in conflict.asked.items() if keys[name] in recipe.user_keys}
        if chosen:
            raise CheckpointConflictError(str(recipe.model.weights), chosen, conflict.stored) from None
        resized = {**arguments, **conflict.stored}
    return constructor(**resized)


def _built_in_constructor(name: str) -> Builder:
    if is_import_path(name):
        # Importing runs code, so a stored recipe alone may not ask for it.
        raise UsageError(f"this run builds its model with {name}; if you trust that code, pass --model={name}")
    try:
        return get_constructor(name)
    except ValueError as error:
        raise UsageError(f"model.name: {error}") from error


def _constructor_arguments(recipe: Recipe, signature: inspect.Signature, offered: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe's `model` section, and those of the task's offers that the constructor asks for."""
    parameters = signature.parameters
    takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in recipe.model.arguments:
        if name not in parameters and not takes_any_keyword:
            raise UsageError(f"unknown recipe key model.{name}; {suggest(name, parameters)}")
    arguments = {name: value for name, value in offered.items() if name in parameters}
    arguments |= recipe.model.arguments
    if recipe.model.weights and not family_named(recipe.family).is_users_own:
        arguments["weights"] = recipe.model.weights
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UsageError(f"--model={recipe.model.name}: {error}; give it with --set model.NAME=VALUE") from error
    return arguments


def _build_by_calling(model: keras.Model, call_model: Callable[[], Any]) -> None:
    """A subclassed model creates its weights when first called. Tracing is enough for that, and is quick."""

    def call() -> None:
        call_model()

    if tf.distribute.has_strategy():
        call()  # mirrored variables cannot be created in a trace
    else:
        tf.function(call, autograph=False).get_concrete_function()
    model.built = True  # a task may call only its parts, such as `model.encoder`


def _finish(model: keras.Model, recipe: Recipe, training: bool) -> None:
    # The built-in constructors load their own weights, since they know other projects' checkpoints.
    if recipe.model.weights and family_named(recipe.family).is_users_own:
        load_weights(model, recipe.model.weights)
    if recipe.model.weights:
        announce_weights(model, recipe.model.weights, training)
    freeze_for_whole_run(model, recipe)
    if recipe.lora and training:
        add_adapters(model, recipe.lora)
