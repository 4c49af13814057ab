"""Puts a recipe's task, data and model together."""

from __future__ import annotations

import contextlib
import fnmatch
import importlib
import inspect
import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_examples.config.families import is_import_path
from tf_examples.config.recipe import Recipe
from tf_examples.config.resolve import implementation
from tf_examples.console import say
from tf_examples.data.source import Source, Splits, Stream
from tf_examples.data.splits import hold_out
from tf_examples.engine.feed import evaluation_feed
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import Failure, UsageError, suggest
from tf_examples.kernels.native import Target
from tf_examples.kernels.swap import swap_in_fast_paths
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.registry import get_constructor
from tf_examples.models.weights import WeightsError, load_weights
from tf_examples.tasks.base import Context, Task


@dataclass(frozen=True)
class Given:
    """The objects that a Python caller passed, which no recipe can hold."""

    build: Callable[..., keras.Model] | None = None
    task: Task | None = None
    data: Any = None
    eval_data: Any = None
    loss: Any = None


@dataclass(frozen=True)
class Opened:
    task: Task
    splits: Splits
    # Stored as the run's `task.json`: the task's facts, and what identifies each split.
    record: dict[str, Any]
    training: bool = False


def open_task(
    recipe: Recipe,
    given: Given,
    cache_dir: Path,
    *,
    training: bool = True,
    needs_training_split: bool = True,
    run_folder: Path | None = None,
    stored: Mapping[str, Any] | None = None,
) -> Opened:
    """`stored` is the `record` of the run in `run_folder`, when that run is being read."""
    where = recipe.data
    if given.data is None and not (where.dir or where.dataset or where.train or where.eval):
        if recipe.default_dataset is None and given.task is None:
            raise UsageError(f"{recipe.family} needs data: give --data_dir, or --dataset=synthetic")
        where.dataset = recipe.default_dataset
    task = _new_task(recipe, given)
    facts = stored["facts"] if stored else {}
    context = Context(cache_dir, training, given.data, given.eval_data, given.loss, run_folder, facts)
    with _about_weights():
        found = task.open(recipe, context)
    training &= needs_training_split or found.train is not None
    splits = _complete(found, recipe, training, stored["data"].get("unsplit") if stored else None)
    data = {"train": _identity(splits.train), "eval": _identity(splits.eval)}
    data["unsplit"] = _identity(found.train) if found.eval is None else None
    return Opened(task, splits, json.loads(json.dumps({"facts": task.facts, "data": data})), training)


def restore_task(
    recipe: Recipe, given: Given, cache_dir: Path, *, run_folder: Path | None, stored: Mapping[str, Any] | None
) -> Opened:
    """A task that can predict and serve, made without touching any data."""
    task, facts = _new_task(recipe, given), stored["facts"] if stored else {}
    task.facts = {**task.facts, **facts}
    with _about_weights():
        task.restore(recipe, Context(cache_dir, training=False, run_folder=run_folder, facts=facts))
    return Opened(task, Splits(None, None), {"facts": task.facts})


@contextlib.contextmanager
def _about_weights() -> Iterator[None]:
    try:
        yield
    except WeightsError as error:
        raise UsageError(f"--weights: {error}") from error


def _new_task(recipe: Recipe, given: Given) -> Task:
    module = implementation(recipe.family, recipe.task)
    task = given.task or importlib.import_module(f"tf_examples.tasks.{module}.task").TASK()
    task.recipe, task.facts = recipe, getattr(task, "facts", {})
    return task


def _identity(source: Source | Stream | None) -> str | None:
    return None if source is None else f"{len(source)} examples, fingerprint {source.fingerprint}"


def _complete(found: Splits, recipe: Recipe, training: bool, trained_on: str | None) -> Splits:
    where = recipe.data
    place = where.dir or where.train or where.eval or "the data"
    if where.fold is not None and found.eval is not None and training:
        raise UsageError(f"data.fold is for data without an evaluation split, and {place} has one; see --train_data")
    for name, source in (("training", found.train), ("evaluation", found.eval)):
        if source is not None and not source:
            raise UsageError(f"the {name} split of {place} has no examples")
    if found.train is None and (training or found.eval is None):
        raise UsageError(f"{place} has no training split; name one with --train_data")
    splits = found
    if found.eval is None and not training and _identity(found.train) != trained_on:
        splits = Splits(None, found.train)
    elif found.eval is None:
        if not isinstance(found.train, Source):
            raise UsageError("a part of a tf.data.Dataset cannot be held out; pass eval_data too")
        splits = Splits(*hold_out(found.train, where.holdout, where.split_seed, where.fold, where.folds))
        say(
            f"the data has no evaluation split: holding out {len(splits.eval or ()):,} of {len(found.train):,} examples"
        )
    if isinstance(splits.eval, Stream) and splits.eval.length is None:
        raise UsageError("eval_data has no end; cut it with .take()")
    return splits


