"""Traces the pieces of a step into TensorFlow graphs.

Each is traced once, here. A rank that traced again on its own would fall out of step with the others' collectives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.step.gradients import Contribution, Divisors, GradientFunction, add_contributions
from tf_examples.engine.step.state import State
from tf_examples.engine.step.update import Controls, Summary, Votes, apply_update, reduce_contributions
from tf_examples.errors import UsageError
from tf_examples.tasks.base import Batch, Objective

# Indexed by micro-batch, and then by local replica.
MicroBatches = list[list[Batch]]

_SCALAR = tf.TensorSpec([], tf.float32)
_VOTES = tf.TensorSpec([len(Votes._fields)], tf.float32)


class StepGraphs:
    """The three graphs of a step: count, compute the reduced gradient, and apply it.

    Args:
        state: The model and its optimizers.
        objective: Supplies the losses and their counts.
        strategy: Runs the graphs on each local replica, and supplies the collectives.
        batch_specs: The spec of each local replica's micro-batch.
        accumulation_steps: The number of micro-batches in a step.
        jit: Whether XLA compiles the gradients and the update. The collectives stay outside it.
    """

    def __init__(
        self,
        state: State,
        objective: Objective,
        strategy: Strategy,
        batch_specs: list[Batch],
        accumulation_steps: int,
        jit: bool,
    ) -> None:
        self._state = state
        self._objective = objective
        self._strategy = strategy
        self._jit = jit
        parts = [optimized.part for optimized in state.parts]
        self._gradient_function = self._maybe_compile(GradientFunction(state.model, objective, parts))

        counted_terms = _trace(objective.counts, batch_specs[0]).structured_outputs
        self._count_graph = _trace(self._count, [batch_specs] * accumulation_steps) if counted_terms else None

        seed_spec = tf.TensorSpec([len(batch_specs), 2], tf.int32)
        divisor_specs = Divisors(_SCALAR, dict.fromkeys(counted_terms, _SCALAR))
        micro_batch_specs = (batch_specs, seed_spec, divisor_specs, _SCALAR)
        if accumulation_steps == 1:
            # In one graph, gradients can be reduced while the backward pass is still running.
            self._whole_graph = _trace(self._contribute_and_reduce, *micro_batch_specs, _VOTES)
            totals, _ = self._whole_graph.structured_outputs
        else:
            self._contribute_graph = _trace(self._contribute, *micro_batch_specs)
            contribution_specs = _specs_of(self._contribute_graph.structured_outputs)
            self._add_graph = _trace(self._add, contribution_specs, contribution_specs)
            self._reduce_graph = _trace(self._reduce, contribution_specs, _SCALAR, _VOTES)
            totals, _ = self._reduce_graph.structured_outputs
        if not totals[0].dense and not totals[0].sparse:
            raise UsageError("the loss does not depend on any trainable weight")

        self._controls_layout = Controls([0.0] * len(parts), [0.0] * len(parts), 0.0)
        controls_spec = tf.TensorSpec([len(tf.nest.flatten(self._controls_layout))], tf.float32)
        self._update_graph = _trace(self._update, _specs_of(totals), controls_spec)

    def count(self, micro_batches: MicroBatches, examples: int) -> Divisors:
        """Return what the step's loss sums are divided by. `examples` is the size of the global batch."""
        counts = self._count_graph(micro_batches) if self._count_graph else {}
        return Divisors(tf.constant(examples, tf.float32), counts)

    def reduced_gradient(
        self, micro_batches: MicroBatches, seeds: list[tf.Tensor], divisors: Divisors, loss_scale: float, votes: Votes
    ) -> tuple[list[Contribution], Summary]:
        """Return the step's gradient on each local replica, and its summary as Python numbers.

        Args:
            micro_batches: The batches of this process.
            seeds: For each micro-batch, a seed for each local replica, [replicas, 2].
            divisors: What `count` returned.
            loss_scale: What the loss is multiplied by during the backward pass.
            votes: This rank's wishes.
        """
        scale = tf.constant(loss_scale, tf.float32)
        vote_vector = tf.constant(votes, tf.float32)
        if len(micro_batches) == 1:
            totals, scalars = self._whole_graph(micro_batches[0], seeds[0], divisors, scale, vote_vector)
        else:
            accumulated = self._contribute_graph(micro_batches[0], seeds[0], divisors, scale)
            for batches, seed in zip(micro_batches[1:], seeds[1:], strict=True):
                accumulated = self._add_graph(accumulated, self._contribute_graph(batches, seed, divisors, scale))
            totals, scalars = self._reduce_graph(accumulated, scale, vote_vector)
        return totals, tf.nest.pack_sequence_as(self._summary_layout, scalars.numpy().tolist())

    def update(self, totals: list[Contribution], controls: Controls) -> None:
        """Apply the gradient that `reduced_gradient` returned. `controls` holds Python numbers."""
        self._update_graph(totals, tf.constant(tf.nest.flatten(controls), tf.float32))

    # The methods below run only while they are traced. Scalars cross between the host and the device as one vector in
    # each direction, because every transfer makes one of the two wait.

    def _count(self, micro_batches: MicroBatches) -> dict[str, tf.Tensor]:
        def count_on_replica(*batches: Batch) -> dict[str, tf.Tensor]:
            counts = [self._objective.counts(batch) for batch in batches]
            terms = list(counts[0])
            own = [tf.add_n([tf.cast(count[term], tf.float32) for count in counts]) for term in terms]
            (totals,) = self._strategy.all_sum([tf.stack(own)])
            return dict(zip(terms, tf.unstack(totals), strict=True))

        return self._strategy.run(count_on_replica, *micro_batches)[0]

    def _contribute(
        self, batches: list[Batch], seeds: tf.Tensor, divisors: Divisors, loss_scale: tf.Tensor
    ) -> list[Contribution]:
        def on_replica(batch: Batch, seed: tf.Tensor) -> Contribution:
            return self._gradient_function(batch, seed, divisors, loss_scale)

        return self._strategy.run(on_replica, batches, tf.unstack(seeds))

    def _add(self, first: list[Contribution], second: list[Contribution]) -> list[Contribution]:
        return self._strategy.run(add_contributions, first, second)

    def _reduce(
        self, contributions: list[Contribution], loss_scale: tf.Tensor, votes: tf.Tensor
    ) -> tuple[list[Contribution], tf.Tensor]:
        def on_replica(own: Contribution) -> tuple[Contribution, Summary]:
            return reduce_contributions(own, votes, loss_scale, self._state, self._strategy)

        totals, summaries = zip(*self._strategy.run(on_replica, contributions), strict=True)
        self._summary_layout = tf.nest.map_structure(lambda _: 0.0, summaries[0])
        return list(totals), tf.stack(tf.nest.flatten(summaries[0]))

    def _contribute_and_reduce(
        self, batches: list[Batch], seeds: tf.Tensor, divisors: Divisors, loss_scale: tf.Tensor, votes: tf.Tensor
    ) -> tuple[list[Contribution], tf.Tensor]:
        return self._reduce(self._contribute(batches, seeds, divisors, loss_scale), loss_scale, votes)

    def _update(self, totals: list[Contribution], scalars: tf.Tensor) -> None:
        controls = tf.nest.pack_sequence_as(self._controls_layout, tf.unstack(scalars))
        apply_update(totals, controls, self._state, self._strategy, self._maybe_compile)

    def _maybe_compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, jit_compile=True, autograph=False) if self._jit else function


def _trace(function: Callable[..., Any], *specs: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _specs_of(contributions: list[Contribution]) -> list[Contribution]:
    """The specs of traced contributions. A sparse gradient may have any number of rows."""

    def exact(tensor: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec(tensor.shape, tensor.dtype)

    def of_any_length(tensor: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype)

    specs = []
    for contribution in contributions:
        sparse_specs = tf.nest.map_structure(of_any_length, contribution.sparse)
        specs.append(tf.nest.map_structure(exact, contribution)._replace(sparse=sparse_specs))
    return specs
