"""From a step's gradient to new weights. This is the only part of a step that writes variables."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.step.decision import Decision
from tf_examples.engine.step.gradients import Contribution, weight_positions
from tf_examples.engine.step.sharding import gather_directions
from tf_examples.engine.step.state import OptimizedPart, State
from tf_examples.optimizers.base import GradientPairs, TableGradient, apply_constraint
from tf_examples.optimizers.shardable import ShardableOptimizer
from tf_examples.precision import keep_float32

Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]


class Controls(NamedTuple):
    """The scalars of a step that follow from its number, so that the host knows them beforehand.

    Attributes:
        examples: The size of the global batch.
        rates: The learning rate of each part, in the order of `State.parts`.
        momenta: The momentum of each part whose schedule sets it, under the part's place in that order.
        ema_decay: The decay of the weights' moving average.
    """

    examples: Any
    rates: list[Any]
    momenta: dict[int, Any]
    ema_decay: Any


class Update:
    """Updates the weights, the optimizers' slots, the non-trainable weights and the moving averages.

    Args:
        state: What is updated.
        strategy: Runs the update on each local replica.
        maybe_compile: Wraps a function for XLA, if that is in use.
        is_always_finite: Whether the caller leaves the update out where a step is not finite. If not, it always runs,
            and its results are then dropped.
    """

    def __init__(self, state: State, strategy: Strategy, maybe_compile: Wrapper, is_always_finite: bool) -> None:
        self._state = state
        self._strategy = strategy
        self._maybe_compile = maybe_compile
        self._is_always_finite = is_always_finite
        self._positions = weight_positions(state.model)

    def __call__(self, totals: list[Contribution], decisions: list[Decision], controls: Controls) -> None:
        """Apply a step. `totals` and `decisions` are the same values, as each local replica holds them."""
        advance_shards = self._maybe_compile(self._advance_shards)
        update_replica = self._maybe_compile(self._update_replica)

        def on_replica(total: Contribution, decision: Decision) -> None:
            directions = {}
            if self._state.is_sharded:
                own_shards = advance_shards(total, decision, controls)
                with keep_float32():
                    directions = gather_directions(own_shards, self._state.model.weights, self._strategy)
            update_replica(total, directions, decision, controls)

        with tf.device(self._strategy.devices[0]), keep_float32():
            self._apply_keras_optimizers(totals[0], decisions[0], controls)
        self._strategy.run(on_replica, totals, decisions)
        for optimized in self._state.parts:
            optimized.optimizer.count_step(decisions[0].is_finite)

    def _apply_keras_optimizers(self, total: Contribution, decision: Decision, controls: Controls) -> None:
        """A Keras optimizer of the user's is called once for all replicas of the process."""
        parts = self._state.parts
        numbers = [number for number, optimized in enumerate(parts) if not optimized.optimizer.runs_on_each_replica]

        def apply() -> None:
            for number in numbers:
                self._apply_optimizer(number, total, decision, controls)

        if numbers:
            self._if_finite(decision, apply, [item for number in numbers for item in parts[number].written_variables])

    def _update_replica(
        self, total: Contribution, directions: dict[int, tf.Tensor], decision: Decision, controls: Controls
    ) -> None:
        state = self._state
        weights = state.model.weights
        numbers = [number for number, optimized in enumerate(state.parts) if optimized.optimizer.runs_on_each_replica]

        def apply() -> None:
            for number in numbers:
                if state.is_sharded:
                    self._move(state.parts[number], directions, controls.rates[number])
                else:
                    self._apply_optimizer(number, total, decision, controls)
            changed_weights = [weights[position].value for position in total.state_changes]
            state.lists.add_to(changed_weights, list(total.state_changes.values()))
            averaged = state.averaged_weights()
            new_weights = [tf.convert_to_tensor(weight.value) for weight, _ in averaged]
            state.lists.move_towards([average.value for _, average in averaged], new_weights, 1 - controls.ema_decay)

        written = [weights[position] for position in total.state_changes]
        written += [average for _, average in state.averaged_weights()]
        for number in numbers:
            optimized = state.parts[number]
            written += optimized.part.variables if state.is_sharded else optimized.written_variables
        with keep_float32():
            self._if_finite(decision, apply, written)

    def _apply_optimizer(self, number: int, total: Contribution, decision: Decision, controls: Controls) -> None:
        """Apply a part's optimizer once for each rate. Without layer-wise decay there is only one."""
        optimized = self._state.parts[number]
        by_factor = collections.defaultdict(list)
        for variable, gradient in self._gradients_of(optimized, total):
            by_factor[optimized.rate_factor(variable)].append((variable, gradient))
        for factor, pairs in by_factor.items():
            rate = controls.rates[number] * factor
            optimized.optimizer.apply(pairs, rate, decision.clip_factors[number], controls.momenta.get(number))

    def _advance_shards(self, total: Contribution, decision: Decision, controls: Controls) -> dict[int, tf.Tensor]:
        """The first half of a sharded update. Returns this replica's shard of each weight's direction."""
        directions = {}

        def advance() -> None:
            for number, optimized in enumerate(self._state.parts):
                optimizer = _shardable(optimized)
                momentum = optimizer.momentum_or(controls.momenta.get(number))
                for variable, gradient in self._gradients_of(optimized, total):
                    directions[self._positions[id(variable)]] = optimizer.direction(
                        variable,
                        optimizer.clipped(gradient, decision.clip_factors[number]),
                        tf.cast(controls.rates[number] * optimized.rate_factor(variable), variable.dtype),
                        tf.cast(momentum, variable.dtype),
                    )

        with keep_float32():
            _undone_unless(decision, advance, [slot for optimized in self._state.parts for slot in optimized.slots])
        return directions

    def _move(self, optimized: OptimizedPart, directions: dict[int, tf.Tensor], rate: tf.Tensor) -> None:
        """The second half of a sharded update."""
        for variable in optimized.part.variables:
            direction = directions.get(self._positions[id(variable)])
            if direction is not None:
                own_rate = tf.cast(rate * optimized.rate_factor(variable), variable.dtype)
                _shardable(optimized).move(variable, direction, own_rate)
                apply_constraint(variable)

    def _gradients_of(self, optimized: OptimizedPart, total: Contribution) -> GradientPairs:
        """The part's variables with their gradients. A variable that the loss does not depend on is left out."""
        pairs = []
        for variable in optimized.part.variables:
            position = self._positions[id(variable)]
            if position in total.sparse:
                indices, rows = total.sparse[position]
                shape = tf.constant(list(variable.shape), indices.dtype)
                pairs.append((variable, tf.IndexedSlices(rows, indices, shape)))
            elif position in total.row_uses and optimized.optimizer.skips_unused_rows:
                pairs.append((variable, TableGradient(total.dense[position], total.row_uses[position] > 0)))
            elif position in total.dense:
                pairs.append((variable, total.dense[position]))
        return pairs

    def _if_finite(self, decision: Decision, apply: Callable[[], None], written: Sequence[keras.Variable]) -> None:
        if self._is_always_finite:
            apply()
        else:
            _undone_unless(decision, apply, written)


def _undone_unless(decision: Decision, apply: Callable[[], None], written: Sequence[keras.Variable]) -> None:
    """Call `apply`, and give the variables their earlier values unless the step is finite. A compiler fuses the two."""
    is_finite = decision.is_finite > 0
    earlier_values = [tf.convert_to_tensor(variable.value) for variable in written]
    apply()
    for variable, earlier in zip(written, earlier_values, strict=True):
        variable.value.assign(tf.where(is_finite, variable.value, earlier))


def _shardable(optimized: OptimizedPart) -> ShardableOptimizer:
    assert isinstance(optimized.optimizer, ShardableOptimizer), "`State` refuses to shard any other"
    return optimized.optimizer
