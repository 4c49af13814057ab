"""Makes a replica's Keras metrics those of the whole batch.

Keras's own metrics keep sums, so each replica counts its rows from zero and the counts are added up. A metric of the
user's own may keep anything, so every replica updates it with the whole batch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.engine.fit.losses import keeps_rows
from tf_examples.engine.fit.replica import Replica
from tf_examples.engine.fit.variables import add_total, write
from tf_examples.precision import keep_float32

# A subclass of one of these decides for itself what it adds up.
_GENERAL_CLASSES = (keras.Metric, keras.metrics.Mean, keras.metrics.Sum, keras.metrics.MeanMetricWrapper)


def all_metrics(model: keras.Model) -> list[keras.Metric]:
    """Return each of a model's metrics once, also where its class lists only some of them in `metrics`."""
    found = {}
    for metric in (*keras.Model.metrics.fget(model), *model.metrics):
        for leaf in private_apis.metrics_inside(metric):
            found[id(leaf)] = leaf
    return list(found.values())


def metric_variables(model: keras.Model) -> list[keras.Variable]:
    """Return the state of all of a model's metrics."""
    variables: dict[int, keras.Variable] = {}
    for metric in all_metrics(model):
        variables |= {id(variable): variable for variable in metric.variables}
    return list(variables.values())


def _keeps_sums(metric: keras.Metric) -> bool:
    nearest_of_keras = next(kind for kind in type(metric).__mro__ if kind.__module__.startswith("keras."))
    return nearest_of_keras is type(metric) or nearest_of_keras not in _GENERAL_CLASSES


class Metrics:
    """The metrics of one replica's step.

    Args:
        replica: The replica.
        metrics: What `all_metrics` returned.
        before: The value of each of their variables before the step, under the variable's `id`.

    Attributes:
        results: The tensors that `result` has returned. They are the same on all replicas.
    """

    def __init__(self, replica: Replica, metrics: Sequence[keras.Metric], before: Mapping[int, tf.Tensor]) -> None:
        self.results: list[Any] = []
        self._replica = replica
        self._metrics = metrics
        self._totals = dict(before)
        # The metrics that hold sums which the other replicas have not seen yet, each with what those count for.
        self._unsummed: dict[int, tuple[keras.Metric, Any]] = {}
        self._is_inside_metric = False
        for metric in metrics:
            for variable in metric.variables:
                start = before[id(variable)]
                write(variable, tf.zeros_like(start) if _keeps_sums(metric) else start, replica)

    def update(self, plain: Callable[..., Any], metric: keras.Metric, *arguments: Any, **keywords: Any) -> Any:
        """Stands in for a metric's `update_state`, of which `plain` is the bound method."""
        if self._is_inside_metric:
            return plain(*arguments, **keywords)
        weight: Any = self._replica.present
        if not _keeps_sums(metric):
            arguments, keywords = self._replica.whole_batch((arguments, keywords))
        elif _gives_one_number_for_the_batch(metric, *arguments, **keywords):
            if isinstance(metric, keras.metrics.MeanMetricWrapper):
                arguments, keywords = self._replica.whole_batch((arguments, keywords))
                weight = float(self._replica.number == 0)
            else:
                weight = self._replica.share
        if _keeps_sums(metric):
            self._unsummed[id(metric)] = (metric, weight)
        return self._inside_metric(lambda: plain(*arguments, **keywords))

    def result(self, plain: Callable[[], Any], metric: keras.Metric) -> Any:
        """Stands in for a metric's `result` in a model's own step, which may compute with it."""
        if self._is_inside_metric:
            return plain()
        if id(metric) in self._unsummed:
            self.add_sums(self._replica.all_sum(self.own_sums()))
        if _keeps_sums(metric):
            totals = [self._totals[id(variable)] for variable in metric.variables]
            result = self._inside_metric(lambda: metric.stateless_result(totals))
        else:
            result = self._inside_metric(plain)
        self.results += keras.tree.flatten(result)
        return result

    @keep_float32()
    def own_sums(self) -> list[tf.Tensor]:
        """Return what this replica has counted since the last `add_sums`."""
        sums = []
        for metric, weight in self._unsummed.values():
            sums += [weight * tf.cast(variable.value, tf.float32) for variable in metric.variables]
        return sums

    def add_sums(self, sums: Sequence[tf.Tensor]) -> None:
        """Take `own_sums`, summed over the replicas."""
        remaining = iter(sums)
        for metric, _ in self._unsummed.values():
            for variable in metric.variables:
                self._totals[id(variable)] = add_total(self._totals[id(variable)], next(remaining))
                write(variable, tf.zeros_like(variable.value), self._replica)
        self._unsummed.clear()

    def write_totals(self) -> None:
        """Leave the whole job's state in this replica's variables."""
        for metric in filter(_keeps_sums, self._metrics):
            for variable in metric.variables:
                write(variable, self._totals[id(variable)], self._replica)

    def keep_on_first_device(self) -> None:
        """Under the mirrored strategy, reading a metric adds up its devices, so only one may keep the totals."""
        if self._replica.local_number == 0:
            return
        for metric in self._metrics:
            for variable in metric.variables:
                if variable.synchronization == "on_read" and variable.aggregation == "sum":
                    write(variable, tf.zeros_like(variable.value), self._replica)

    def _inside_metric(self, work: Callable[[], Any]) -> Any:
        self._is_inside_metric = True
        try:
            return work()
        finally:
            self._is_inside_metric = False


def _gives_one_number_for_the_batch(metric: keras.Metric, *arguments: Any, **keywords: Any) -> bool:
    """Whether a mean is about to count values of the whole batch, rather than count its rows."""

    def of_function(y_true: Any, y_pred: Any, sample_weight: Any = None) -> bool:
        return not keeps_rows(metric, functools.partial(private_apis.call_metric_function, metric), y_true, y_pred)

    def of_values(values: Any, sample_weight: Any = None) -> bool:
        return sample_weight is None and len(tf.convert_to_tensor(values).shape) == 0

    if isinstance(metric, keras.metrics.MeanMetricWrapper):
        return of_function(*arguments, **keywords)
    return isinstance(metric, keras.metrics.Mean) and of_values(*arguments, **keywords)
