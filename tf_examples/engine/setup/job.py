"""Puts a training job together, and checks that all ranks have the same one."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from tf_examples.config import fitting
from tf_examples.config.families import CUSTOM, family_named
from tf_examples.config.recipe import DATA_PATHS, Recipe
from tf_examples.config.settings import RunSettings, UserObjects
from tf_examples.config.trees import flatten
from tf_examples.console import say
from tf_examples.data.source import Stream
from tf_examples.engine.checkpoint.resume import EarlierRun
from tf_examples.engine.checkpoint.run_folder import RunFolder
from tf_examples.engine.checkpoint.user_code import IS_COMPILED
from tf_examples.engine.result import describe_skipped
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.setup.data import LoadedData, load_data
from tf_examples.engine.setup.division import StoredRun
from tf_examples.engine.setup.memory import CHECKING_DATA, fitting_accumulation
from tf_examples.engine.setup.model import BuiltModel, build_for_data
from tf_examples.engine.setup.optimizer import use_compiled_optimizer, use_passed_optimizer
from tf_examples.engine.setup.plan import make_plan
from tf_examples.engine.setup.program import runtime_for, with_task
from tf_examples.engine.step.trainer import Trainer
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context

# Hosts may keep the same files in different places. The data's fingerprints are compared instead.
_PATH_FIELDS: Any = {"data": set(DATA_PATHS), "model": {"weights"}}


def create_trainer(
    recipe: Recipe,
    user: UserObjects,
    settings: RunSettings,
    runtime: Runtime,
    earlier: EarlierRun | None = None,
) -> Trainer:
    """Load the data, build the model and its optimizers, and plan the run.

    Args:
        recipe: The resolved recipe.
        user: The objects that a Python caller passed.
        settings: How the batch was given.
        runtime: The started job.
        earlier: The stored run that is being resumed, if any.
    """
    if earlier:
        recipe, user = _as_it_began(recipe, user, earlier)
    build_optimizer = None
    if user.optimizer is not None:
        recipe, build_optimizer = runtime.together(lambda: use_passed_optimizer(recipe, user.optimizer))
    recipe = _with_global_batch(recipe, settings.per_device_batch_size, runtime.strategy.replicas, earlier)
    if settings.per_device_batch_size:
        recipe = recipe.from_tree(recipe.model_dump(), recipe.user_keys | {"batch_size"})
    flags = recipe.model_dump(mode="json", exclude=_PATH_FIELDS)
    runtime.require_same("flags", {**flags, "jit": runtime.jit, "deterministic": runtime.deterministic})

    runtime.watchdog.expect(CHECKING_DATA)
    context = Context(runtime.cache_dir, resumed_metadata=earlier.data.metadata if earlier else {})
    loaded = runtime.together(lambda: load_data(recipe, user, context, run=_resumed(earlier, settings)))
    runtime.require_same("data", {**loaded.record.metadata, **loaded.record.identities()})
    has_own_batches = isinstance(loaded.train_split, Stream) and loaded.train_split.batches
    batch_is_settled = bool(earlier or settings.per_device_batch_size or has_own_batches)
    loaded = _with_fitted_batch(loaded, runtime.strategy.replicas, batch_is_settled)

    runtime.watchdog.expect("building the model")
    loaded, built = runtime.together(lambda: _build(loaded, user, runtime, earlier))
    recipe = loaded.recipe
    runtime = runtime_for(built.model, recipe, runtime)
    compiled_optimizer = loaded.program.optimizer
    has_own_step = loaded.program.has_own_step
    if compiled_optimizer and not (build_optimizer or has_own_step):
        recipe, build_optimizer = runtime.together(lambda: use_compiled_optimizer(recipe, compiled_optimizer))
    accumulation_steps = recipe.accumulation_steps
    if settings.fit_memory and has_own_step:
        raise everywhere(UsageError("accumulation_steps cannot be used with a model that has its own step"))
    if settings.fit_memory:
        accumulation_steps = fitting_accumulation(built, loaded.train_split, recipe.batch_size, runtime)
    order = built.pipeline.order(loaded.train_split, recipe.batch_size, recipe.seed)
    loaded = dataclasses.replace(loaded, recipe=fitting.fit_length_to_data(recipe, order.steps_per_epoch))
    plan = make_plan(loaded.recipe, order, accumulation_steps)
    if has_own_step:
        from tf_examples.engine.own_step.trainer import OwnStepTrainer

        return OwnStepTrainer(loaded, built, plan, runtime)
    return Trainer(loaded, built, plan, runtime, build_optimizer)


def show_plan(trainer: Trainer, more_rows: Mapping[str, str]) -> None:
    """Print what is about to run. A row whose text is empty is left out."""
    recipe = trainer.recipe
    plan = trainer.plan
    runtime = trainer.runtime
    strategy = runtime.strategy
    origin = recipe.data.origin or "from Python"
    train_size = len(trainer.data.train_split) or "endless"
    # A checkpoint decides the size, so the recipe's preset would mislead.
    has_checkpoints_size = recipe.model.weights and recipe.family != CUSTOM
    model_name = recipe.family if has_checkpoints_size else recipe.model.name
    rows = {
        "model": f"{model_name}, {trainer.model.count_params():,} parameters, {recipe.dtype}",
        "trains": _describe_trained_weights(trainer),
        "data": f"{origin}: {train_size} to train on, {len(trainer.data.eval_split)} to evaluate",
        "skipped": describe_skipped(trainer.data.data.skipped),
        "device": runtime.device.name,
        "ranks": f"{strategy.world.size}, {strategy.name}",
        "global batch": str(recipe.batch_size),
        "peak rate": f"{plan.peak_rate(recipe):.4g}, {recipe.optimizer.name}, {recipe.schedule.name} schedule",
        "steps": f"{plan.total_steps:,}",
        "fast paths": ", ".join(trainer.fast_paths),
    }
    if runtime.jit:
        rows["device"] += ", XLA"
    if len(strategy.devices) > 1:
        rows["ranks"] += f" over {strategy.replicas} devices"
    if trainer.synchronizes_batch_norm:
        rows["ranks"] += ", synchronised batch norm"
    if trainer.state.is_sharded:
        rows["ranks"] += ", sharded optimizer"
    if plan.accumulation_steps > 1:
        rows["global batch"] += f", in {plan.accumulation_steps} micro-batches"
    if recipe.optimizer.name == "custom":
        rows["peak rate"] = f"that of the Keras {type(trainer.state.parts[0].optimizer.keras_optimizer).__name__}"
    if plan.order.steps_per_epoch:
        rows["steps"] += f" ({plan.total_steps / plan.order.steps_per_epoch:.3g} epochs)"
    rows |= more_rows
    say("\n".join(f"{name:<13}{text}" for name, text in rows.items() if text))


def _describe_trained_weights(trainer: Trainer) -> str:
    """Empty unless the recipe keeps some weights from training."""
    if not (trainer.recipe.freeze or trainer.recipe.lora):
        return ""
    count = 0
    for optimized in trainer.state.parts:
        count += sum(math.prod(variable.shape) for variable in optimized.part.variables)
    text = f"{count:,} parameters ({count / trainer.model.count_params():.2%})"
    if trainer.unfreezing and not trainer.state.progress.unfrozen:
        text += f"; the frozen layers join after step {trainer.unfreezing.step:,}"
    return text


def _resumed(earlier: EarlierRun | None, settings: RunSettings) -> StoredRun | None:
    if earlier is None:
        return None
    trained = RunFolder(settings.model_dir).read_trained_examples() if settings.model_dir else None
    return StoredRun(earlier.data, earlier.recipe["data"], trained)


def _build(
    loaded: LoadedData, user: UserObjects, runtime: Runtime, earlier: EarlierRun | None
) -> tuple[LoadedData, BuiltModel]:
    """A resumed run's checkpoint replaces every weight, so its first ones are not fetched again. They may be gone."""
    if not (earlier and earlier.recipe["model"]["weights"]):
        return build_for_data(loaded, user, runtime, training=True)
    weights = loaded.recipe.model.weights
    recipe = _with_stored_model_arguments(loaded.recipe, earlier).with_changes({"model.weights": None})
    loaded, built = build_for_data(dataclasses.replace(loaded, recipe=recipe), user, runtime, training=True)
    return dataclasses.replace(loaded, recipe=loaded.recipe.with_changes({"model.weights": weights})), built


