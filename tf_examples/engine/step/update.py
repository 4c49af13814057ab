"""From the replicas' contributions to new weights.

`reduce_contributions` holds the step's collectives and writes no variable. `apply_update` writes the variables and
holds no collective. Between the two the host decides whether the step is finite, so a failed step changes nothing.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.step.gradients import Contribution, SparseGradient, weight_positions
from tf_examples.engine.step.state import OptimizedPart, State
from tf_examples.optimizers.base import GradientPairs


class Votes(NamedTuple):
    """Wishes that are summed along with the gradients, so that every rank acts on them at the same step."""

    stop: bool = False
    save: bool = False


class Summary(NamedTuple):
    """The few scalars that the host decides from. They are the same on every replica.

    Attributes:
        losses: Each loss term.
        gradient_norms: The norm of each part's gradient, in the order of `State.parts`.
        state_change_norm: The norm of the changes to non-trainable weights.
        votes: How many replicas cast each vote.
    """

    losses: dict[str, tf.Tensor]
    gradient_norms: list[tf.Tensor]
    state_change_norm: tf.Tensor
    votes: Votes


def reduce_contributions(
    own: Contribution, votes: tf.Tensor, loss_scale: tf.Tensor, state: State, strategy: Strategy
) -> tuple[Contribution, Summary]:
    """Return the whole step's gradient and its summary. Every replica calls this, and gets the same.

    Args:
        own: This replica's contribution, over all its micro-batches.
        votes: This replica's `Votes`, as a float32 vector.
        loss_scale: What the gradients were multiplied by.
        state: The model and its parts.
        strategy: Supplies the collectives.
    """
    # One collective carries all that is dense. The scalars travel as one vector.
    dense_values = (own.dense, own.state_changes, votes, tf.stack(list(own.losses.values())))
    sums = strategy.all_sum(tf.nest.flatten(dense_values))
    dense, state_changes, vote_counts, loss_vector = tf.nest.pack_sequence_as(dense_values, sums)
    losses = dict(zip(own.losses, tf.unstack(loss_vector, len(own.losses)), strict=True))
    sparse = {position: _gathered(gradient, strategy) for position, gradient in own.sparse.items()}

    if state.scales_loss:
        dense = {position: gradient / loss_scale for position, gradient in dense.items()}
        sparse = {position: SparseGradient(indices, rows / loss_scale) for position, (indices, rows) in sparse.items()}

    total = Contribution(dense, sparse, state_changes, losses={})
    positions = weight_positions(state.model)
    for optimized in state.parts:
        _add_regularization(total, optimized, positions)
    summary = Summary(
        losses=losses,
        gradient_norms=[_gradient_norm(total, optimized, positions) for optimized in state.parts],
        state_change_norm=_norm(list(state_changes.values())),
        votes=Votes(*tf.unstack(vote_counts, len(Votes._fields))),
    )
    return total, summary


def _gathered(gradient: SparseGradient, strategy: Strategy) -> SparseGradient:
    """A sparse gradient stays sparse: the replicas' rows are joined rather than summed."""
    own = gradient.deduplicated()
    return SparseGradient(strategy.all_gather(own.indices), strategy.all_gather(own.rows)).deduplicated()


def _add_regularization(total: Contribution, optimized: OptimizedPart, positions: Mapping[int, int]) -> None:
    """This comes after the sum over replicas, so that it is added once."""
    for variable in optimized.part.variables:
        position = positions[id(variable)]
        penalties = _penalty_gradients(variable, optimized)
        if not penalties:
            continue
        if position in total.sparse:
            indices, rows = total.sparse.pop(position)
            total.dense[position] = tf.math.unsorted_segment_sum(rows, indices, variable.shape[0])
        if position in total.dense:
            total.dense[position] = tf.add_n([total.dense[position], *penalties])


def _penalty_gradients(variable: keras.Variable, optimized: OptimizedPart) -> list[tf.Tensor]:
    """The gradients of the recipe's L2 term and of the variable's Keras regularizer."""
    gradients = []
    decay = optimized.settings.optimizer.decay_for(variable)
    if decay and optimized.optimizer.decays_through_l2:
        gradients.append(decay * variable.value)
    if variable.regularizer is not None:
        with tf.GradientTape() as tape:
            penalty = variable.regularizer(variable)
        gradients.append(tape.gradient(penalty, variable.value, unconnected_gradients="zero"))
    return gradients


def _gradient_norm(total: Contribution, optimized: OptimizedPart, positions: Mapping[int, int]) -> tf.Tensor:
    tensors = []
    for variable in optimized.part.variables:
        position = positions[id(variable)]
        if position in total.sparse:
            tensors.append(total.sparse[position].rows)
        elif position in total.dense:
            tensors.append(total.dense[position])
    return _norm(tensors)


def _norm(tensors: list[tf.Tensor]) -> tf.Tensor:
    return tf.linalg.global_norm(tensors) if tensors else tf.constant(0.0)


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
