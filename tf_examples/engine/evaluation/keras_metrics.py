"""The Keras metrics that a user passes to `train`, `evaluate` or `compile`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.nested import SAMPLE_WEIGHT
from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError
from tf_examples.private_apis import metric_is_minimized
from tf_examples.tasks.base import Task
from tf_examples.tasks.regression.program import Program
from tf_examples.tasks.regression.task import Supervised
from tf_examples.tasks.shared.outputs import ONLY_OUTPUT, check_output_names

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


class _Entry(NamedTuple):
    """A metric, the name that it appears under, the output that it looks at, and whether it takes sample weights."""

    metric: keras.metrics.Metric
    prefix: str
    output: str
    is_weighted: bool

    @property
    def name(self) -> str:
        return self.prefix + self.metric.name


def metrics_of(program: Program, task: Task) -> KerasMetrics:
    """Return the metrics that were passed or compiled, for the outputs that `task` scores."""
    if program.has_own_step:
        return KerasMetrics()  # the model updates them itself
    if isinstance(task, Supervised):
        return KerasMetrics(program.metrics, program.weighted_metrics, task.output_names, come_first=True)
    return KerasMetrics(program.metrics, program.weighted_metrics)


class KerasMetrics:
    """Keras metrics, updated on the host. It is false when there are none.

    Args:
        metrics: `keras.metrics.Metric` objects, their names, or functions of `(y_true, y_pred)`. For several outputs
            they are in a dictionary or a list, as `compile` takes them, and their names start with the output's.
        weighted_metrics: The same, for those that take the sample weights into account.
        output_names: The names of the model's outputs.
        come_first: Whether these stand before the task's own metrics, so that the first chooses the best checkpoint.
    """

    def __init__(
        self,
        metrics: Any = None,
        weighted_metrics: Any = None,
        output_names: Sequence[str] = (ONLY_OUTPUT,),
        come_first: bool = False,
    ) -> None:
        self.come_first = come_first
        self._entries: list[_Entry] = []
        for is_weighted, given in ((False, metrics), (True, weighted_metrics)):
            for output, listed in _lists_by_output(given, output_names).items():
                for metric in listed:
                    self._add(_as_metric(metric), output, is_weighted)

    def _add(self, metric: keras.metrics.Metric, output: str, is_weighted: bool) -> None:
        taken = ["loss", "examples", *(entry.name for entry in self._entries)]
        entry = _Entry(metric, f"{output}_" if output else "", output, is_weighted)
        if is_weighted and entry.name in taken:
            entry = entry._replace(prefix=f"{entry.prefix}weighted_")
        if entry.name in taken:
            raise UsageError(f"metrics: the name {entry.name} is taken; give the metric another `name`")
        self._entries.append(entry)

    def __bool__(self) -> bool:
        return bool(self._entries)

    def reset(self) -> None:
        """Forget the examples seen so far."""
        for entry in self._entries:
            entry.metric.reset_state()

    def update(self, batches: Sequence[Arrays]) -> None:
        """Add batches of real examples only. Their keys are those of `Scores.by_output`, as `OUTPUT/targets`."""
        for batch in filter(lambda batch: len(batch["index"]), batches):
            for metric, _, output, is_weighted in self._entries:
                if f"{output}/targets" not in batch:
                    raise UsageError(f"the metric {metric.name} needs targets for the model's output {output}")
                sample_weight = batch.get(f"{output}/{SAMPLE_WEIGHT}") if is_weighted else None
                weights = _product(batch.get(f"{output}/mask"), sample_weight)
                _update(metric, batch[f"{output}/targets"], batch[f"{output}/predictions"], weights)

    def results(self) -> dict[str, float]:
        """Return each metric under its own name. One that has a value for each class gives `name/0`, `name/1`, ..."""
        results = {}
        for metric, prefix, _, _ in self._entries:
            result = metric.result()
            named_values = result if isinstance(result, Mapping) else {metric.name: result}
            for own_name, value in named_values.items():
                name = prefix + own_name
                values = np.asarray(value, np.float64).ravel()
                results[name] = float(values.mean())
                if len(values) > 1:
                    results |= {f"{name}/{index}": float(each) for index, each in enumerate(values)}
        return results

    def lower_is_better(self) -> dict[str, bool]:
        """Return the direction of each metric that declares one."""
        directions = {}
        for metric, prefix, _, _ in self._entries:
            direction = metric.lower_is_better if isinstance(metric, DeclaresDirection) else metric_is_minimized(metric)
            if direction is not None:
                directions[prefix + metric.name] = direction
        return directions


def _lists_by_output(given: Any, names: Sequence[str]) -> dict[str, list[Any]]:
    if not given:
        return {}
    if len(names) == 1 and not (isinstance(given, Mapping) and len(given) > 1):
        return {names[0]: keras.tree.flatten(given)}
    if isinstance(given, Mapping):
        check_output_names(given, names, "metrics")
    elif len(given) == len(names):
        given = dict(zip(names, given, strict=True))
    else:
        raise UsageError(f"metrics: the model has the outputs {', '.join(names)}; give a dictionary with those keys")
    return {name: keras.tree.flatten(listed) for name, listed in given.items() if listed is not None}


def _product(mask: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray | None:
    """The weights' axes are the first ones of the mask."""
    if mask is None or weights is None:
        return weights if mask is None else mask
    return mask * weights.reshape(weights.shape[: mask.ndim] + (1,) * (mask.ndim - weights.ndim))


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


def _update(
    metric: keras.metrics.Metric, targets: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None
) -> None:
    has_class_indices = np.issubdtype(targets.dtype, np.integer) and targets.shape == predictions.shape[:-1]
    if has_class_indices:
        targets, predictions = _in_form_for(metric, targets, predictions)
    weighting = {} if weights is None else {"sample_weight": tf.constant(weights)}
    try:
        metric.update_state(tf.constant(targets), tf.constant(predictions), **weighting)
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
