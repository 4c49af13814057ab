"""Puts a Keras optimizer of the user's, passed to `train` or to `compile`, in the place of the recipe's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras

from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.errors import UsageError
from tf_examples.optimizers.distributed import is_distributed, without_loss_scale
from tf_examples.optimizers.keras_optimizer import build_users_optimizer, describe_users_optimizer
from tf_examples.private_apis import has_own_schedule

OptimizerBuilder = Callable[[], keras.optimizers.Optimizer]

_RATE = "optimizer.learning_rate"


def use_passed_optimizer(recipe: Recipe, passed: Any) -> tuple[Recipe, OptimizerBuilder]:
    """Return the recipe with a record of the `optimizer` argument, which keeps its own rate and schedule."""
    first = build_users_optimizer(passed)
    _refuse_distributed(first)
    return _with_record_of(first, recipe, schedule={}), _builder(first, passed)


def use_compiled_optimizer(
    recipe: Recipe, compiled: keras.optimizers.Optimizer
) -> tuple[Recipe, OptimizerBuilder | None]:
    """Like `use_passed_optimizer`. The user's `learning_rate` and `schedule` apply, and a named optimizer wins."""
    own_keys = sorted(key for key in recipe.user_keys if key.startswith("optimizer."))
    is_repeated_run = recipe.optimizer.name == "custom"
    if "optimizer.name" in own_keys and not is_repeated_run:
        say(f"{recipe.optimizer.name} takes the place of the {type(compiled).__name__} that the model is compiled with")
        return recipe, None
    for key in own_keys:
        if key != _RATE and not is_repeated_run:
            raise UsageError(f"{key} cannot be set for a compiled model; give it to the optimizer in `compile`")

    _refuse_distributed(compiled)
    optimizer = without_loss_scale(compiled)  # the engine scales the loss itself
    sets_schedule = any(key.startswith("schedule.") for key in recipe.user_keys)
    if has_own_schedule(optimizer):
        if (own_keys or sets_schedule) and not is_repeated_run:
            raise UsageError("the model is compiled with a schedule of its own; leave out learning_rate and schedule")
    elif _RATE in own_keys:
        optimizer.learning_rate = recipe.optimizer.learning_rate
    schedule = recipe.schedule.model_dump() if sets_schedule else {}
    return _with_record_of(optimizer, recipe, schedule), _builder(optimizer, optimizer)


def _refuse_distributed(optimizer: keras.optimizers.Optimizer) -> None:
    if is_distributed(optimizer):
        raise UsageError("tf_examples.train sums the gradients itself; pass the optimizer without DistributedOptimizer")


def _with_record_of(optimizer: keras.optimizers.Optimizer, recipe: Recipe, schedule: dict[str, Any]) -> Recipe:
    tree = recipe.model_dump() | {"optimizer": describe_users_optimizer(optimizer), "schedule": schedule}
    return recipe.from_tree(tree, recipe.user_keys)


def _builder(first: keras.optimizers.Optimizer, given: Any) -> OptimizerBuilder:
    unused = [first]

    def build() -> keras.optimizers.Optimizer:
        """Each further part of the model gets an optimizer of its own."""
        if unused:
            return unused.pop()
        return build_users_optimizer(given if callable(given) else first.from_config(first.get_config()))

    return build
