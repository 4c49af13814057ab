"""Takes one training step after another. `Trainer.train_on` is the step, from top to bottom."""

from __future__ import annotations

import dataclasses
import math
import threading
import time
from collections.abc import Generator
from dataclasses import dataclass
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
from tf_examples.engine.step.graphs import MicroBatches, StepGraphs
from tf_examples.engine.step.state import OptimizerBuilder, State
from tf_examples.engine.step.unfreezing import Unfreezing
from tf_examples.engine.step.update import Controls, Summary, Votes
from tf_examples.engine.sync_batch_norm import has_few_examples, synchronise
from tf_examples.errors import UsageError
from tf_examples.kernels import native
from tf_examples.tasks.base import Batch

# Keeps the seeds of dropout apart from those of the examples.
_DROPOUT_SEED_STREAM = 1
# For a smaller model, a native optimizer is not worth compiling.
_FEWEST_WEIGHTS_FOR_NATIVE_OPS = 50_000
NO_VOTES = Votes()


@dataclass(frozen=True)
class StepResult:
    """What a step did. It is the same on every rank.

    Attributes:
        losses: Each term of the loss, over the global batch.
        gradient_norm: The norm of the gradient, before clipping. A model's own step does not tell it.
        learning_rate: The rate of the model's main part.
        examples: The size of the global batch.
        applied: False if the step was skipped because something was not finite.
        votes: What any rank asked for.
        metrics: What a model's own step logs besides its loss.
    """

    losses: dict[str, float]
    gradient_norm: float | None
    learning_rate: float
    examples: int
    applied: bool
    votes: Votes
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def loss(self) -> float:
        """The sum of the terms."""
        return sum(self.losses.values())


