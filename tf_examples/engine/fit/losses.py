"""Makes a replica's losses stand for the whole batch's: their mean, weighted by rows, is what one process computes.

A plain mean over examples already is that. A mask or sample weights may change the divisor, and a sum has none.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.engine.fit.replica import Replica

# A call of `add_loss`: the layer's position in the model, and how many calls of that layer came before it.
AddedLoss = tuple[int, int]

_MEANS = ("sum_over_batch_size", "mean")
# These return a value for each example, but compare the examples of a batch with each other.
_COUPLE_EXAMPLES = (keras.losses.Circle,)


class Losses:
    """The losses of one replica's step.

    Args:
        replica: The replica.
        model: The model.
        summed: The calls of `add_loss` that pass a sum over the batch, from `find_summed_losses`.
    """

    def __init__(self, replica: Replica, model: keras.Model, summed: set[AddedLoss]) -> None:
        self._replica = replica
        self._summed = summed
        self._calls = _AddLossCalls(model)
        self._was_one_number = False
        self._is_on_whole_batch = False

    def call(
        self, plain: Callable[..., Any], loss: keras.Loss, y_true: Any, y_pred: Any, sample_weight: Any = None
    ) -> Any:
        """Stands in for `keras.Loss.__call__`. A loss that is one number for the batch, as Dice is, gets all rows."""
        if self._is_on_whole_batch:
            return plain(loss, y_true, y_pred, sample_weight)
        if not isinstance(loss, _COUPLE_EXAMPLES):
            value = plain(loss, y_true, y_pred, sample_weight)
            if not self._was_one_number:
                return value
        self._is_on_whole_batch = True
        try:
            return plain(loss, *self._replica.whole_batch((y_true, y_pred, sample_weight)))
        finally:
            self._is_on_whole_batch = False

    def reduce(
        self,
        plain: Callable[..., Any],
        values: Any,
        sample_weight: Any = None,
        mask: Any = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> Any:
        """Stands in for the function by which Keras reduces a loss's values to one number."""
        own = plain(values, sample_weight, mask, reduction, dtype)
        self._was_one_number = len(values.shape) == 0 if tf.is_tensor(values) else False
        if self._was_one_number or self._is_on_whole_batch:
            return own
        if reduction == "sum":
            return self._replica.unweighted(own)
        weights = None
        if reduction in _MEANS:
            weights = mask
        elif reduction == "mean_with_sample_weight":
            weights = private_apis.masked_sample_weight(sample_weight, mask, own.dtype.name)
        if weights is None:
            return own
        divisor = tf.stop_gradient(tf.reduce_sum(tf.cast(weights, tf.float32))) * self._replica.present
        (whole_divisor,) = self._replica.all_sum([divisor])
        return own * tf.cast(self._replica.unweighted(tf.math.divide_no_nan(divisor, whole_divisor)), own.dtype)

    def add(self, plain: Callable[..., Any], layer: keras.Layer, loss: Any) -> None:
        """Stands in for `keras.Layer.add_loss`."""
        for term in keras.tree.flatten(loss):
            is_sum = self._calls.count(layer) in self._summed
            plain(layer, self._replica.unweighted(term) if is_sum else term)


class _AddLossCalls:
    def __init__(self, model: keras.Model) -> None:
        self._positions = {id(layer): position for position, layer in enumerate(private_apis.all_layers(model))}
        self._counts: collections.Counter[int] = collections.Counter()

    def count(self, layer: keras.Layer) -> AddedLoss:
        position = self._positions.get(id(layer), -1)
        self._counts[position] += 1
        return position, self._counts[position] - 1


def find_summed_losses(model: keras.Model, x: Any, training: bool) -> list[AddedLoss]:
    """Return the calls of `add_loss` that pass a sum over the batch, rather than a mean or a function of the weights.

    Nothing but its behaviour tells which a loss is: a sum doubles when each row of the inputs `x` is there twice.
    """
    doubled = keras.tree.map_structure(_twice, x)
    once = _added_losses(model, x, training, copies=1)
    twice = _added_losses(model, doubled, training, copies=2)
    return [call for call, value in once.items() if abs(twice[call] - 2 * value) < abs(twice[call] - value)]


def _twice(tensor: Any) -> Any:
    if isinstance(tensor, tf.SparseTensor):
        return tf.sparse.concat(0, [tensor, tensor])
    return tensor if tensor is None or tensor.shape.rank == 0 else tf.concat([tensor, tensor], axis=0)


def _added_losses(model: keras.Model, x: Any, training: bool, copies: int) -> dict[AddedLoss, float]:
    calls = _AddLossCalls(model)
    values = {}

    def record(layer: keras.Layer, loss: Any) -> None:
        for term in keras.tree.flatten(loss):
            # One value for each row is a sum too, since Keras adds them up, and it may well start at zero.
            values[calls.count(layer)] = float(term) if term.shape.rank == 0 else float(tf.size(term))

    plain_call = keras.Loss.__call__

    def call_loss(loss: keras.Loss, *arguments: Any, **keywords: Any) -> Any:
        """`Losses` takes care of a Keras loss that sums, so here it must not look like a sum."""
        value = plain_call(loss, *arguments, **keywords)
        return value / copies if loss.reduction == "sum" else value

    with (
        mock.patch.object(keras.Layer, "add_loss", record),
        mock.patch.object(keras.Loss, "__call__", call_loss),
        keras.StatelessScope(),
    ):
        model(x, training=training)
    return values
