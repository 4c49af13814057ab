"""One output's Keras loss, as a sum and a count that add up over replicas to what Keras gives for the whole batch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from tf_examples.precision import keep_float32
from tf_examples.private_apis import keras_mask
from tf_examples.tasks.base import Batch, weighted_sum
from tf_examples.tasks.shared.keras_losses import aligned, loss_reduction, unreduced_loss


class Elements(NamedTuple):
    """A loss before its reduction, with a value for each example, token or pixel. The last two may be None.

    Attributes:
        values: [n, ...] float32.
        mask: 1 for what counts, and 0 for padding and for an `ignore_class`. It has the shape of `values`.
        weights: The sample weights, in that shape too.
    """

    values: tf.Tensor
    mask: tf.Tensor | None
    weights: tf.Tensor | None


@dataclass(frozen=True)
class OutputLoss:
    """A Keras loss, and what it is multiplied by.

    Attributes:
        loss: A name, a `keras.losses.Loss`, or a function of `(y_true, y_pred)`.
        factor: Its entry in `loss_weights`.
    """

    loss: Any
    factor: float = 1.0

    def elements(self, targets: tf.Tensor, outputs: tf.Tensor, weights: tf.Tensor | None, batch: Batch) -> Elements:
        """Return the loss of each element. `weights` are for each example, or for each element."""
        compute = unreduced_loss(self.loss)
        output_mask = keras_mask(outputs)
        targets, outputs = aligned(targets, outputs)
        values = compute(targets, outputs)
        masks = [mask for mask in (output_mask, keras_mask(values)) if mask is not None]
        if values.shape.rank == 0:
            # The function has taken the mean itself, so it must not see the rows that only pad the batch.
            real_rows = tf.maximum(1, tf.math.count_nonzero(batch["weight"], dtype=tf.int32))
            values = compute(targets[:real_rows], outputs[:real_rows]) * tf.ones_like(batch["weight"])
            masks = []
        values = tf.cast(values, tf.float32)
        mask = tf.reduce_prod([spread(mask, values) for mask in masks], axis=0) if masks else None
        return Elements(values, mask, None if weights is None else spread(weights, values))

    def total(self, elements: Elements, batch: Batch) -> tf.Tensor:
        """Return the sum over the real examples of the batch."""
        values = elements.values
        for weights in (elements.mask, elements.weights):
            if weights is not None:
                values = tf.math.multiply_no_nan(values, weights)
        # Where the engine divides by the number of examples, each example contributes its mean.
        reduce = tf.reduce_sum if self.has_own_count(elements) else tf.reduce_mean
        with keep_float32():
            return self.factor * weighted_sum(reduce(values, axis=_inner_axes(values)), batch)

    def has_own_count(self, elements: Elements) -> bool:
        """Return whether the sum is divided by something other than the number of examples."""
        return elements.mask is not None or loss_reduction(self.loss) in ("sum", "mean_with_sample_weight")

    def count(self, elements: Elements, batch: Batch, batch_size: int) -> tf.Tensor:
        """Return this share of what the sum is divided by. `batch_size` is that of the global batch."""
        reduction = loss_reduction(self.loss)
        if reduction == "sum":
            return weighted_sum(tf.equal(batch["place"] % batch_size, 0), batch)  # 1 for each global batch
        counted = tf.ones_like(elements.values) if elements.mask is None else elements.mask
        if reduction == "mean_with_sample_weight" and elements.weights is not None:
            counted *= elements.weights
        return weighted_sum(tf.reduce_sum(counted, axis=_inner_axes(counted)), batch)


def spread(weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Return float32 `weights`, whose axes are the first ones of `values`, in the shape of `values`."""
    weights = tf.cast(weights, tf.float32)
    if weights.shape.rank > values.shape.rank:
        weights = tf.squeeze(weights, -1)
    while weights.shape.rank < values.shape.rank:
        weights = weights[..., None]
    return tf.broadcast_to(weights, tf.shape(values))


def _inner_axes(values: tf.Tensor) -> list[int]:
    return list(range(1, values.shape.rank))