class Trainer:
    """A model with its optimizers and its input. Entering it opens the input and traces the step.

    Attributes:
        state: What a checkpoint holds.
        synchronizes_batch_norm: Whether any batch-norm layer takes its statistics over all replicas.
        fast_paths: The names of the fast paths in use.
        update_lock: Held while variables are written. Outside it, the state can be saved at any moment.
        input_seconds: How long the latest step waited for its batches.
        unfreezing: The layers that are frozen for the first part of the run, if there are any.

    Example:
        >>> with trainer:
        ...     print(trainer.train_step().loss)
    """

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
        self.update_lock = threading.Lock()
        self.input_seconds = 0.0

        self.synchronizes_batch_norm = self._synchronize_batch_norm()
        if self.synchronizes_batch_norm:
            self.runtime = dataclasses.replace(runtime, jit=False)  # XLA cannot compile collectives
        self.fast_paths = use_fast_paths(self.model, self.runtime)
        parts = self.task.parts(self.model)
        self.unfreezing = runtime.together(self._plan_unfreezing)
        thawing = self.unfreezing.variable_ids if self.unfreezing else ()
        self.state = runtime.together(
            lambda: State(self.model, parts, self.recipe, runtime.strategy, build_optimizer, thawing)
        )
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
        self._batches = cast(Generator[list[Batch], None, None], iter(feed))
        # Under XLA any step may meet a new shape, here or on another rank, and compile again.
        self._any_step_may_compile = runtime.jit and not feed.has_fixed_shapes
        return self

    def __exit__(self, *exception: object) -> None:
        self._batches.close()  # the input's threads must not outlive the interpreter

    def train_step(self, votes: Votes = NO_VOTES) -> StepResult:
        """Read the next batch, and train on it."""
        step = self.state.progress.step
        if self.unfreezing and step == self.unfreezing.step and not self.state.progress.unfrozen:
            self._trace_step()
        self.runtime.expect(f"step {step + 1}", slow=step == self._traced_step or self._any_step_may_compile)
        return self.train_on(self.next_batches(), self.examples_in(step), votes)

    def next_batches(self) -> MicroBatches:
        """Return this process's share of the next step."""
        started = time.perf_counter()
        micro_batches = [next(self._batches) for _ in range(self.plan.accumulation_steps)]
        self.input_seconds = time.perf_counter() - started
        return micro_batches

    def examples_in(self, step: int) -> int:
        """Return the size of a step's global batch. For a stream, that step's batches must have been read."""
        return self.plan.order.batch_size or self._feed.global_rows or len(self.plan.order.examples(step))

    def train_on(self, micro_batches: MicroBatches, examples: int, votes: Votes = NO_VOTES) -> StepResult:
        """Take one optimizer step. A step that fails or is skipped changes no variable.

        Args:
            micro_batches: This process's batches, indexed by micro-batch and then by local replica.
            examples: The number of examples over all replicas and micro-batches.
            votes: This rank's wishes.
        """
        progress = self.state.progress
        rates = self.learning_rates()

        # 1. Count what the loss sums are divided by, over all replicas and micro-batches.
        divisors = self._graphs.count(micro_batches, examples)

        # 2. Run the forward and backward passes (gradients.py), and sum over the replicas (update.py).
        seeds = [self._dropout_seeds(micro_batch) for micro_batch in range(len(micro_batches))]
        gradients, summary = self._graphs.reduced_gradient(micro_batches, seeds, divisors, progress.loss_scale, votes)

        # 3. Decide from the reduced values, so that every rank decides alike.
        loss_is_finite = math.isfinite(sum(summary.losses.values()) + summary.state_change_norm)
        step_is_finite = loss_is_finite and math.isfinite(sum(summary.gradient_norms))

        # 4. Clip, and apply the optimizers (update.py).
        with self.update_lock:
            if step_is_finite:
                self._graphs.update(gradients, Controls(rates, self._clip_factors(summary), self._ema_decay()))
                progress.count_applied_step(self.recipe.loss_scale.growth_steps if self.state.scales_loss else None)
            else:
                progress.count_skipped_step(loss_is_finite)

        return StepResult(
            losses=summary.losses,
            gradient_norm=math.hypot(*summary.gradient_norms),
            learning_rate=rates[0],
            examples=examples,
            applied=step_is_finite,
            votes=Votes(stop=summary.votes.stop > 0, save=summary.votes.save > 0),
        )

    def learning_rates(self) -> list[float]:
        """Return each part's rate for the next step. A callback's rate is the first part's, and scales the rest."""
        progress = self.state.progress
        rates = []
        for optimized in self.state.parts:
            own_rate = optimized.optimizer.own_rate()
            rate = self.plan.learning_rate(optimized.settings, progress.step) if own_rate is None else own_rate
            if optimized.thaws and self.recipe.unfreeze:
                rate *= self.recipe.unfreeze.rate_factor
            rates.append(rate)
        if progress.learning_rate is None:
            return rates
        factor = progress.learning_rate / rates[0] if rates[0] else 1.0
        return [progress.learning_rate, *(rate * factor for rate in rates[1:])]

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
        self._traced_step = progress.step
        runtime.expect(f"tracing step {progress.step + 1}", slow=True)
        self._graphs = StepGraphs(
            self.state, self.task, runtime.strategy, self._batch_specs, self.plan.accumulation_steps, runtime.jit
        )

    def _plan_unfreezing(self) -> Unfreezing | None:
        if self.recipe.unfreeze and self.recipe.freeze:
            return Unfreezing(self.model, self.recipe, self.plan.length)
        if any(key.startswith("unfreeze.") for key in self.recipe.user_keys) and "freeze" not in self.recipe.user_keys:
            raise UsageError("unfreeze is set, but nothing is frozen; add --set freeze=[backbone]")
        return None

    def _refuse_own_schedules(self) -> None:
        if any(optimized.optimizer.own_rate() is not None for optimized in self.state.all_parts):
            message = "unfreeze cannot lower the rate of an optimizer that has its own schedule; give it a plain rate"
            raise everywhere(UsageError(message))

    def _dropout_seeds(self, micro_batch: int) -> tf.Tensor:
        replicas = np.asarray(self.runtime.strategy.local_replicas)
        step = self.state.progress.step
        return tf.constant(seed_pairs(self.recipe.seed, _DROPOUT_SEED_STREAM, step, micro_batch, replicas))

    def _clip_factors(self, summary: Summary) -> list[float]:
        # A part's thawed variables are clipped together with its others.
        parts = self.state.parts
        norms: dict[str, float] = {}
        for optimized, norm in zip(parts, summary.gradient_norms, strict=True):
            norms[optimized.part.name] = math.hypot(norms.get(optimized.part.name, 0.0), norm)
        factors = []
        for optimized in parts:
            norm = norms[optimized.part.name]
            limit = optimized.settings.optimizer.clip_norm
            factors.append(limit / norm if limit and norm > limit else 1.0)
        return factors

    def _ema_decay(self) -> float:
        """The average follows closely at first, or it would remember the initial weights for a long time."""
        step = self.state.progress.step
        return min(self.recipe.ema_decay, (1 + step) / (10 + step))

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
        names = {optimized.optimizer.use_native_ops(self._load_native_ops) for optimized in self.state.all_parts}
        return sorted(name for name in names if name)

    def _load_native_ops(self) -> Any:
        """None unless every rank has the same build. Builds that round differently would let the weights drift."""
        ops = native.load("dense", kernel_target(self.runtime))
        build = repr((sorted(processor_features()), native.compiler())) if ops else None
        return ops if len(set(self.runtime.strategy.exchange(build))) == 1 else None


def _trainable_ids(model: keras.Model) -> set[int]:
    return {id(variable) for variable in model.trainable_variables}