def build_model(recipe: Recipe, opened: Opened, given: Given, runtime: Runtime) -> keras.Model:
    """Build under the recipe's precision and seed, in the strategy's scope."""
    constructor = given.build or _constructor(recipe.model.name, runtime.options.model)
    parameters = inspect.signature(constructor).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in recipe.model.arguments:
        if name not in parameters and not takes_any:
            raise UsageError(f"unknown recipe key model.{name}; {suggest(name, parameters)}")
    offered = {name: value for name, value in opened.task.model_arguments().items() if name in parameters}
    arguments = {**offered, **recipe.model.arguments}
    if recipe.model.weights and not is_import_path(recipe.model.name):
        arguments["weights"] = recipe.model.weights
    try:
        inspect.signature(constructor).bind(**arguments)
    except TypeError as error:
        raise UsageError(f"--model={recipe.model.name}: {error}; give it with --set model.NAME=VALUE") from error

    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(runtime.device.keras_policy(recipe.dtype))
    keras.utils.set_random_seed(recipe.seed)
    try:
        with _about_weights(), runtime.strategy.scope(), tf.device(runtime.strategy.devices[0]):
            model = constructor(**arguments)
            if not isinstance(model, keras.Model):
                raise UsageError(f"--model={recipe.model.name} returned {type(model).__name__}, not a keras.Model")
            opened.task.attach(model)
            if not model.built:
                _build_by_calling(model, opened, runtime)
            if recipe.model.weights and "weights" not in arguments:
                load_weights(model, recipe.model.weights)
    except (ValueError, TypeError) as error:
        if isinstance(error, Failure) or is_import_path(recipe.model.name):
            raise  # in the user's own code, the traceback is the message
        shown = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        raise UsageError(f"{recipe.model.name} cannot be built with {shown}: {' '.join(str(error).split())}") from error
    finally:
        keras.config.set_dtype_policy(policy)
    # Stored with the run, which must build again without the checkpoint.
    for name, value in {**getattr(model, "adopted_arguments", {}), **load_report(model).arguments}.items():
        setattr(recipe.model, name, json.loads(json.dumps(value, default=list)))
    if new := list(getattr(model, "new_layers", load_report(model).new_layers)):
        shown = ", ".join(new[:3]) + (f" and {len(new) - 3} more layers" if len(new) > 3 else "")
        if not opened.training:
            raise UsageError(
                f"--weights: {recipe.model.weights} has nothing that fits {shown}; train first, or see --labels"
            )
        say(f"not in {recipe.model.weights}, and so new: {shown}")
    _freeze(model, opened.task, recipe.freeze)
    return model


def _freeze(model: keras.Model, task: Task, patterns: list[str]) -> None:
    for pattern in patterns:
        named = [layer for layer in model.layers if fnmatch.fnmatchcase(layer.name, pattern)]
        if not (layers := task.backbone(model) if pattern == "backbone" else named):
            names = ["backbone", *(layer.name for layer in model.layers if layer.weights)]
            raise UsageError(f"freeze: no layer is called {pattern}; {suggest(pattern, names)}")
        for layer in layers:
            layer.trainable = False


def use_fast_paths(model: keras.Model, runtime: Runtime) -> list[str]:
    # Under XLA the compiler does the fusing.
    return [] if runtime.jit else swap_in_fast_paths(model, Target(runtime.device.name == "cpu", runtime.cache_dir))


def evaluation_batch_size(recipe: Recipe, runtime: Runtime) -> int:
    shares = runtime.strategy.replicas * recipe.accumulation_steps
    return recipe.eval_batch_size or math.ceil(recipe.batch_size / shares)


def _build_by_calling(model: keras.Model, opened: Opened, runtime: Runtime) -> None:
    """The call is traced and not run: the fast paths are not in yet, and plain convolutions can be very slow."""
    if opened.splits.eval is None:
        serving = opened.task.serving(model)
        tf.function(
            lambda: serving.function(*map(tf.constant, serving.example)), autograph=False
        ).get_concrete_function()
        return
    feed, _ = evaluation_feed(opened.splits.eval, 1, opened.task, runtime.strategy)
    batch = next(iter(feed))[0]

    def compute_losses() -> None:
        opened.task.losses(model, batch, False)

    tf.function(compute_losses, autograph=False).get_concrete_function()


def _constructor(name: str, on_command_line: str | None) -> Callable[..., keras.Model]:
    if not is_import_path(name):
        try:
            return get_constructor(name)
        except ValueError as error:
            raise UsageError(f"model.name: {error}") from error
    # Importing runs code, so a stored recipe alone may not ask for it.
    if name != on_command_line:
        raise UsageError(f"this run builds its model with {name}; if you trust that code, pass --model={name}")
    module_name, _, attribute = name.rpartition(":")
    if module_name.endswith(".py"):
        sys.path.insert(0, str(Path(module_name).parent.absolute()))
        module_name = Path(module_name).stem
    elif str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except (ImportError, ValueError, TypeError) as error:
        raise UsageError(f"--model={name}: {error}") from error
    if not callable(function := getattr(module, attribute, None)):
        functions = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise UsageError(f"--model={name}: {module_name} has no function {attribute}; {suggest(attribute, functions)}")
    return function
