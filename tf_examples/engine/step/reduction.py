"""From the replicas' contributions to the gradient of the whole step. Nothing here writes a variable."""

from __future__ import annotations

import math
from collections.abc import Mapping

import keras
import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.step.gradients import Contribution, SparseGradient, weight_positions
from tf_examples.engine.step.state import OptimizedPart, State
from tf_examples.kernels.lists import Lists

# Large enough to hide a collective's latency, and small enough that the first starts early in the backward pass.
BUCKET_BYTES = 25 << 20


def sum_over_replicas(own: Contribution, strategy: Strategy, in_buckets: bool) -> Contribution:
    """Return the sum of all replicas' contributions. Every replica calls this, and gets the same.

    Args:
        own: This replica's contribution, over all its micro-batches.
        strategy: Supplies the collectives.
        in_buckets: Whether the gradients go in several collectives, each of which can start as soon as the backward
            pass has reached its layers. If not, one collective carries all that is dense.
    """
    *early_buckets, last_bucket = _buckets(own.dense) if in_buckets else [own.dense]
    dense: dict[int, tf.Tensor] = {}
    for bucket in early_buckets:
        dense |= dict(zip(bucket, strategy.all_sum(list(bucket.values())), strict=True))

    rest = (last_bucket, own.row_uses, own.state_changes, tf.stack(list(own.losses.values())))
    sums = strategy.all_sum(tf.nest.flatten(rest))
    last_sums, row_uses, state_changes, loss_vector = tf.nest.pack_sequence_as(rest, sums)
    return Contribution(
        dense=dense | last_sums,
        sparse={position: _gathered(gradient, strategy) for position, gradient in own.sparse.items()},
        row_uses=row_uses,
        state_changes=state_changes,
        losses=dict(zip(own.losses, tf.unstack(loss_vector, len(own.losses)), strict=True)),
    )


def completed(total: Contribution, loss_scale: tf.Tensor, state: State) -> Contribution:
    """Undo the loss scale, and add regularisation. That comes after the sum over replicas, so it is added once."""
    dense = dict(total.dense)
    sparse = dict(total.sparse)
    if state.scales_loss:
        dense = {position: gradient / loss_scale for position, gradient in dense.items()}
        sparse = {position: SparseGradient(indices, rows / loss_scale) for position, (indices, rows) in sparse.items()}

    total = total._replace(dense=dense, sparse=sparse, row_uses=dict(total.row_uses))
    positions = weight_positions(state.model)
    for optimized in state.parts:
        _add_regularization(total, optimized, positions, state.lists)
    return total


def _buckets(gradients: Mapping[int, tf.Tensor]) -> list[dict[int, tf.Tensor]]:
    """The backward pass reaches the last layers first."""
    buckets: list[dict[int, tf.Tensor]] = [{}]
    filled = 0
    for position in sorted(gradients, reverse=True):
        if filled >= BUCKET_BYTES:
            buckets.append({})
            filled = 0
        gradient = gradients[position]
        buckets[-1][position] = gradient
        filled += math.prod(gradient.shape) * gradient.dtype.size
    return buckets


def _gathered(gradient: SparseGradient, strategy: Strategy) -> SparseGradient:
    """A sparse gradient stays sparse: the replicas' rows are joined rather than summed."""
    own = gradient.deduplicated()
    return SparseGradient(strategy.all_gather(own.indices), strategy.all_gather(own.rows)).deduplicated()


def _add_regularization(
    total: Contribution, optimized: OptimizedPart, positions: Mapping[int, int], lists: Lists
) -> None:
    """Add the gradients of the recipe's L2 term, and of each variable's Keras regularizer."""
    settings = optimized.settings.optimizer
    decayed_weights = {}
    for variable in optimized.part.variables:
        position = positions[id(variable)]
        decays = optimized.optimizer.decays_through_l2 and settings.decay_for(variable) > 0
        if not decays and variable.regularizer is None:
            continue
        # A penalty reaches every row of a table.
        total.row_uses.pop(position, None)
        if position in total.sparse:
            total.dense[position] = total.sparse.pop(position).as_table(variable.shape[0])
        if position not in total.dense:
            continue
        if decays:
            decayed_weights[position] = tf.convert_to_tensor(variable.value)
        if variable.regularizer is not None:
            total.dense[position] += _regularizers_gradient(variable)

    gradients = [total.dense[position] for position in decayed_weights]
    with_decay = lists.mix(gradients, list(decayed_weights.values()), 1, settings.weight_decay)
    total.dense.update(zip(decayed_weights, with_decay, strict=True))


def _regularizers_gradient(variable: keras.Variable) -> tf.Tensor:
    with tf.GradientTape() as tape:
        penalty = variable.regularizer(variable)
    return tf.convert_to_tensor(tape.gradient(penalty, variable.value, unconnected_gradients="zero"))
