"""The loss and the metric of regression on a table. The model learns the label standardised."""

from __future__ import annotations

import math
from collections.abc import Mapping

import keras
import tensorflow as tf

from tf_examples.data.tables.schema import Numeric
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.shared.tables.features import Features


def in_label_units(standardized: tf.Tensor, target: Numeric) -> tf.Tensor:
    """Turn the model's outputs back into the units of the label, whose scale is `target`."""
    return standardized * target.deviation + target.mean


class TableRegression(Task):
    """The squared error of the standardised label. The metric is in the label's own units."""

    lower_is_better: Mapping[str, bool] = {"root_mean_squared_error": True}

    def __init__(self, features: Features, target: Numeric) -> None:
        self._features = features
        self._target = target

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        """Return the squared error, summed over the batch."""
        outputs = model(self._features(batch), training=training)[:, 0]
        return {"loss": self._squared_error(outputs, batch)}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        """Add up the squared error, and offer labels and predictions, [n, 1], to Keras metrics."""
        outputs = model(self._features(batch), training=False)[:, 0]
        squared_error = self._squared_error(outputs, batch)
        return Scores(
            losses={"loss": squared_error},
            sums={"squared_error": squared_error},
            targets=batch["y"][:, None],
            predictions=in_label_units(outputs, self._target)[:, None],
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return `root_mean_squared_error`."""
        mean_squared_error = totals.sums["squared_error"] / totals.examples
        return {"root_mean_squared_error": self._target.deviation * math.sqrt(mean_squared_error)}

    def _squared_error(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        standardized_labels = (batch["y"] - self._target.mean) / self._target.deviation
        return weighted_sum(tf.square(outputs - standardized_labels), batch)
