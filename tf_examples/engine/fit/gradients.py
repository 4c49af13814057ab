"""Makes a replica's gradients those of the whole batch, and has an optimizer apply them once in each process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.engine.fit.replica import Replica
from tf_examples.precision import keep_float32

# None is the gradient of a variable that the loss does not depend on.
Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices | None


def own_dense_terms(replica: Replica, gradients: Sequence[Gradient]) -> list[tf.Tensor]:
    """Return what this replica adds to each dense gradient of the whole batch."""
    return [replica.weighted(gradient) for gradient in gradients if isinstance(gradient, tf.Tensor)]


def whole_gradients(replica: Replica, gradients: Sequence[Gradient], sums: Sequence[tf.Tensor]) -> list[Gradient]:
    """Return the whole batch's gradients, given this replica's, and `own_dense_terms` summed over the replicas."""
    remaining = iter(sums)
    whole: list[Gradient] = []
    for gradient in gradients:
        if isinstance(gradient, tf.IndexedSlices):
            # The rows are joined and not merged, because Keras clips and squares them one by one.
            rows = replica.all_gather(replica.weighted(gradient.values))
            whole.append(tf.IndexedSlices(rows, replica.all_gather(gradient.indices), gradient.dense_shape))
        else:
            whole.append(None if gradient is None else next(remaining))
    return whole


def tape_gradient(
    replica: Replica,
    plain: Callable[..., Any],
    tape: tf.GradientTape,
    target: Any,
    sources: Any,
    *more: Any,
    **options: Any,
) -> Any:
    """Stands in for `tf.GradientTape.gradient` in a model's own step, which may clip or use the result as it likes.

    The gradient at a tensor, such as an input, belongs to this replica's rows and stays as it is.
    """
    result = plain(tape, target, sources, *more, **options)
    gradients = tf.nest.flatten(result)
    is_of_weight = [isinstance(source, keras.Variable | tf.Variable) for source in keras.tree.flatten(sources)]
    own = [gradient if chosen else None for gradient, chosen in zip(gradients, is_of_weight, strict=True)]
    if isinstance(target, tf.Tensor) and target.shape.rank:
        # The tape adds up a loss for each row. One number in a list of one is a mean, unless it is a lone row's.
        is_sum = (tf.size(target) > 1) | (replica.rows <= 1)
        factor = tf.where(is_sum, replica.unweighted(replica.present), 1.0)
        own = [_scaled(gradient, factor) for gradient in own]
    whole = whole_gradients(replica, own, replica.all_sum(own_dense_terms(replica, own)))
    merged = [new if chosen else old for new, old, chosen in zip(whole, gradients, is_of_weight, strict=True)]
    return tf.nest.pack_sequence_as(result, merged)


@keep_float32()
def _scaled(gradient: Gradient, factor: tf.Tensor) -> Gradient:
    return None if gradient is None else tf.math.scalar_mul(tf.cast(factor, gradient.dtype), gradient)


def once_in_process(update: Callable[[], Any]) -> Any:
    """Run an optimizer's update where Keras sees no replicas, or it would sum the gradients a second time."""
    if not tf.distribute.has_strategy():
        return update()

    def update_all_copies(_: tf.distribute.Strategy) -> None:
        with private_apis.outside_distribution_strategy():
            update()

    return tf.distribute.get_replica_context().merge_call(update_all_copies)
