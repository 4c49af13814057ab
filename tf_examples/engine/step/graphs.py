"""Traces the pieces of a step into TensorFlow graphs.

Each is traced once, here. A rank that traced again on its own would fall out of step with the others' collectives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.step.decision import Decision, LossScale, decide
from tf_examples.engine.step.gradients import Contribution, Divisors, GradientFunction, add_contributions
from tf_examples.engine.step.reduction import completed, sum_over_replicas
from tf_examples.engine.step.state import State
from tf_examples.engine.step.update import Controls, Update
from tf_examples.errors import UsageError
from tf_examples.kernels.products import has_native_products
from tf_examples.precision import keep_float32
from tf_examples.private_apis import calling_with, calls_without_graph_optimizer
from tf_examples.tasks.base import Batch, Objective

# Indexed by micro-batch, and then by local replica.
MicroBatches = list[list[Batch]]

_SCALAR = tf.TensorSpec([], tf.float32)
_LOSS_SCALE = LossScale(_SCALAR, _SCALAR)


class StepInputs(NamedTuple):
    """What the host gives the device for one step.

    Attributes:
        micro_batches: The batches of this process.
        seeds: For each micro-batch, dropout's seed on each local replica, [replicas, 2] int32.
        controls: The flattened `Controls`, as one float32 vector.
    """

    micro_batches: MicroBatches
    seeds: list[tf.Tensor]
    controls: tf.Tensor


class Report(NamedTuple):
    """What the device says of a step. It comes as one vector, which stays on the device until the host asks for it.

    Attributes:
        losses: Each term of the loss.
        decision: What became of the step.
        own_rate: The main part's rate if its optimizer has a schedule of its own, or else 0.
    """

    losses: dict[str, Any]
    decision: Decision
    own_rate: Any


class Reduced(NamedTuple):
    """The whole step's gradient and the decision on it, as each local replica holds them, and its `Report`, [1, n]."""

    totals: list[Contribution]
    decisions: list[Decision]
    report: tf.Tensor


