"""Fits the batch and the length of a recipe to the replicas and to the data, where the user has not set them.

Each function returns a recipe with plain numbers in it. That is what a run stores, so its `config.yaml` repeats it.
"""

from __future__ import annotations

import math

from tf_examples.config.recipe import DATA_PATHS, Recipe, SmallDataSection
from tf_examples.config.stored import ROUND_PIXELS
from tf_examples.config.trees import Tree, flatten, merge, nest

# Limits on a whole step's batch, which are chosen for the memory of one device.
_BUDGET_KEYS = ("data.max_batch_tokens", "data.max_batch_elements")
# What a command decides for itself, even where it resumes a run of format 1.
_NEVER_FROM_STORED = ("family", "task", "task_class", "dtype", "model.name", "model.weights")
_DATA_PATHS = ("data.dataset", *(f"data.{name}" for name in DATA_PATHS))


def as_it_started(recipe: Recipe, stored: Tree) -> Recipe:
    """Return the recipe of a run of format 1 that is resumed by its first command, with the values that it then got.

    Named recipes and defaults have changed since, so whatever the user leaves open comes from the run. In
    a run of any format, so does `data.round_pixels`.

    Args:
        recipe: What the command resolves to today.
        stored: The run's recipe.
    """
    stored_values = flatten(stored)
    if ROUND_PIXELS in stored_values and stored["task"] == recipe.task and stored["family"] == recipe.family:
        recipe = recipe.with_defaults({ROUND_PIXELS: stored_values[ROUND_PIXELS]})
    started_in_format_1 = stored["as_written"] and not recipe.as_written and "as_written" not in recipe.user_keys
    tree = recipe.model_dump()
    values = flatten(tree)
    names = ("family", "task", "optimizer.name", "schedule.name")
    if not started_in_format_1 or any(stored_values[key] != values[key] for key in names):
        return recipe

    left_out = {*recipe.user_keys, *_NEVER_FROM_STORED, *_DATA_PATHS}
    if _sets_length(recipe):
        left_out |= {"epochs", "steps"}
    if recipe.optimizer.name == "custom":
        left_out |= {key for key in stored_values if key.startswith("optimizer.")}
    arguments = {key for key in (*stored_values, *values) if key.startswith("model.")}
    if "model.name" in recipe.user_keys and stored["model"]["name"] == recipe.model.name:
        # A preset used to take the recipe's size.
        tree["model"] = {}
        for key in arguments & left_out & values.keys():
            tree = merge(tree, nest(key, values[key]))
    else:
        left_out |= arguments

    kept = [key for key in stored_values if key not in left_out]
    for key in kept:
        tree = merge(tree, nest(key, stored_values[key]))
    return recipe.from_tree(tree, recipe.user_keys | set(kept))


def fit_to_replicas(recipe: Recipe, replicas: int, per_device_batch_size: int | None) -> Recipe:
    """Return the recipe with its global batch, and with a budget of tokens or elements that has grown along with it."""
    if not (per_device_batch_size or recipe.batch_per_replica):
        return recipe
    batch_size = recipe.batch_size
    if per_device_batch_size:
        batch_size = per_device_batch_size * replicas
    elif "batch_size" not in recipe.user_keys or "batch_per_replica" in recipe.user_keys:
        batch_size *= replicas

    growth = max(replicas, batch_size / recipe.batch_size)
    values = flatten(recipe.model_dump())
    budgets = {key: round(values[key] * growth) for key in _BUDGET_KEYS if values.get(key)}
    return recipe.with_changes({"batch_size": batch_size, "batch_per_replica": False}).with_defaults(budgets)


def with_stored_budgets(recipe: Recipe, stored: Tree) -> Recipe:
    """Return the recipe of a resumed run, whose batches must stay the same on any number of replicas."""
    stored_values = flatten(stored)
    own_values = flatten(recipe.model_dump())
    return recipe.with_defaults({key: stored_values.get(key) for key in _BUDGET_KEYS if own_values.get(key)})


def fit_batch_to_data(recipe: Recipe, examples: int, replicas: int) -> Recipe:
    """Return the recipe with a batch that gives a small data set enough steps.

    This goes by the named recipe's length and not by the user's, so that a longer run has the same batch.

    Args:
        recipe: The recipe, with its global batch.
        examples: The size of the training split, or 0 if it has no end.
        replicas: Each of them needs an example in every micro-batch.
    """
    rule = _small_data_rule(recipe)
    if rule is None or not examples or "batch_size" in recipe.user_keys:
        return recipe
    epochs = rule.epochs or rule.most_epochs or math.inf
    batch_size = recipe.batch_size
    while epochs * examples / batch_size < rule.least_steps and batch_size // 2 >= rule.least_batch_size:
        batch_size //= 2
    batch_size = max(min(batch_size, examples), replicas * recipe.accumulation_steps)
    return recipe.with_changes({"batch_size": min(batch_size, recipe.batch_size)})


def fit_accumulation(recipe: Recipe, replicas: int) -> Recipe:
    """Return the recipe with as many micro-batches as its `micro_batch_size` needs."""
    if recipe.micro_batch_size is None:
        return recipe
    needed = math.ceil(recipe.batch_size / (replicas * recipe.micro_batch_size))
    return recipe.with_defaults({"accumulation_steps": max(1, min(needed, recipe.batch_size // replicas))})


def fit_length_to_data(recipe: Recipe, steps_per_epoch: float) -> Recipe:
    """Return the recipe with a length that suits a small data set. It is evaluated as many times as before."""
    rule = _small_data_rule(recipe)
    if rule is None or not steps_per_epoch or _sets_length(recipe):
        return recipe
    most_epochs = rule.most_epochs or math.inf
    changes: Tree = {}
    if recipe.epochs:
        # More cards with a larger batch are meant to take fewer steps.
        least_steps = rule.least_steps * min(1.0, (rule.batch_size or math.inf) / recipe.batch_size)
        epochs = max(recipe.epochs, min(math.ceil(least_steps / steps_per_epoch), most_epochs))
        changes["epochs"] = epochs
        if recipe.eval_epochs:
            changes["eval_epochs"] = recipe.eval_epochs * (epochs // recipe.epochs)
    elif recipe.steps and recipe.steps > most_epochs * steps_per_epoch:
        steps = math.ceil(most_epochs * steps_per_epoch)
        changes["steps"] = steps
        if recipe.eval_steps:
            changes["eval_steps"] = math.ceil(recipe.eval_steps * steps / recipe.steps)
    return recipe.with_defaults(changes)


def _small_data_rule(recipe: Recipe) -> SmallDataSection | None:
    """Synthetic data stands in for the recipe's own, so the recipe is not fitted to it."""
    return None if recipe.as_written or recipe.data.dataset == "synthetic" else recipe.small_data


def _sets_length(recipe: Recipe) -> bool:
    return bool(recipe.user_keys & {"epochs", "steps"})
