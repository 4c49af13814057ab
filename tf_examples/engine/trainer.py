"""A model, its state, its input and its step, ready to take one step after another."""

from __future__ import annotations

import time
from collections.abc import Generator
from typing import Any, cast

import keras
import tensorflow as tf

from tf_examples.distributed.topology import processor_features
from tf_examples.engine.assembly import Opened, use_fast_paths
from tf_examples.engine.feed import training_feed
from tf_examples.engine.optimizers import ADAMS
from tf_examples.engine.plan import Plan
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.state import State
from tf_examples.engine.step import Outcome, Step, Votes
from tf_examples.engine.sync_batch_norm import synchronise
from tf_examples.errors import UsageError
from tf_examples.kernels import native
from tf_examples.tasks.base import Batch

_LEAST_FOR_NATIVE_ADAM = 50_000


class Trainer:
    def __init__(self, plan: Plan, opened: Opened, model: keras.Model, runtime: Runtime) -> None:
        self.plan, self.opened, self.runtime = plan, opened, runtime
        strategy = runtime.strategy
        if strategy.replicas > 1 and synchronise(model, strategy, plan.recipe.sync_batch_norm) and runtime.jit:
            raise everywhere(UsageError("XLA cannot compile this model's synchronised batch norm; use --jit=off"))
        self.fast_paths = use_fast_paths(model, runtime)
        with strategy.scope(), tf.device(strategy.devices[0]):
            self.state = runtime.together(lambda: State(model, opened.task.parts(model), plan.recipe))
        self.schedules = [plan.schedule(trained.settings) for trained in self.state.parts]
        self._native_ops = self._native_adam()
        self.fast_paths += ["native Adam"] * bool(self._native_ops)
        # Of the latest step.
        self.examples = 0
        self.input_seconds = 0.0

    def _native_adam(self) -> Any:
        """Only where it is worth compiling, and where every rank rounds alike, or their weights would drift apart."""
        runtime, uses_adam = self.runtime, any(trained.settings.optimizer.name in ADAMS for trained in self.state.parts)
        if runtime.jit or not uses_adam or self.state.model.count_params() < _LEAST_FOR_NATIVE_ADAM:
            return None
        ops = native.load("dense", native.Target(runtime.device.name == "cpu", runtime.cache_dir))
        builds = runtime.strategy.exchange(ops and repr((sorted(processor_features()), native.compiler())))
        return ops if len(set(builds)) == 1 else None

    def start(self) -> None:
        """Open the input at the state's step, and trace the step."""
        recipe, runtime, task = self.plan.recipe, self.runtime, self.opened.task
        source, first_step = self.opened.splits.train, self.state.progress.step
        assert source is not None
        runtime.expect(f"tracing step {first_step + 1}", slow=True)
        feed = training_feed(
            source, self.plan.order, first_step, recipe.accumulation_steps, recipe.seed, task, runtime.strategy
        )
        self._batches = cast(Generator[list[Batch], None, None], iter(feed))
        self.step = Step(self.state, task, recipe, runtime.strategy, feed.specs, runtime.jit, self._native_ops)
        # Under XLA any step may meet a new shape, here or on another rank, and compile again.
        self._always_compiles = runtime.jit and not feed.has_fixed_shapes
        self._first_step = first_step

    def next_batches(self) -> list[list[Batch]]:
        started, order = time.perf_counter(), self.plan.order
        micro_batches = [next(self._batches) for _ in range(self.plan.recipe.accumulation_steps)]
        self.input_seconds = time.perf_counter() - started
        self.examples = order.batch_size or len(order.examples(self.state.progress.step))
        return micro_batches

    def advance(self, votes: Votes) -> Outcome:
        step = self.state.progress.step
        self.runtime.expect(f"step {step + 1}", slow=step == self._first_step or self._always_compiles)
        micro_batches = self.next_batches()
        return self.step(micro_batches, self.examples, [schedule(step) for schedule in self.schedules], votes)

    def close(self) -> None:
        """Stop the input's threads, which must not outlive the interpreter."""
        if hasattr(self, "_batches"):
            self._batches.close()
