"""A number for each row of a table. The model learns it standardised."""

from __future__ import annotations

import math
from typing import Any

import keras
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.tasks.base import Batch, Scores, Totals, weighted_sum
from tf_examples.tasks.shared.tables.task import TableTask


class TableRegression(TableTask):
    classifies = False

    @property
    def _scale(self) -> tuple[float, float]:
        assert self.schema.target
        return self.schema.target.mean, self.schema.target.deviation

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        mean, deviation = self._scale
        errors = model(self.inputs(batch), training=training)[:, 0] - (batch["y"] - mean) / deviation
        return {"loss": weighted_sum(tf.square(errors), batch)}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        losses = self.losses(model, batch, False)
        return Scores(losses, {"squares": losses["loss"]})

    def metrics(self, totals: Totals) -> dict[str, float]:
        return {"root_mean_squared_error": self._scale[1] * math.sqrt(totals.sums["squares"] / totals.examples)}

    def outputs(self, model: keras.Model, batch: Batch) -> Batch:
        mean, deviation = self._scale
        return {"prediction": model(self.inputs(batch), training=False)[:, 0] * deviation + mean}

    def describe(self, outputs: Arrays, row: int) -> dict[str, Any]:
        return {"prediction": float(f"{outputs['prediction'][row]:.7g}")}


TASK = TableRegression
