"""Makes a replica's losses stand for the whole batch's: their mean, weighted by rows, is what one process computes.

A plain mean over examples already is that. A mask or sample weights may change the divisor, and a sum has none.
"""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.engine.fit.overrides import StandIns, using
from tf_examples.engine.fit.replica import Replica
from tf_examples.precision import keep_float32

# A call of `add_loss`: the layer's position in the model, and how many calls of that layer came before it.
AddedLoss = tuple[int, int]

_MEANS = ("sum_over_batch_size", "mean")
# These return a value for each example, but compare the examples of a batch with each other.
_COUPLE_EXAMPLES = (keras.losses.Circle,)

_keeps_rows: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


class Losses:
    """The losses of one replica's step.

    Args:
        replica: The replica.
        model: The model.
        summed: The calls of `add_loss` that pass a sum over the batch, from `sums.find_sums`.
    """

    def __init__(self, replica: Replica, model: keras.Model, summed: set[AddedLoss]) -> None:
        self._replica = replica
        self._summed = summed
        self._calls = AddLossCalls(model)
        self._is_on_whole_batch = False

    @keep_float32()
    def call(
        self, plain: Callable[..., Any], loss: keras.Loss, y_true: Any, y_pred: Any, sample_weight: Any = None
    ) -> Any:
        """Stands in for `keras.Loss.__call__`. A loss that is not one of each row, as Dice is not, gets all rows."""
        if self._is_on_whole_batch:
            return plain(loss, y_true, y_pred, sample_weight)

        def values_of(y_true: Any, y_pred: Any) -> Any:
            return loss.call(*keras.tree.map_structure(lambda value: tf.cast(value, loss.dtype), (y_true, y_pred)))

        if not isinstance(loss, _COUPLE_EXAMPLES) and keeps_rows(loss, values_of, y_true, y_pred):
            return plain(loss, y_true, y_pred, sample_weight)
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
        if self._is_on_whole_batch:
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

    def average(
        self, _: Callable[..., Any], per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
    ) -> tf.Tensor:
        """Stands in for `tf.nn.compute_average_loss`, which steps that were written for tf.distribute use."""
        own = average_of_own_rows(per_example_loss, sample_weight, global_batch_size)
        return own if global_batch_size is None else self._replica.unweighted(own)

    def add(self, plain: Callable[..., Any], layer: keras.Layer, loss: Any) -> None:
        """Stands in for `keras.Layer.add_loss`."""
        for term in keras.tree.flatten(loss):
            is_sum = self._calls.count(layer) in self._summed
            plain(layer, self._replica.unweighted(term) if is_sum else term)


class AddLossCalls:
    """Numbers the calls of `add_loss` in one step."""

    def __init__(self, model: keras.Model) -> None:
        self._positions = {id(layer): position for position, layer in enumerate(private_apis.all_layers(model))}
        self._counts: collections.Counter[int] = collections.Counter()

    def count(self, layer: keras.Layer) -> AddedLoss:
        """Return the name of a call that `layer` makes now."""
        position = self._positions.get(id(layer), -1)
        self._counts[position] += 1
        return position, self._counts[position] - 1


def average_of_own_rows(per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None) -> tf.Tensor:
    """Return what `tf.nn.compute_average_loss` returns outside any strategy."""
    values = tf.convert_to_tensor(per_example_loss)
    total = tf.cast(private_apis.weighted_total(values, sample_weight), values.dtype)
    rows = tf.shape(values)[0] if global_batch_size is None else global_batch_size
    return tf.math.divide_no_nan(total, tf.cast(rows, values.dtype))


def keeps_rows(owner: object, function: Callable[[Any, Any], Any], y_true: Any, y_pred: Any) -> bool:
    """Return whether the function of a loss or a metric, `owner`, gives values for each row, and not for the batch.

    A value for each class looks like one for each row if there are as many of both. So it is traced for any number.
    """
    if owner not in _keeps_rows:
        with using(StandIns()):
            try:
                specs = keras.tree.map_structure(_with_any_rows, (y_true, y_pred))
                shape = tf.function(function, autograph=False).get_concrete_function(*specs).structured_outputs.shape
                _keeps_rows[owner] = shape.rank is None or (shape.rank > 0 and shape[0] is None)
            except Exception:  # it needs fixed shapes, or real numbers
                _keeps_rows[owner] = tf.convert_to_tensor(function(y_true, y_pred)).shape.rank != 0
    return _keeps_rows[owner]


def _with_any_rows(value: Any) -> tf.TensorSpec:
    tensor = tf.convert_to_tensor(value)
    return tf.TensorSpec([None, *tensor.shape[1:]] if tensor.shape.rank else [], tensor.dtype)
