"""One optimizer step: gradients, reduce, unscale, agree on finiteness, clip, apply.

Only the last part writes variables, and it holds no collective. So a step that fails or is skipped changes nothing,
and the state can be saved at any moment outside `lock`.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.data.order import seed_pairs
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine import optimizers
from tf_examples.engine.gradients import Contribution, Divisors, Gradients, add, merge_rows
from tf_examples.engine.loss_scale import record_step
from tf_examples.engine.state import State, Trained
from tf_examples.errors import UsageError
from tf_examples.tasks.base import Batch, Task

_SCALAR = tf.TensorSpec([], tf.float32)
# Keeps the seeds of dropout apart from those of augmentation.
_MODEL_STREAM = 1


class Votes(NamedTuple):
    """Wishes that ride along with the gradients, so that every rank acts on them at the same step."""

    stop: bool = False
    save: bool = False


@dataclass(frozen=True)
class Outcome:
    losses: dict[str, float]
    gradient_norm: float
    applied: bool
    votes: Votes


class Step:
    def __init__(
        self,
        state: State,
        task: Task,
        recipe: Recipe,
        strategy: Strategy,
        specs: list[Batch],
        jit: bool,
        native_ops: Any = None,
    ) -> None:
        self.state, self.task, self.recipe, self.strategy = state, task, recipe, strategy
        self.lock, self._native_ops = threading.Lock(), native_ops
        self._weights = state.model.weights
        self._gradients = Gradients(state, task)
        compile_ = (lambda f: tf.function(f, jit_compile=True, autograph=False)) if jit else (lambda f: f)
        gradients, apply = compile_(self._gradients), compile_(self._apply)

        counted = _trace(task.counts, specs[0]).structured_outputs
        self._count = _trace(self._count_everywhere, [specs] * recipe.accumulation_steps) if counted else None
        divisors = Divisors(_SCALAR, dict.fromkeys(counted, _SCALAR))
        seeds, votes = tf.TensorSpec([len(specs), 2], tf.int32), tf.TensorSpec([len(Votes._fields)], tf.float32)

        def contribute(batches: list[Batch], seeds: tf.Tensor, divisors: Divisors, scale: tf.Tensor) -> Any:
            return strategy.run(lambda batch, seed: gradients(batch, seed, divisors, scale), batches, tf.unstack(seeds))

        def reduce(totals: list[Contribution], scale: tf.Tensor, votes: tf.Tensor) -> Any:
            results = strategy.run(lambda total: self._reduce(total, scale, votes), totals)
            return [reduced for reduced, _ in results], results[0][1]

        if recipe.accumulation_steps == 1:
            # In one graph, gradients can be reduced while the backward pass still runs.
            self._whole = last = _trace(
                lambda batches, seeds, divisors, scale, votes: reduce(
                    contribute(batches, seeds, divisors, scale), scale, votes
                ),
                *(specs, seeds, divisors, _SCALAR, votes),
            )
        else:
            self._contribute = _trace(contribute, specs, seeds, divisors, _SCALAR)
            totals = _specs_of(self._contribute.structured_outputs)
            self._add = _trace(lambda first, second: strategy.run(add, first, second), totals, totals)
            self._finish = last = _trace(reduce, totals, _SCALAR, votes)
        reduced = _specs_of(last.structured_outputs[0])
        if not reduced[0].dense and not reduced[0].sparse:
            raise UsageError("the loss does not depend on any trainable weight")

        def update(reduced: list[Contribution], controls: tf.Tensor) -> None:
            strategy.run(lambda own: apply(own, controls), reduced)
            for trained in state.parts:
                trained.optimizer.iterations.assign_add(1)

        self._update = _trace(update, reduced, tf.TensorSpec([2 * len(state.parts) + 1], tf.float32))

    def __call__(
        self, micro_batches: list[list[Batch]], examples: int, rates: Sequence[float], votes: Votes
    ) -> Outcome:
        """`micro_batches` is indexed by micro-batch, then by local replica. `examples` counts all replicas."""
        progress = self.state.progress
        divisors = Divisors(tf.constant(examples, tf.float32), self._count(micro_batches) if self._count else {})
        scale, ballot = tf.constant(progress.loss_scale, tf.float32), tf.constant(votes, tf.float32)
        replicas = np.asarray(self.strategy.local_replicas)
        seeds = [
            tf.constant(seed_pairs(self.recipe.seed, _MODEL_STREAM, progress.step, micro, replicas))
            for micro in range(len(micro_batches))
        ]
        if len(micro_batches) == 1:
            reduced, summary = self._whole(micro_batches[0], seeds[0], divisors, scale, ballot)
        else:
            totals = self._contribute(micro_batches[0], seeds[0], divisors, scale)
            for batches, seed in zip(micro_batches[1:], seeds[1:], strict=True):
                totals = self._add(totals, self._contribute(batches, seed, divisors, scale))
            reduced, summary = self._finish(totals, scale, ballot)

        stop, save, change_norm, *values = summary.numpy().tolist()
        norms, losses = values[: len(rates)], dict(zip(self._loss_names, values[len(rates) :], strict=True))
        finite_loss = math.isfinite(sum(losses.values()) + change_norm)
        applied = finite_loss and math.isfinite(sum(norms))
        with self.lock:
            if applied:
                clips = [_clip_factor(trained, norm) for trained, norm in zip(self.state.parts, norms, strict=True)]
                # The average follows closely at first, or it would remember the initial weights for a long time.
                decay = min(self.recipe.ema_decay, (1 + progress.step) / (10 + progress.step))
                self._update(reduced, tf.constant([*rates, *clips, decay], tf.float32))
            record_step(progress, self.recipe, applied=applied, finite_loss=finite_loss)
        return Outcome(losses, math.hypot(*norms), applied, Votes(stop > 0, save > 0))

    def _count_everywhere(self, micro_batches: list[list[Batch]]) -> dict[str, tf.Tensor]:
        def count(*batches: Batch) -> dict[str, tf.Tensor]:
            counts = [self.task.counts(batch) for batch in batches]
            own = tf.stack([tf.add_n([tf.cast(each[name], tf.float32) for each in counts]) for name in counts[0]])
            return dict(zip(counts[0], tf.unstack(self.strategy.all_sum([own])[0]), strict=True))

        return self.strategy.run(count, *micro_batches)[0]

    def _reduce(self, own: Contribution, scale: tf.Tensor, votes: tf.Tensor) -> tuple[Contribution, tf.Tensor]:
        """The step's whole gradient, and the few numbers that the host decides from."""
        self._loss_names = list(own.losses)
        summable = (own.dense, own.changes, tf.concat([votes, tf.stack(list(own.losses.values()))], 0))
        dense, changes, scalars = tf.nest.pack_sequence_as(summable, self.strategy.all_sum(tf.nest.flatten(summable)))
        sparse = {
            index: merge_rows(*map(self.strategy.all_gather, merge_rows(*pair))) for index, pair in own.sparse.items()
        }
        if self.state.scales_loss:
            dense = {index: gradient / scale for index, gradient in dense.items()}
            sparse = {index: (numbers, rows / scale) for index, (numbers, rows) in sparse.items()}
        total = Contribution(dense, sparse, changes, {})
        norms = [self._regularise(trained, total) for trained in self.state.parts]
        change_norm = tf.linalg.global_norm(list(changes.values())) if changes else 0.0
        return total, tf.concat([scalars[: len(Votes._fields)], [change_norm], norms, scalars[len(Votes._fields) :]], 0)

    def _regularise(self, trained: Trained, total: Contribution) -> tf.Tensor:
        """Add the part's regularisers and L2 decay to `total`, once, and return the norm of its gradient."""
        settings, tensors = trained.settings.optimizer, []
        for variable in trained.part.variables:
            index = self._gradients.positions[id(variable)]
            extras = []
            if settings.name in optimizers.L2_DECAYED and (decay := optimizers.decay_of(settings, variable)):
                extras.append(decay * variable.value)
            if variable.regularizer is not None:
                with tf.GradientTape() as tape:
                    penalty = variable.regularizer(variable)
                extras.append(tape.gradient(penalty, variable.value, unconnected_gradients="zero"))
            if extras and index in total.sparse:
                numbers, rows = total.sparse.pop(index)
                total.dense[index] = tf.math.unsorted_segment_sum(rows, numbers, variable.shape[0])
            if extras and index in total.dense:
                total.dense[index] = tf.add_n([total.dense[index], *extras])
            tensors.append(total.sparse[index][1] if index in total.sparse else total.dense.get(index))
        tensors = [tensor for tensor in tensors if tensor is not None]
        return tf.linalg.global_norm(tensors) if tensors else tf.constant(0.0)

    def _apply(self, total: Contribution, controls: tf.Tensor) -> None:
        parts = self.state.parts
        *per_part, decay = tf.unstack(controls)
        for trained, rate, clip in zip(parts, per_part[: len(parts)], per_part[len(parts) :], strict=True):
            update = optimizers.Update(trained.optimizer, trained.settings.optimizer, rate, clip, self._native_ops)
            for variable in trained.part.variables:
                index = self._gradients.positions[id(variable)]
                numbers, gradient = total.sparse.get(index, (None, total.dense.get(index)))
                if gradient is None:
                    continue
                if numbers is not None:
                    gradient = tf.IndexedSlices(gradient, numbers, tf.constant(list(variable.shape), numbers.dtype))
                update(variable, gradient)
        for index, change in total.changes.items():
            weight = self._weights[index].value
            weight.assign_add(tf.cast(change if weight.dtype.is_floating else tf.round(change), weight.dtype))
        for weight, average in self.state.averaged_weights():
            average.value.assign_sub((average.value - weight.value) * tf.cast(1 - decay, average.dtype))


def _clip_factor(trained: Trained, norm: float) -> float:
    limit = trained.settings.optimizer.clip_norm
    return limit / norm if limit and norm > limit else 1.0


def _trace(function: Callable[..., Any], *specs: Any) -> Any:
    """Traced once, here: a rank that retraced alone would fall out of step with the others' collectives."""
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _specs_of(contributions: list[Contribution]) -> list[Contribution]:
    def any_length(tensor: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype)

    def exact(tensor: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec(tensor.shape, tensor.dtype)

    return [
        tf.nest.map_structure(exact, one)._replace(sparse=tf.nest.map_structure(any_length, one.sparse))
        for one in contributions
    ]