class StepGraphs:
    """The graphs of a step: count, compute the reduced gradient, and apply it. None makes the host wait for a card.

    Args:
        state: The model and its optimizers.
        objective: Supplies the losses and their counts.
        strategy: Runs the graphs on each local replica, and supplies the collectives.
        batch_specs: The spec of each local replica's micro-batch.
        accumulation_steps: The number of micro-batches in a step.
        controls: The controls of any step, which show their layout.
        jit: Whether XLA compiles the gradients and the update. The collectives stay outside it.
    """

    def __init__(
        self,
        state: State,
        objective: Objective,
        strategy: Strategy,
        batch_specs: list[Batch],
        accumulation_steps: int,
        controls: Controls,
        jit: bool,
    ) -> None:
        self._state = state
        self._objective = objective
        self._strategy = strategy
        self._controls_layout = controls
        self._jit = jit
        is_plain_cpu = _is_plain_cpu(strategy, jit)
        self._overlaps = accumulation_steps == 1 and not jit and strategy.sums_while_computing
        # A card would have to wait for the host to jump over the update of a step that is not finite.
        self._branches = is_plain_cpu and len(batch_specs) == 1
        self._apply = Update(state, strategy, self._maybe_compile, is_always_finite=self._branches)
        parts = [optimized.part for optimized in state.parts]
        keeps_sparse = is_plain_cpu and not state.is_sharded
        gradient_function = GradientFunction(state.model, objective, parts, keeps_sparse, state.lists)
        self._gradient_function = self._maybe_compile(gradient_function)

        counted_terms = _trace(objective.counts, batch_specs[0]).structured_outputs
        self._count_graph = _trace(self._count, [batch_specs] * accumulation_steps) if counted_terms else None

        seed_spec = tf.TensorSpec([len(batch_specs), 2], tf.int32)
        controls_spec = tf.TensorSpec([len(tf.nest.flatten(controls))], tf.float32)
        micro_batch_specs = (batch_specs, seed_spec, dict.fromkeys(counted_terms, _SCALAR), controls_spec, _LOSS_SCALE)
        if accumulation_steps == 1:
            # In one graph, gradients can be reduced while the backward pass is still running.
            self._whole_graph = _trace(self._contribute_and_reduce, *micro_batch_specs)
            totals, decisions, _ = self._whole_graph.structured_outputs
        else:
            self._contribute_graph = _trace(self._contribute, *micro_batch_specs)
            contribution_specs = _specs_of(self._contribute_graph.structured_outputs)
            self._add_graph = _trace(self._add, contribution_specs, contribution_specs)
            self._reduce_graph = _trace(self._reduce, contribution_specs, _LOSS_SCALE)
            totals, decisions, _ = self._reduce_graph.structured_outputs
        if not totals[0].dense and not totals[0].sparse:
            raise UsageError("the loss does not depend on any trainable weight")

        decision_specs = tf.nest.map_structure(lambda _: _SCALAR, decisions)
        self._update_graph = _trace(self._update, _specs_of(totals), decision_specs, controls_spec)
        self._input_specs = StepInputs(
            [batch_specs] * accumulation_steps, [seed_spec] * accumulation_steps, controls_spec
        )
        self._groups: dict[int, Any] = {}
        passes = self._whole_graph if accumulation_steps == 1 else self._contribute_graph
        is_optimized_enough = strategy.replicas == 1 and has_native_products(passes.graph)
        self._call_options = calls_without_graph_optimizer() if is_optimized_enough else None

    def reduced_gradient(self, inputs: StepInputs, loss_scale: LossScale) -> Reduced:
        """Compute a step's gradient, and decide on it. No variable is written."""
        with calling_with(self._call_options):
            return self._run_passes(inputs, loss_scale)

    def _run_passes(self, inputs: StepInputs, loss_scale: LossScale) -> Reduced:
        micro_batches, seeds, controls = inputs

        # 1. Count what the loss sums are divided by, over all replicas and micro-batches.
        counts = self._count_graph(micro_batches) if self._count_graph else {}

        # 2. Run the forward and backward passes (gradients.py).
        # 3. Sum over the replicas (reduction.py), and decide on skipping, clipping and the loss scale (decision.py).
        if len(micro_batches) == 1:
            return Reduced(*self._whole_graph(micro_batches[0], seeds[0], counts, controls, loss_scale))
        accumulated = self._contribute_graph(micro_batches[0], seeds[0], counts, controls, loss_scale)
        for batches, seed in zip(micro_batches[1:], seeds[1:], strict=True):
            contributions = self._contribute_graph(batches, seed, counts, controls, loss_scale)
            accumulated = self._add_graph(accumulated, contributions)
        return Reduced(*self._reduce_graph(accumulated, loss_scale))

    def update(self, inputs: StepInputs, reduced: Reduced) -> LossScale:
        """Apply what `reduced_gradient` returned (update.py), and return the next step's loss scale."""

        def apply() -> None:
            with calling_with(self._call_options):
                self._update_graph(reduced.totals, reduced.decisions, inputs.controls)

        if self._branches:
            tf.cond(tf.cast(reduced.decisions[0].is_finite, tf.bool), apply, lambda: None)
        else:
            apply()
        return reduced.decisions[0].loss_scale

    def group(self, count: int) -> Callable[[list[StepInputs], LossScale], tuple[tf.Tensor, LossScale]]:
        """Return a graph that takes `count` steps in one call, and returns their reports and the next loss scale.

        Every rank asks for it at the same step.
        """

        def steps(all_inputs: list[StepInputs], loss_scale: LossScale) -> tuple[tf.Tensor, LossScale]:
            reports: list[tf.Tensor] = []
            for inputs in all_inputs:
                # Or else all steps' counts would start at once, and the ranks' collectives in any order.
                with tf.control_dependencies(reports[-1:]):
                    reduced = self.reduced_gradient(inputs, loss_scale)
                loss_scale = self.update(inputs, reduced)
                reports.append(reduced.report)
            return tf.concat(reports, 0), loss_scale

        if count not in self._groups:
            self._groups[count] = _trace(steps, [self._input_specs] * count, _LOSS_SCALE)
        return self._groups[count]

    def read_report(self, numbers: Sequence[float]) -> Report:
        """Return one row of a report, with its Python numbers in their places."""
        report: Report = tf.nest.pack_sequence_as(self._report_layout, list(numbers))
        return report

    # The methods below run only while they are traced.

    def _count(self, micro_batches: MicroBatches) -> dict[str, tf.Tensor]:
        def count_on_replica(*batches: Batch) -> dict[str, tf.Tensor]:
            with keep_float32():
                counts = [self._objective.counts(batch) for batch in batches]
                terms = list(counts[0])
                own = [tf.add_n([tf.cast(count[term], tf.float32) for count in counts]) for term in terms]
                (totals,) = self._strategy.all_sum([tf.stack(own)])
                return dict(zip(terms, tf.unstack(totals), strict=True))

        return self._strategy.run(count_on_replica, *micro_batches)[0]

    def _contribute(
        self, batches: list[Batch], seeds: tf.Tensor, counts: dict[str, Any], controls: tf.Tensor, scale: LossScale
    ) -> list[Contribution]:
        divisors = Divisors(self._unpacked(controls).examples, counts)

        def on_replica(batch: Batch, seed: tf.Tensor) -> Contribution:
            return self._gradient_function(batch, seed, divisors, scale.factor)

        return self._strategy.run(on_replica, batches, tf.unstack(seeds))

    def _add(self, first: list[Contribution], second: list[Contribution]) -> list[Contribution]:
        return self._strategy.run(add_contributions, first, second)

    def _reduce(self, contributions: list[Contribution], loss_scale: LossScale) -> Reduced:
        @self._maybe_compile
        def complete_and_decide(total: Contribution, loss_scale: LossScale) -> tuple[Contribution, Decision]:
            with keep_float32():
                total = completed(total, loss_scale.factor, self._state)
                return total, decide(total, loss_scale, self._state)

        def on_replica(own: Contribution) -> tuple[Contribution, Decision]:
            with keep_float32():
                total = sum_over_replicas(own, self._strategy, self._overlaps)
            return complete_and_decide(total, loss_scale)

        totals, decisions = zip(*self._strategy.run(on_replica, contributions), strict=True)
        main = self._state.parts[0].optimizer
        with keep_float32():
            own_rate = tf.cast(main.keras_optimizer.learning_rate, tf.float32) if main.has_own_schedule else 0.0
            report = Report(totals[0].losses, decisions[0], own_rate)
            self._report_layout = tf.nest.map_structure(lambda _: 0.0, report)
            return Reduced(list(totals), list(decisions), tf.stack(tf.nest.flatten(report))[None])

    def _contribute_and_reduce(
        self, batches: list[Batch], seeds: tf.Tensor, counts: dict[str, Any], controls: tf.Tensor, scale: LossScale
    ) -> Reduced:
        return self._reduce(self._contribute(batches, seeds, counts, controls, scale), scale)

    def _update(self, totals: list[Contribution], decisions: list[Decision], controls: tf.Tensor) -> None:
        self._apply(totals, decisions, self._unpacked(controls))

    def _unpacked(self, controls: tf.Tensor) -> Controls:
        unpacked: Controls = tf.nest.pack_sequence_as(self._controls_layout, tf.unstack(controls))
        return unpacked

    def _maybe_compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, jit_compile=True, autograph=False) if self._jit else function


def _is_plain_cpu(strategy: Strategy, jit: bool) -> bool:
    """Only there is it free for the work of a step to depend on its data, as a branch or a sparse sum does.

    A call to a CPU returns when its work is done, so the host can also read a result without waiting.
    """
    return "CPU" in strategy.devices[0] and not jit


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
