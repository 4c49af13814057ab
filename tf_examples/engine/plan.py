"""The size of a job, worked out from its recipe, its data and its replicas."""

from __future__ import annotations

import math
from dataclasses import dataclass

import keras

from tf_examples.config.recipe import PartSection, Recipe
from tf_examples.console import say
from tf_examples.data.order import Order
from tf_examples.data.source import Splits
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.schedules import Schedule, peak_rate
from tf_examples.errors import UsageError


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    order: Order
    total_steps: int
    eval_steps: int | None
    log_steps: int

    def schedule(self, part: PartSection) -> Schedule:
        peak = peak_rate(part.optimizer, self.recipe.batch_size)
        return Schedule(part.schedule, peak, self.total_steps, self.order.steps_per_epoch)


def settle_batch_size(recipe: Recipe, runtime: Runtime, earlier: dict | None = None) -> None:
    """Turn --per_device_batch_size into the global batch, and check that every replica gets an example."""
    replicas, each = runtime.strategy.replicas, runtime.options.per_device_batch_size
    if each:
        recipe.batch_size = each * replicas
        if earlier and earlier["run"].get("per_device_batch_size") == each and earlier["run"]["replicas"] != replicas:
            recipe.batch_size = earlier["recipe"]["batch_size"]
            say(f"keeping this run's global batch of {recipe.batch_size} on {replicas} replica(s)")
    if recipe.batch_size < replicas * recipe.accumulation_steps:
        times = f" times --accumulation_steps={recipe.accumulation_steps}" if recipe.accumulation_steps > 1 else ""
        raise everywhere(
            UsageError(f"--batch_size={recipe.batch_size} is smaller than the {replicas} replica(s){times}")
        )


def make_plan(recipe: Recipe, order: Order) -> Plan:
    if not order.steps_per_epoch and recipe.steps is None:
        raise everywhere(UsageError("the data has no end, so it has no epochs; give steps"))

    def steps_in(epochs: float) -> int:
        each = min(order.steps_per_epoch, recipe.max_steps_per_epoch or math.inf)
        return max(1, math.ceil(epochs * each - 1e-9))

    total = recipe.steps or steps_in(recipe.epochs or 0)
    by_epochs = steps_in(recipe.eval_epochs) if recipe.eval_epochs and order.steps_per_epoch else None
    eval_steps = recipe.eval_steps or by_epochs
    if recipe.patience and not eval_steps:
        raise everywhere(UsageError("patience needs periodic evaluation: set eval_steps or eval_epochs"))
    # About twenty lines for a short run.
    log_steps = recipe.log_steps or next((n for n in (1, 2, 5, 10, 20, 50) if n * 25 >= total), 100)
    return Plan(recipe, order, total, eval_steps, log_steps)


def show_plan(plan: Plan, model: keras.Model, splits: Splits, runtime: Runtime, extras: dict[str, str]) -> None:
    recipe, strategy = plan.recipe, runtime.strategy
    where = recipe.data.dataset or recipe.data.dir or recipe.data.train or "from Python"
    epochs = f" ({plan.total_steps / plan.order.steps_per_epoch:.3g} epochs)" if plan.order.steps_per_epoch else ""
    micro = f", in {recipe.accumulation_steps} micro-batches" if recipe.accumulation_steps > 1 else ""
    rows = {
        "model": f"{recipe.model.name}, {model.count_params():,} parameters, {recipe.dtype}",
        "data": f"{where}: {len(splits.train or ()) or 'endless'} to train on, {len(splits.eval or ())} to evaluate",
        "device": runtime.device.name + (", XLA" if runtime.jit else ""),
        "ranks": f"{strategy.world.size}, {strategy.name}"
        + (f" over {strategy.replicas} devices" if len(strategy.devices) > 1 else ""),
        "global batch": f"{recipe.batch_size}{micro}",
        "peak rate": f"{plan.schedule(recipe).peak:.4g}, {recipe.optimizer.name}, {recipe.schedule.name} schedule",
        "steps": f"{plan.total_steps:,}{epochs}",
        **extras,
    }
    say("\n".join(f"{name:<13}{text}" for name, text in rows.items() if text))
