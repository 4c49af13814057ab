"""A class for each row of a table."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.tasks.base import Batch, Scores, Totals, weighted_sum
from tf_examples.tasks.shared.prediction import top_classes
from tf_examples.tasks.shared.ranking import area_under_curve, mean_average_precision, score_histogram
from tf_examples.tasks.shared.tables.task import TableTask


class TableClassification(TableTask):
    classifies = True

    def _logits(self, model: keras.Model, batch: Batch, training: bool) -> tf.Tensor:
        """A model may give one logit for two classes."""
        logits = model(self.inputs(batch), training=training)
        return tf.pad(logits, [[0, 0], [1, 0]]) if logits.shape[1] == 1 else logits

    def _loss(self, logits: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        return {"loss": weighted_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["y"], logits), batch)}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._loss(self._logits(model, batch, training), batch)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        logits = self._logits(model, batch, False)
        sums, rows = {"right": weighted_sum(tf.argmax(logits, 1, tf.int32) == batch["y"], batch)}, {}
        if logits.shape[1] == 2:
            margins = logits[:, 1] - logits[:, 0]
            sums["histogram"] = score_histogram(margins, batch["y"], batch["weight"])
            rows = {"margin": margins, "y": batch["y"], "group": batch["group"]} if "group" in batch else {}
        return Scores(self._loss(logits, batch), sums, rows)

    def metrics(self, totals: Totals) -> dict[str, float]:
        metrics = {"auc": area_under_curve(totals.sums["histogram"])} if "histogram" in totals.sums else {}
        if totals.rows:
            margins, labels, groups = map(totals.rows.column, ("margin", "y", "group"))
            metrics["map_at_12"] = mean_average_precision(margins, labels, groups, 12)
        return {**metrics, "accuracy": totals.sums["right"] / totals.examples}

    def outputs(self, model: keras.Model, batch: Batch) -> Batch:
        return {"probabilities": tf.nn.softmax(self._logits(model, batch, False))}

    def describe(self, outputs: Arrays, row: int) -> dict[str, Any]:
        return top_classes(np.asarray(outputs["probabilities"][row]), self.schema.classes or [], 5)


TASK = TableClassification
