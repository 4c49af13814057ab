"""The size of a job, worked out from its recipe, its data and its replicas."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tf_examples.config.recipe import PartSection, Recipe
from tf_examples.data.order import Order
from tf_examples.engine.runtime import everywhere
from tf_examples.errors import UsageError
from tf_examples.optimizers.schedules import TIME_FIELDS, RunLength

# Keeps a product such as 0.1 * 30 from being rounded up to the next step.
_ROUNDING_SLACK = 1e-9
_LOG_INTERVALS = (1, 2, 5, 10, 20, 50)
_LONGEST_LOG_INTERVAL = 100
_MOST_LOG_LINES = 25


@dataclass(frozen=True)
class Plan:
    """What follows from a recipe once the data is known.

    Attributes:
        order: Which examples each step gets.
        batch_size: The global batch.
        accumulation_steps: The number of micro-batches in a step.
        total_steps: The length of the run.
        epoch_steps: The steps in an epoch, as callbacks count it. It need not be a whole number.
        eval_steps: The steps between two evaluations, or None.
        log_steps: The steps between two log lines.
    """

    order: Order
    batch_size: int
    accumulation_steps: int
    total_steps: int
    epoch_steps: float
    eval_steps: int | None
    log_steps: int

    @property
    def length(self) -> RunLength:
        """The length that schedules are laid out against."""
        return RunLength(self.total_steps, self.order.steps_per_epoch)

    @property
    def epochs(self) -> int:
        """The number of epochs. The last one may be short."""
        return self.epoch_of(self.total_steps - 1) + 1

    def epoch_of(self, step: int) -> int:
        """Return the epoch in which a step begins. Both are counted from 0."""
        return math.floor(step / self.epoch_steps + _ROUNDING_SLACK)

    def peak_rate(self, part: PartSection) -> float:
        """Return the highest learning rate of a part of the model."""
        return part.optimizer.peak_rate(self.batch_size)

    def learning_rate(self, part: PartSection, step: int) -> float:
        """Return a part's learning rate at a step, which is counted from 0."""
        return part.schedule.rate(step, self.peak_rate(part), self.length)


def make_plan(recipe: Recipe, order: Order, accumulation_steps: int) -> Plan:
    """Turn the recipe's lengths into steps."""
    is_endless = not order.steps_per_epoch
    if is_endless and recipe.steps is None:
        raise everywhere(UsageError("the data has no end, so it has no epochs; give steps"))
    epoch_steps = min(order.steps_per_epoch or math.inf, recipe.max_steps_per_epoch or math.inf)

    def steps_in(epochs: float) -> int:
        return max(1, math.ceil(epochs * epoch_steps - _ROUNDING_SLACK))

    total_steps = recipe.steps or steps_in(recipe.epochs or 0)
    eval_steps = recipe.eval_steps
    if eval_steps is None and recipe.eval_epochs and not is_endless:
        eval_steps = steps_in(recipe.eval_epochs)
    if recipe.patience and not eval_steps:
        raise everywhere(UsageError("patience needs periodic evaluation: set eval_steps or eval_epochs"))
    if not recipe.as_written:
        _check_schedules(recipe, RunLength(total_steps, order.steps_per_epoch, recipe.epochs))
    return Plan(
        order=order,
        batch_size=recipe.batch_size,
        accumulation_steps=accumulation_steps,
        total_steps=total_steps,
        epoch_steps=max(1.0, min(epoch_steps, total_steps)),
        eval_steps=eval_steps,
        log_steps=recipe.log_steps or _default_log_steps(total_steps, recipe.steps_per_execution or 1),
    )


def evaluation_batch_size(recipe: Recipe, replicas: int, accumulation_steps: int) -> int:
    """Return each replica's evaluation batch. By default it takes as much memory as a training micro-batch."""
    return recipe.eval_batch_size or math.ceil(recipe.batch_size / (replicas * accumulation_steps))


def _check_schedules(recipe: Recipe, length: RunLength) -> None:
    """A named recipe's times are shares of the run by now, so a time past the end is one that the user set."""
    for prefix, part in recipe.part_sections().items():
        fields = part.schedule.model_dump()
        late = part.schedule.fields_past_the_end(length)
        if not late:
            continue
        name = late[0]
        unit = f" (schedule.unit={fields['unit']})" if name in TIME_FIELDS else ""
        epochs = f" ({length.total_steps / length.steps_per_epoch:.3g} epochs)" if length.steps_per_epoch else ""
        message = (
            f"{prefix}schedule.{name}={fields[name]}{unit} is not reached in this run's {length.total_steps:,} steps"
            f"{epochs}; lower it, or raise --epochs or --steps"
        )
        raise everywhere(UsageError(message))


def _default_log_steps(total_steps: int, steps_per_call: int) -> int:
    """It is a whole number of calls, since a call never reaches past a log line."""
    fitting = [interval for interval in _LOG_INTERVALS if interval * _MOST_LOG_LINES >= total_steps]
    interval = min(fitting, default=_LONGEST_LOG_INTERVAL)
    return math.ceil(interval / steps_per_call) * steps_per_call
