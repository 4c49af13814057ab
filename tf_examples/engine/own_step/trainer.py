"""A `Trainer` whose step is the model's own."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import keras

from tf_examples.config.recipe import Recipe
from tf_examples.engine.feed import one_example
from tf_examples.engine.fit import batches
from tf_examples.engine.fit.step import Step
from tf_examples.engine.own_step.setup import create_step, leaves_of, numbers_in, with_loss_first
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.setup.data import LoadedData
from tf_examples.engine.setup.model import BuiltModel
from tf_examples.engine.setup.optimizer import use_compiled_optimizer
from tf_examples.engine.setup.plan import Plan
from tf_examples.engine.step.gradients import generator_states
from tf_examples.engine.step.graphs import MicroBatches
from tf_examples.engine.step.results import StepResult
from tf_examples.engine.step.trainer import Trainer
from tf_examples.errors import UsageError
from tf_examples.optimizers.distributed import without_loss_scale
from tf_examples.private_apis import global_seed_generator, optimized_variables
from tf_examples.tasks.base import MAIN_PART, Part, Task


@dataclass(frozen=True)
class _Shares(batches.Batch):
    """A global batch of which this process holds only its own replicas' rows. `leaves` are the first of those."""

    global_rows: int = 0
    by_replica: dict[int, list[batches.Leaf]] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return self.global_rows

    def shapes(self) -> tuple[tuple[int | None, ...], ...]:
        return tuple((self.global_rows, *leaf.shape[1:]) for leaf in self.leaves)

    def share(self, replica: int, replicas: int) -> list[batches.Leaf]:
        return self.by_replica[replica]


class _OptimizersParts(Task):
    """Names the weights of each optimizer that the step calls, so that checkpoints hold its state."""

    def __init__(self, optimizers: Sequence[keras.optimizers.Optimizer]) -> None:
        self._optimizers = optimizers

    def parts(self, model: keras.Model) -> list[Part]:
        parts = []
        for number, optimizer in enumerate(self._optimizers):
            known = {id(variable) for variable in optimized_variables(optimizer)}
            variables = [variable for variable in model.trainable_variables if id(variable) in known]
            if not variables:
                raise UsageError(f"the step's {type(optimizer).__name__} trains none of the model's own weights")
            parts.append(Part(f"optimizer_{number + 1}" if number else MAIN_PART, variables))
        return parts


class OwnStepTrainer(Trainer):
    """The step updates the weights itself, so one that is not finite cannot be skipped, and soon ends the run.

    Attributes:
        optimizers: Those that the step calls. The run's rate is that of the first.
    """

    runs_ahead = False

    def __init__(self, data: LoadedData, built: BuiltModel, plan: Plan, runtime: Runtime) -> None:
        example = runtime.together(lambda: one_example(data.train_split, 0, built.pipeline, runtime.strategy))
        self._step = create_step(built.model, True, example, runtime)
        self.optimizers = _main_one_first(self._step, built.model)
        data = dataclasses.replace(data, recipe=runtime.together(lambda: self._recorded_in(data.recipe)))
        plain_optimizers = [without_loss_scale(optimizer) for optimizer in self.optimizers]
        built = dataclasses.replace(built, task=_OptimizersParts(plain_optimizers))
        super().__init__(data, built, plan, runtime, iter(plain_optimizers).__next__)

        # Under fp16 Keras's own wrapper scales the loss, and its state is saved with the optimizer's.
        self.state.scales_loss = False
        for optimized, optimizer in zip(self.state.parts, self.optimizers, strict=True):
            optimized.optimizer.keras_optimizer = optimizer
        self.state.generators = [*generator_states(self.model), global_seed_generator().state]
        if self.synchronizes_batch_norm:
            self._step.turn_off_jit("synchronised batch norm")

    def send(self, micro_batches: MicroBatches, examples: int) -> None:
        main = self.state.parts[0].optimizer
        rate = self.learning_rate()
        if not main.has_own_schedule:
            main.keras_optimizer.learning_rate = rate

        shares = [leaves_of(batch) for batch in micro_batches[0]]
        by_replica = dict(zip(self.runtime.strategy.local_replicas, shares, strict=True))
        batch = _Shares(shares[0], None, examples, by_replica)
        self.model.reset_metrics()  # the loop takes the means
        with self.results.writing():
            logs = with_loss_first(numbers_in(self._step(batch, self.steps_sent)))
            loss = logs.pop("loss")
            self.results.add(StepResult({"loss": loss}, None, rate, examples, math.isfinite(loss), metrics=logs))

    def _trace_step(self) -> None:
        """`Step` traces itself, for each new shape."""

    def _recorded_in(self, recipe: Recipe) -> Recipe:
        own_keys = [key for key in recipe.user_keys if key.startswith(("optimizer.", "schedule."))]
        if own_keys and len(self.optimizers) > 1 and recipe.optimizer.name != "custom":
            raise UsageError(f"{min(own_keys)} cannot be set, since the model's step has several optimizers of its own")
        return use_compiled_optimizer(recipe, self.optimizers[0])[0]


def _main_one_first(step: Step, model: keras.Model) -> list[keras.optimizers.Optimizer]:
    if not step.optimizers:
        raise everywhere(
            UsageError("the model's train_step calls no Keras optimizer; tf_examples.fit takes such a model")
        )
    return sorted(step.optimizers, key=lambda optimizer: optimizer is not model.optimizer)
