"""The Keras metrics that a user passes to `train` or `evaluate`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError
from tf_examples.private_apis import metric_is_minimized

# A classifier gives class indices and a probability for each class. These metrics want them in another form.
_WANT_POSITIVE_CLASS = (
    keras.metrics.AUC,
    keras.metrics.BinaryAccuracy,
    keras.metrics.BinaryCrossentropy,
    keras.metrics.BinaryIoU,
    keras.metrics.FalseNegatives,
    keras.metrics.FalsePositives,
    keras.metrics.Precision,
    keras.metrics.PrecisionAtRecall,
    keras.metrics.Recall,
    keras.metrics.RecallAtPrecision,
    keras.metrics.SensitivityAtSpecificity,
    keras.metrics.SpecificityAtSensitivity,
    keras.metrics.TrueNegatives,
    keras.metrics.TruePositives,
)
_WANT_ONE_HOT_TARGETS = (
    keras.metrics.CategoricalAccuracy,
    keras.metrics.CategoricalCrossentropy,
    keras.metrics.CategoricalHinge,
    keras.metrics.FBetaScore,
    keras.metrics.KLDivergence,
    keras.metrics.TopKCategoricalAccuracy,
)
_SMALLEST_PROBABILITY = 1e-30


@runtime_checkable
class DeclaresDirection(Protocol):
    """A metric of the user's own that says which way is better."""

    lower_is_better: bool


class KerasMetrics:
    """Keras metrics, updated on the host. It is false when there are none.

    Args:
        metrics: `keras.metrics.Metric` objects, their names, or functions of `(y_true, y_pred)`.
    """

    def __init__(self, metrics: Sequence[Any] = ()) -> None:
        self._metrics = [_as_metric(metric) for metric in metrics]
        names = [metric.name for metric in self._metrics]
        for name in names:
            if name in ("loss", "examples") or names.count(name) > 1:
                raise UsageError(f"metrics: the name {name} is taken; give the metric another `name`")

    def __bool__(self) -> bool:
        return bool(self._metrics)

    def reset(self) -> None:
        """Forget the examples seen so far."""
        for metric in self._metrics:
            metric.reset_state()

    def update(self, batches: Sequence[Arrays]) -> None:
        """Add batches, each with `targets` and `predictions` for real examples only."""
        for batch in batches:
            if len(batch["targets"]):
                for metric in self._metrics:
                    _update(metric, batch["targets"], batch["predictions"])

    def results(self) -> dict[str, float]:
        """Return each metric under its own name. One that has a value for each class gives `name/0`, `name/1`, ..."""
        results = {}
        for metric in self._metrics:
            result = metric.result()
            named_values = result if isinstance(result, Mapping) else {metric.name: result}
            for name, value in named_values.items():
                values = np.asarray(value, np.float64).ravel()
                results[name] = float(values.mean())
                if len(values) > 1:
                    results |= {f"{name}/{index}": float(each) for index, each in enumerate(values)}
        return results

    def lower_is_better(self) -> dict[str, bool]:
        """Return the direction of each metric that declares one."""
        directions = {}
        for metric in self._metrics:
            direction = metric.lower_is_better if isinstance(metric, DeclaresDirection) else metric_is_minimized(metric)
            if direction is not None:
                directions[metric.name] = direction
        return directions


def _as_metric(metric: Any) -> keras.metrics.Metric:
    if metric in ("accuracy", "acc"):
        return keras.metrics.MeanMetricWrapper(_accuracy, name=metric)
    try:
        resolved = keras.metrics.get(metric)
    except ValueError as error:
        raise UsageError(f"metrics: {metric!r} is not a Keras metric") from error
    if isinstance(resolved, keras.metrics.Metric):
        if isinstance(metric, str):
            return type(resolved).from_config({**resolved.get_config(), "name": metric})
        return resolved
    function = resolved.func if isinstance(resolved, functools.partial) else resolved
    named = function if inspect.isroutine(function) else type(function)
    return keras.metrics.MeanMetricWrapper(resolved, name=metric if isinstance(metric, str) else named.__name__)


def _accuracy(targets: tf.Tensor, predictions: tf.Tensor) -> tf.Tensor:
    """What `compile(metrics=["accuracy"])` means, which depends on the shapes."""
    if predictions.shape[-1] == 1:
        return keras.metrics.binary_accuracy(targets, predictions)
    if targets.shape == predictions.shape:
        return keras.metrics.categorical_accuracy(targets, predictions)
    return keras.metrics.sparse_categorical_accuracy(targets, predictions)


def _update(metric: keras.metrics.Metric, targets: np.ndarray, predictions: np.ndarray) -> None:
    has_class_indices = np.issubdtype(targets.dtype, np.integer) and targets.shape == predictions.shape[:-1]
    if has_class_indices:
        targets, predictions = _in_form_for(metric, targets, predictions)
    try:
        metric.update_state(tf.constant(targets), tf.constant(predictions))
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        shapes = f"targets {list(targets.shape)} and predictions {list(predictions.shape)}"
        raise UsageError(f"the metric {metric.name} cannot take {shapes}: {' '.join(str(error).split())}") from error


def _in_form_for(
    metric: keras.metrics.Metric, labels: np.ndarray, probabilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert a classifier's labels, [...], and probabilities, [..., classes], to what one of Keras's metrics wants."""
    config = metric.get_config()
    classes = probabilities.shape[-1]
    wants_logits = config.get("from_logits", False)
    log_probabilities = np.log(probabilities + _SMALLEST_PROBABILITY)
    one_hot = (labels[..., None] == np.arange(classes)).astype(np.float32)

    if isinstance(metric, _WANT_POSITIVE_CLASS):
        scores = (
            log_probabilities - np.log(1 - probabilities + _SMALLEST_PROBABILITY) if wants_logits else probabilities
        )
        looks_at_each_class = config.get("multi_label") or config.get("top_k") or config.get("class_id") is not None
        if classes == 2 and not looks_at_each_class:
            return one_hot[..., 1:], scores[..., 1:]
        return one_hot, scores
    if isinstance(metric, keras.metrics.Accuracy):
        return labels, probabilities.argmax(-1)
    if isinstance(metric, keras.metrics.IoU):
        targets = labels if metric.sparse_y_true else one_hot
        return targets, probabilities.argmax(-1) if metric.sparse_y_pred else probabilities
    targets = one_hot if isinstance(metric, _WANT_ONE_HOT_TARGETS) else labels
    return targets, log_probabilities if wants_logits else probabilities
