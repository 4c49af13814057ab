"""Compiles and builds a model that has its own step, and hands it the engine's batches as Keras would."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import UserObjects
from tf_examples.data.in_memory import model_inputs
from tf_examples.data.nested import SAMPLE_WEIGHT, unkeyed
from tf_examples.engine.fit import batches, sources
from tf_examples.engine.fit.build import rehearse
from tf_examples.engine.fit.step import Step
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import UsageError
from tf_examples.optimizers.keras_optimizer import build_users_optimizer
from tf_examples.private_apis import set_global_seed_generator
from tf_examples.tasks.base import Batch
from tf_examples.tasks.regression.program import Program

# The recipe fields that act inside the engine's own step, with the values that leave it alone.
_FIELDS_OF_OUR_STEP: dict[str, Any] = {
    "accumulation_steps": 1,
    "shard_optimizer": False,
    "steps_per_execution": None,
    "ema_decay": 0,
    "class_weight": None,
    "lora": None,
    "unfreeze": None,
    "parts": {},
}
_SECTIONS_OF_OUR_STEP = ("loss.", "loss_scale.", "augment.mixup", "augment.cutmix")


def prepare_model(
    model: keras.Model, recipe: Recipe, user: UserObjects, program: Program, example: Batch, runtime: Runtime
) -> None:
    """Compile the model if the user has not, or has passed other settings, and create its weights."""
    _refuse_settings_of_our_step(recipe)
    set_global_seed_generator(None)  # a new one follows the run's seed, and has its state on the run's devices
    passes_settings = user.loss is not None or user.metrics or user.optimizer is not None
    if passes_settings or not model.compiled:
        if type(model).compile is not keras.Model.compile:
            raise UsageError(
                f"{type(model).__name__} has a `compile` of its own; call it, and pass no loss, metrics or optimizer"
            )
        model.compile(
            _optimizer_for(recipe, user, program),
            loss=program.loss,
            loss_weights=program.loss_weights,
            metrics=program.metrics or None,
            weighted_metrics=program.weighted_metrics,
            run_eagerly=model.run_eagerly,
        )
    if not model.built:
        rehearse(model, model.train_step, as_keras_batch(example), runtime.strategy)
        model.built = True  # its step may call only its parts, such as `self.encoder`


def _refuse_settings_of_our_step(recipe: Recipe) -> None:
    values = recipe.model_dump()
    refused = [key for key, neutral in _FIELDS_OF_OUR_STEP.items() if values.get(key, neutral) != neutral]
    if recipe.optimizer.name != "custom":  # or else the keys come from the record of an earlier run
        refused += sorted(key for key in recipe.user_keys if key.startswith(_SECTIONS_OF_OUR_STEP))
        refused += ["optimizer.name"] if "optimizer.name" in recipe.user_keys else []
    if refused:
        raise UsageError(
            f"{refused[0]} cannot be used with a model that has its own step; build it into the step or its "
            "optimizer, or pass a Task"
        )


def _optimizer_for(recipe: Recipe, user: UserObjects, program: Program) -> keras.optimizers.Optimizer:
    if user.optimizer is not None:
        return build_users_optimizer(user.optimizer)
    return program.optimizer or keras.optimizers.Adam(recipe.optimizer.peak_rate(recipe.batch_size))


def as_keras_batch(batch: Mapping[str, Any]) -> Any:
    """Return `x`, `(x, y)` or `(x, y, sample_weight)`, as `fit` passes them to a step."""
    return keras.utils.pack_x_y_sample_weight(model_inputs(batch), unkeyed(batch, "y"), unkeyed(batch, SAMPLE_WEIGHT))


class _Shape(sources.Source):
    """Tells a `Step` what the batches look like. The engine's own feed reads them."""

    def __init__(self, example: Any) -> None:
        self.layout = batches.Layout(example)
        self.specs = [tf.type_spec_from_value(leaf) for leaf in self.layout.flatten(example)]

    def read(self, pass_number: int, start: int) -> Iterator[batches.Batch]:
        raise TypeError("the engine's feed reads these batches")


def leaves_of(batch: Mapping[str, Any]) -> list[Any]:
    """Return a batch's tensors in the order in which a `Step` takes them."""
    return keras.tree.flatten(as_keras_batch(batch))


def create_step(model: keras.Model, training: bool, example: Batch, runtime: Runtime) -> Step:
    """Return the model's `train_step` or `test_step` over all replicas. Every rank calls this."""
    shape = _Shape(as_keras_batch(example))
    step = Step(model, training, shape, batches.Batch(leaves_of(example)), runtime, must_build=True)
    step.jit = runtime.jit
    step.insists_on_jit = runtime.jit_was_asked_for
    return step


def numbers_in(logs: Mapping[str, Any]) -> dict[str, float]:
    """Return a step's logs as floats."""
    numbers = {}
    for path, value in keras.tree.flatten_with_path(dict(logs)):
        numbers[str(path[-1])] = float(keras.ops.convert_to_numpy(value).mean())
    return numbers


def with_loss_first(numbers: Mapping[str, float]) -> dict[str, float]:
    """Return logs that start with `loss`. If they have none, it is their `total_loss` or the sum of their losses."""
    losses = [value for name, value in numbers.items() if "loss" in name]
    if not losses:
        raise UsageError(f"the model's step should return a `loss`, and returns {', '.join(numbers) or 'nothing'}")
    return {"loss": numbers.get("total_loss", sum(losses)), **numbers}
