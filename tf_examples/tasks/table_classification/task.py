"""The loss and the metrics of classification on a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.shared.ranking import area_under_curve, mean_average_precision, score_histogram
from tf_examples.tasks.shared.tables.features import Features

# The Outbrain competition's cut-off.
_RANKS_SCORED = 12


def class_logits(model: keras.Model, inputs: Any, training: bool) -> tf.Tensor:
    """Return a logit for each class, [n, classes]. A model may give a single one for two classes: the second's."""
    logits = model(inputs, training=training)
    if logits.shape[1] == 1:
        return tf.pad(logits, [[0, 0], [1, 0]])
    return logits


class TableClassification(Task):
    """Softmax cross-entropy. Two classes are also scored by AUC, and by mean average precision if rows have groups."""

    lower_is_better: Mapping[str, bool] = {"auc": False, "map_at_12": False, "accuracy": False}

    def __init__(self, features: Features, class_weights: list[float] | None = None) -> None:
        self._features = features
        self._class_weights = class_weights

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        """Return the cross-entropy, summed over the batch."""
        logits = class_logits(model, self._features(batch), training)
        return _cross_entropy(logits, batch, self._class_weights if training else None)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        """Count the correct rows, and with two classes record how the rows are ranked."""
        logits = class_logits(model, self._features(batch), training=False)
        labels = batch["y"]
        is_correct = tf.argmax(logits, axis=1, output_type=tf.int32) == labels
        sums = {"correct": weighted_sum(is_correct, batch)}
        rows = {}
        if logits.shape[1] == 2:
            margins = logits[:, 1] - logits[:, 0]
            sums["histogram"] = score_histogram(margins, labels, batch["weight"])
            if "group" in batch:
                rows = {"margin": margins, "y": labels, "group": batch["group"]}
        return Scores(_cross_entropy(logits, batch), sums, rows, targets=labels, predictions=tf.nn.softmax(logits))

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return `auc` and `map_at_12` where they apply, and `accuracy`."""
        metrics = {}
        if "histogram" in totals.sums:
            metrics["auc"] = area_under_curve(totals.sums["histogram"])
        if totals.rows:
            rows = totals.rows
            metrics["map_at_12"] = mean_average_precision(
                rows.column("margin"), rows.column("y"), rows.column("group"), _RANKS_SCORED
            )
        metrics["accuracy"] = totals.sums["correct"] / totals.examples
        return metrics


def _cross_entropy(logits: tf.Tensor, batch: Batch, class_weights: list[float] | None = None) -> dict[str, tf.Tensor]:
    per_example = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["y"], logits)
    if class_weights:
        per_example *= tf.gather(class_weights, batch["y"])
    return {"loss": weighted_sum(per_example, batch)}
