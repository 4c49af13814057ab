"""Writes a step's result into the variables. Nothing else in a step does, and this holds no collective."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.step.gradients import Contribution, weight_positions
from tf_examples.engine.step.state import OptimizedPart, State
from tf_examples.optimizers.base import GradientPairs


class Controls(NamedTuple):
    """What the host has decided for one update.

    Attributes:
        rates: The learning rate of each part, in the order of `State.parts`.
        clip_factors: What each part's gradient is multiplied by, to keep to its `clip_norm`.
        ema_decay: The decay of the weights' moving average.
    """

    rates: list[Any]
    clip_factors: list[Any]
    ema_decay: Any


def apply_update(
    totals: list[Contribution],
    controls: Controls,
    state: State,
    strategy: Strategy,
    maybe_compile: Callable[[Callable[..., Any]], Callable[..., Any]],
) -> None:
    """Update the weights, the optimizers' slots, the non-trainable weights and the moving averages.

    Args:
        totals: The whole step's gradient, as each local replica holds it.
        controls: Scalar tensors.
        state: What is updated.
        strategy: Runs the update on each local replica.
        maybe_compile: Wraps a function for XLA, if that is in use.
    """

    def apply_optimizers(total: Contribution, controls: Controls, on_each_replica: bool) -> None:
        for optimized, rate, clip_factor in zip(state.parts, controls.rates, controls.clip_factors, strict=True):
            if optimized.optimizer.runs_on_each_replica == on_each_replica:
                _apply_optimizer(optimized, _gradients_of(optimized, total, state), rate, clip_factor)

    @maybe_compile
    def update_replica(total: Contribution, controls: Controls) -> None:
        apply_optimizers(total, controls, on_each_replica=True)
        _apply_state_changes(total, state)
        for weight, average in state.averaged_weights():
            average.value.assign_sub((average.value - weight.value) * tf.cast(1 - controls.ema_decay, average.dtype))

    with tf.device(strategy.devices[0]):
        apply_optimizers(totals[0], controls, on_each_replica=False)
    strategy.run(lambda total: update_replica(total, controls), totals)
    for optimized in state.parts:
        optimized.optimizer.count_step()


def _apply_optimizer(optimized: OptimizedPart, gradients: GradientPairs, rate: Any, clip_factor: Any) -> None:
    """Apply the optimizer once for each rate. Without layer-wise decay there is only one."""
    if not optimized.rate_factors:
        optimized.optimizer.apply(gradients, rate, clip_factor)
        return
    by_factor = collections.defaultdict(list)
    for variable, gradient in gradients:
        by_factor[optimized.rate_factors.get(id(variable), 1.0)].append((variable, gradient))
    for factor, pairs in by_factor.items():
        optimized.optimizer.apply(pairs, rate * factor, clip_factor)


def _gradients_of(optimized: OptimizedPart, total: Contribution, state: State) -> GradientPairs:
    """The part's variables with their gradients. A variable that the loss does not depend on is left out."""
    positions = weight_positions(state.model)
    pairs = []
    for variable in optimized.part.variables:
        position = positions[id(variable)]
        if position in total.sparse:
            indices, rows = total.sparse[position]
            pairs.append((variable, tf.IndexedSlices(rows, indices, tf.constant(list(variable.shape), indices.dtype))))
        elif position in total.dense:
            pairs.append((variable, total.dense[position]))
    return pairs


def _apply_state_changes(total: Contribution, state: State) -> None:
    weights = state.model.weights
    for position, change in total.state_changes.items():
        weight = weights[position].value
        if not weight.dtype.is_floating:
            change = tf.round(change)
        weight.assign_add(tf.cast(change, weight.dtype))