def _with_stored_model_arguments(recipe: Recipe, earlier: EarlierRun) -> Recipe:
    """What `--weights` decided when the run began. The user's own arguments stay, so that a change is noticed."""
    if recipe.family != earlier.recipe["family"]:
        return recipe
    arguments = {key: value for key, value in earlier.recipe["model"].items() if key not in ("name", "weights")}
    return recipe.with_defaults(flatten({"model": arguments}) if arguments else {})


def _with_global_batch(recipe: Recipe, per_device: int | None, replicas: int, earlier: EarlierRun | None) -> Recipe:
    """Turn a batch for each replica into the global one. A resumed run keeps the batch that was worked out for it."""
    if earlier is None:
        return fitting.fit_to_replicas(recipe, replicas, per_device)
    recipe = fitting.as_it_started(recipe, earlier.recipe)
    if per_device:
        keeps_batch = earlier.notes.get("per_device_batch_size") == per_device
    else:
        is_worked_out = recipe.batch_per_replica or recipe.small_data is not None
        keeps_batch = is_worked_out and "batch_size" not in recipe.user_keys
    stored_batch_size = earlier.recipe["batch_size"]
    grown = fitting.fit_to_replicas(recipe, replicas, per_device)
    if grown is not recipe:
        if keeps_batch and stored_batch_size != grown.batch_size:
            say(f"keeping this run's global batch of {stored_batch_size} on {replicas} replica(s)")
        recipe = fitting.with_stored_budgets(grown, earlier.recipe)
    return recipe.with_changes({"batch_size": stored_batch_size}) if keeps_batch else recipe


def _with_fitted_batch(loaded: LoadedData, replicas: int, batch_is_settled: bool) -> LoadedData:
    """Fit the batch to the data and the micro-batches to the batch, and check that every replica gets an example."""
    recipe = loaded.recipe
    if not batch_is_settled:
        recipe = fitting.fit_batch_to_data(recipe, len(loaded.train_split), replicas)
    recipe = fitting.fit_accumulation(recipe, replicas)
    if recipe.batch_size < replicas * recipe.accumulation_steps:
        message = f"--batch_size={recipe.batch_size} is smaller than the {replicas} replica(s)"
        if recipe.accumulation_steps > 1:
            message += f" times --accumulation_steps={recipe.accumulation_steps}"
        raise everywhere(UsageError(message))
    return dataclasses.replace(loaded, recipe=recipe)


def _as_it_began(recipe: Recipe, user: UserObjects, earlier: EarlierRun) -> tuple[Recipe, UserObjects]:
    """A run of release 0.2 or before had its task chosen by other rules, and took nothing from `compile`."""
    if earlier.recipe["family"] != recipe.family or not family_named(recipe.family).is_users_own:
        return recipe, user
    if IS_COMPILED in earlier.user_code:
        return recipe, user
    if user.infers_task:
        recipe = with_task(recipe, earlier.recipe["task"])
    return recipe, dataclasses.replace(user, infers_task=False, follows_compile=False)
