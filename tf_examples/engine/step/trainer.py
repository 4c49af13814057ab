"""Gives the device one training step after another, without waiting for it."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Generator
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.order import seed_pairs
from tf_examples.distributed.topology import processor_features
from tf_examples.engine.feed import training_feed
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.setup.data import LoadedData
from tf_examples.engine.setup.model import BuiltModel, kernel_target, use_fast_paths
from tf_examples.engine.setup.plan import Plan
from tf_examples.engine.step.decision import LossScale
from tf_examples.engine.step.graphs import MicroBatches, StepGraphs, StepInputs
from tf_examples.engine.step.results import Results, StepResult
from tf_examples.engine.step.state import OptimizerBuilder, State
from tf_examples.engine.step.unfreezing import Unfreezing
from tf_examples.engine.step.update import Controls
from tf_examples.engine.sync_batch_norm import has_few_examples, synchronise
from tf_examples.errors import UsageError
from tf_examples.kernels import native
from tf_examples.kernels.lists import NativeLists
from tf_examples.optimizers.keras_optimizer import rate_of
from tf_examples.tasks.base import Batch
from tf_examples.tasks.pipeline import FinishingObjective

# Keeps the seeds of dropout apart from those of the examples.
_DROPOUT_SEED_STREAM = 1
# For a smaller model, a native optimizer is not worth compiling.
_FEWEST_WEIGHTS_FOR_NATIVE_OPS = 20_000


class Trainer:
    """A model with its optimizers and its input. Entering it opens the input and traces the step.

    Attributes:
        state: What a checkpoint holds.
        synchronizes_batch_norm: Whether any batch-norm layer takes its statistics over all replicas.
        fast_paths: The names of the fast paths in use.
        results: The steps that have been sent to the device, and are not yet counted in `state.progress`.
        input_seconds: How long all steps so far have waited for their batches.
        runs_ahead: Whether a step can be sent before the result of the last one is known.
        unfreezing: The layers that are frozen for the first part of the run, if there are any.

    Example:
        >>> with trainer:
        ...     print(trainer.train_step().loss)
    """

    runs_ahead = True

    def __init__(
        self,
        data: LoadedData,
        built: BuiltModel,
        plan: Plan,
        runtime: Runtime,
        build_optimizer: OptimizerBuilder | None = None,
    ) -> None:
        self.data = data
        self.recipe = data.recipe
        self.model = built.model
        self.pipeline = built.pipeline
        self.task = built.task
        self.plan = plan
        self.runtime = runtime
        self.input_seconds = 0.0
        # The first call with each number of steps compiles.
        self._counts_sent: set[int] = set()

        self.synchronizes_batch_norm = self._synchronize_batch_norm()
        if self.synchronizes_batch_norm:
            self.runtime = dataclasses.replace(runtime, jit=False)  # XLA cannot compile collectives
        layers = (self.model, *self.task.loss_layers)
        self.fast_paths = [name for layer in layers for name in use_fast_paths(layer, self.runtime)]
        parts = self.task.parts(self.model)
        self.unfreezing = runtime.together(self._plan_unfreezing)
        thawing = self.unfreezing.variable_ids if self.unfreezing else ()
        self.state = runtime.together(
            lambda: State(self.model, parts, self.recipe, runtime.strategy, build_optimizer, thawing)
        )
        self.results = Results(self.state)
        if self.unfreezing:
            self._refuse_own_schedules()
            self.unfreezing.freeze()
        self._trainable_ids = _trainable_ids(self.model)
        self.fast_paths += self._use_native_optimizers()

    def __enter__(self) -> Trainer:
        runtime = self.runtime
        runtime.expect(f"opening the input of step {self.state.progress.step + 1}", slow=True)
        feed = training_feed(
            self.data.train_split,
            self.pipeline,
            runtime.strategy,
            order=self.plan.order,
            first_step=self.state.progress.step,
            micro_batches=self.plan.accumulation_steps,
            seed=self.recipe.seed,
        )
        self._feed = feed
        self._batch_specs = feed.specs
        self._trace_step()
        progress = self.state.progress
        self._loss_scale = LossScale(tf.constant(float(progress.loss_scale)), tf.constant(float(progress.steady_steps)))
        self._batches = cast(Generator[list[Batch], None, None], iter(feed))
        # Under XLA any step may meet a new shape, here or on another rank, and compile again.
        self._any_step_may_compile = runtime.jit and not feed.has_fixed_shapes
        return self

    def __exit__(self, *exception: object) -> None:
        self._batches.close()  # the input's threads must not outlive the interpreter

    @property
    def steps_sent(self) -> int:
        """The steps of the run that the device has been given."""
        return self.state.progress.step + len(self.results)

    def train_step(self) -> StepResult:
        """Read the next batch, train on it, and wait for the result."""
        self.send_steps(1)
        return self.results.count_next()

    def send_steps(self, count: int) -> None:
        """Read the batches of the next `count` steps, and give them to the device in one call."""
        first = self.steps_sent
        if self.thaws_at(first):
            self._trace_step()
        compiles = self._any_step_may_compile or count not in self._counts_sent
        self._counts_sent.add(count)
        activity = f"step {first + 1}" if count == 1 else f"steps {first + 1}-{first + count}"
        self.runtime.expect(activity, slow=compiles, steps=count)
        if count == 1:
            self.send(self.next_batches(), self.examples_in(first))
            return

        inputs = []
        controls = []
        for step in range(first, first + count):
            micro_batches = self.next_batches()
            controls.append(self._controls(step, self.examples_in(step)))
            inputs.append(self._inputs(step, micro_batches, controls[-1]))
        group = self._graphs.group(count)
        with self.results.writing():
            reports, self._loss_scale = group(inputs, self._loss_scale)
            self.results.add_reports(reports, controls, self._graphs.read_report)

    def send(self, micro_batches: MicroBatches, examples: int) -> None:
        """Give the device one optimizer step. One that fails or is skipped changes no weight.

        Args:
            micro_batches: This process's batches, indexed by micro-batch and then by local replica.
            examples: The number of examples over all replicas and micro-batches.
        """
        controls = self._controls(self.steps_sent, examples)
        inputs = self._inputs(self.steps_sent, micro_batches, controls)
        reduced = self._graphs.reduced_gradient(inputs, self._loss_scale)
        with self.results.writing():
            self._loss_scale = self._graphs.update(inputs, reduced)
            self.results.add_reports(reduced.report, [controls], self._graphs.read_report)

    def thaws_at(self, step: int) -> bool:
        """Return whether frozen layers join at a step, counted from 0. All earlier steps must be counted by then."""
        return self.unfreezing is not None and step == self.unfreezing.step and not self.state.progress.unfrozen

    def next_batches(self) -> MicroBatches:
        """Return this process's share of the next step."""
        started = time.perf_counter()
        micro_batches = [next(self._batches) for _ in range(self.plan.accumulation_steps)]
        self.input_seconds += time.perf_counter() - started
        return micro_batches

    def examples_in(self, step: int) -> int:
        """Return the size of a step's global batch. For a stream, that step's batches must have been read."""
        return self.plan.order.batch_size or self._feed.global_rows or len(self.plan.order.examples(step))

    def learning_rate(self) -> float:
        """Return the main part's rate for the next step. Asking an optimizer's own schedule waits for the device."""
        main = self.state.parts[0].optimizer
        return rate_of(main.keras_optimizer) if main.has_own_schedule else self._rates(self.steps_sent)[0]

    def trainability_changed(self) -> bool:
        """Return whether something else, such as a callback, has frozen or thawed a weight."""
        return _trainable_ids(self.model) != self._trainable_ids

    def _trace_step(self) -> None:
        """A frozen layer is left out of the backward pass, so the step is traced again when layers thaw."""
        runtime = self.runtime
        progress = self.state.progress
        if self.unfreezing and (progress.unfrozen or progress.step >= self.unfreezing.step):
            self.unfreezing.thaw()
            progress.unfrozen = True
            self._trainable_ids = _trainable_ids(self.model)
        self._counts_sent.clear()
        runtime.expect(f"tracing step {progress.step + 1}", slow=True)
        self._graphs = StepGraphs(
            self.state,
            FinishingObjective(self.task, self.pipeline),
            runtime.strategy,
            self._batch_specs,
            self.plan.accumulation_steps,
            self._controls(progress.step, examples=0),
            runtime.jit,
        )

    def _plan_unfreezing(self) -> Unfreezing | None:
        if self.recipe.unfreeze and self.recipe.freeze:
            return Unfreezing(self.model, self.recipe, self.plan.length)
        if any(key.startswith("unfreeze.") for key in self.recipe.user_keys) and "freeze" not in self.recipe.user_keys:
            raise UsageError("unfreeze is set, but nothing is frozen; add --set freeze=[backbone]")
        return None

    def _refuse_own_schedules(self) -> None:
        if any(optimized.optimizer.has_own_schedule for optimized in self.state.all_parts):
            message = "unfreeze cannot lower the rate of an optimizer that has its own schedule; give it a plain rate"
            raise everywhere(UsageError(message))

    def _inputs(self, step: int, micro_batches: MicroBatches, controls: Controls) -> StepInputs:
        replicas = np.asarray(self.runtime.strategy.local_replicas)
        seeds = [
            tf.constant(seed_pairs(self.recipe.seed, _DROPOUT_SEED_STREAM, step, micro_batch, replicas))
            for micro_batch in range(len(micro_batches))
        ]
        return StepInputs(micro_batches, seeds, tf.constant(np.array(tf.nest.flatten(controls), np.float32)))

    def _controls(self, step: int, examples: int) -> Controls:
        schedules = [optimized.settings.schedule for optimized in self.state.parts]
        momenta = {
            number: schedule.momentum_at(step, self.plan.length)
            for number, schedule in enumerate(schedules)
            if schedule.sets_momentum
        }
        # The average follows closely at first, or it would remember the initial weights for a long time.
        ema_decay = min(self.recipe.ema_decay, (1 + step) / (10 + step))
        return Controls(examples, self._rates(step), momenta, ema_decay)

    def _rates(self, step: int) -> list[float]:
        """Each part's rate. A callback's rate is the first part's, and scales the rest."""
        rates = []
        for optimized in self.state.parts:
            rate = self.plan.learning_rate(optimized.settings, step)
            if optimized.thaws and self.recipe.unfreeze:
                rate *= self.recipe.unfreeze.rate_factor
            rates.append(rate)
        callbacks_rate = self.state.progress.learning_rate
        if callbacks_rate is None:
            return rates
        factor = callbacks_rate / rates[0] if rates[0] else 1.0
        return [callbacks_rate, *(rate * factor for rate in rates[1:])]

    def _synchronize_batch_norm(self) -> bool:
        runtime = self.runtime
        if runtime.strategy.replicas == 1:
            return False
        every_layer = self.recipe.sync_batch_norm
        if every_layer is None:
            is_noisy = has_few_examples(self.recipe.batch_size, runtime.strategy.replicas)
            every_layer = is_noisy and not runtime.jit_was_asked_for
        has_synchronized_layers = synchronise(self.model, runtime.strategy, every_layer)
        if has_synchronized_layers and runtime.jit_was_asked_for:
            raise everywhere(UsageError("XLA cannot compile this model's synchronised batch norm; use --jit=off"))
        return has_synchronized_layers

    def _use_native_optimizers(self) -> list[str]:
        if self.runtime.jit or self.model.count_params() < _FEWEST_WEIGHTS_FOR_NATIVE_OPS:
            return []
        ops = self._load_native_ops()
        if not ops:
            return []
        self.state.lists = NativeLists()
        names = {optimized.optimizer.use_native_ops(ops) for optimized in self.state.all_parts}
        return sorted(name for name in names if name)

    def _load_native_ops(self) -> Any:
        """None unless every rank has the same build. Builds that round differently would let the weights drift."""
        ops = native.load("dense", kernel_target(self.runtime))
        build = repr((sorted(processor_features()), native.compiler())) if ops else None
        return ops if len(set(self.runtime.strategy.exchange(build))) == 1 else None


def _trainable_ids(model: keras.Model) -> set[int]:
    return {id(variable) for variable in model.trainable_variables}
