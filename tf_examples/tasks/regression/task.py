"""Regression under any per-example Keras loss."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tf_examples.data.in_memory import model_inputs
from tf_examples.tasks.base import Batch, Scores, Task, weighted_sum
from tf_examples.tasks.shared.keras_losses import aligned, per_example_loss


class Regression(Task):
    """Compares the model's outputs for `x` with the targets `y`."""

    def __init__(self, loss: Any) -> None:
        self._loss = per_example_loss(loss)

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        outputs = model(model_inputs(batch), training=training)
        return self._summed_loss(outputs, batch)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        outputs = model(model_inputs(batch), training=False)
        targets, predictions = aligned(batch["y"], outputs)
        return Scores(self._summed_loss(outputs, batch), targets=targets, predictions=predictions)

    def _summed_loss(self, outputs: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        return {"loss": weighted_sum(self._loss(batch["y"], outputs), batch)}
