"""The losses and scores of images that have several labels each, or numbers."""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tf_examples.console import say
from tf_examples.errors import UsageError
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.image_classification.config import ImageClassificationRecipe
from tf_examples.tasks.image_classification.data import ClassificationData, ImageMetadata
from tf_examples.tasks.image_classification.task import ends_in_softmax, loss_of_heads, main_head
from tf_examples.tasks.shared.keras_losses import per_example_loss
from tf_examples.tasks.shared.outputs import last_operation

_TINY = 1e-7


def label_logits(model: keras.Model, outputs: tf.Tensor) -> tf.Tensor:
    """Return a model's outputs as a logit for each class. A caller's own model may end in a sigmoid."""
    # Many of Keras's layers have an `activation`, but no base class declares it.
    activation = getattr(model.layers[-1], "activation", None) if model.layers else None
    if activation is not keras.activations.sigmoid and last_operation(outputs) != "Sigmoid":
        return outputs
    probabilities = tf.clip_by_value(outputs, _TINY, 1 - _TINY)
    return tf.math.log(probabilities / (1 - probabilities))


class _VectorTask(Task, abc.ABC):
    """What the two share: a batch's `label` is [n, outputs] float32, and the model gives as many values."""

    def __init__(self, recipe: ImageClassificationRecipe, data: ClassificationData, model: keras.Model) -> None:
        assert isinstance(data.metadata, ImageMetadata)
        if ends_in_softmax(model):
            raise UsageError("the model ends in a softmax, which suits only one class an image; leave it out")
        self._recipe = recipe
        self._metadata = data.metadata
        self._own_loss = per_example_loss(data.loss) if data.loss else None

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        """Return the loss, summed over the batch."""
        outputs = self._call(model, batch, training)
        return {"loss": loss_of_heads(model, outputs, lambda head: self._loss_sum(model, head, batch, training))}

    def _call(self, model: keras.Model, batch: Batch, training: bool) -> tf.Tensor:
        outputs = tf.cast(model(batch["x"], training=training), tf.float32)
        count = len(self._metadata.class_names)
        shape = main_head(model, outputs).shape
        if shape[1:] != [count]:
            raise UsageError(f"the model gives {shape[1:]} values an example, and the labels have {count}")
        return outputs

    def _loss_sum(self, model: keras.Model, outputs: tf.Tensor, batch: Batch, training: bool) -> tf.Tensor:
        targets = batch["label"]
        if "partner_label" in batch:
            targets += batch["partner_share"][:, None] * (batch["partner_label"] - targets)
        return weighted_sum(self._example_losses(model, outputs, targets, training), batch)

    @abc.abstractmethod
    def _example_losses(self, model: keras.Model, outputs: tf.Tensor, targets: tf.Tensor, training: bool) -> tf.Tensor:
        """Each example's loss, [n]."""


class MultiLabelClassification(_VectorTask):
    """Binary cross-entropy for each class. A class is predicted where its probability is above a half."""

    lower_is_better: Mapping[str, bool] = dict.fromkeys(("f1", "macro_f1", "auc", "accuracy"), False)

    def __init__(
        self,
        recipe: ImageClassificationRecipe,
        data: ClassificationData,
        model: keras.Model,
        class_weights: list[float] | None = None,
    ) -> None:
        super().__init__(recipe, data, model)
        if class_weights and data.loss:
            raise UsageError("with several labels an image, class_weight needs the usual loss; leave one of them out")
        self._class_weights = class_weights

    def _example_losses(self, model: keras.Model, outputs: tf.Tensor, targets: tf.Tensor, training: bool) -> tf.Tensor:
        if self._own_loss:
            return self._own_loss(targets, outputs)
        smoothing = self._recipe.loss.label_smoothing if training else 0.0
        smoothed = targets * (1 - smoothing) + smoothing / targets.shape[1]
        logits = label_logits(model, outputs)
        if training and self._class_weights:
            # A class's weight counts for the images that have it.
            losses = tf.nn.weighted_cross_entropy_with_logits(smoothed, logits, tf.constant(self._class_weights))
        else:
            losses = tf.nn.sigmoid_cross_entropy_with_logits(smoothed, logits)
        # A sum, so that the gradient of a class does not fade as more classes are added.
        return tf.reduce_sum(losses, axis=1)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        """Gather each example's logits and labels."""
        outputs = self._call(model, batch, training=False)
        logits = label_logits(model, outputs)
        return Scores(
            losses={"loss": self._loss_sum(model, outputs, batch, training=False)},
            rows={"logits": logits, "label": batch["label"] > 0},
            targets=batch["label"],
            predictions=tf.sigmoid(logits),
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return `f1` over all labels, the classes' mean `macro_f1` and `auc`, and the share of exact answers."""
        return multi_label_metrics(totals.rows.column("logits"), totals.rows.column("label"))

    def report(self, totals: Totals, folder: Path | None) -> None:
        """Print the accuracy on each class, if the recipe asks for it."""
        if not self._recipe.per_class_accuracy:
            return
        is_right = (totals.rows.column("logits") > 0) == totals.rows.column("label")
        width = max(map(len, self._metadata.class_names))
        say("accuracy per class")
        for name, accuracy in zip(self._metadata.class_names, is_right.mean(axis=0), strict=True):
            say(f"  {name:<{width}}  {accuracy:6.1%}")


def multi_label_metrics(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Score logits against true labels, both [examples, classes]. A mean leaves out the classes that have no score."""
    from scipy.stats import rankdata

    predicted = logits > 0
    hits = (predicted & labels).sum(axis=0)
    positives = labels.sum(axis=0)
    mentions = predicted.sum(axis=0) + positives
    areas = []
    for index in np.flatnonzero((positives > 0) & (positives < len(labels))):
        count = positives[index]
        negatives_below = rankdata(logits[:, index])[labels[:, index]].sum() - count * (count + 1) / 2
        areas.append(negatives_below / (count * (len(labels) - count)))
    is_mentioned = mentions > 0
    return {
        "f1": float(2 * hits.sum() / mentions.sum()) if is_mentioned.any() else 1.0,
        "macro_f1": float(np.mean(2 * hits[is_mentioned] / mentions[is_mentioned])) if is_mentioned.any() else 1.0,
        "auc": float(np.mean(areas)) if areas else math.nan,
        "accuracy": float((predicted == labels).all(axis=1).mean()),
    }


class ImageRegression(_VectorTask):
    """The squared error of standardised numbers. Scores are in the numbers' own units."""

    lower_is_better: Mapping[str, bool] = {"rmse": True, "mae": True}

    def _example_losses(self, model: keras.Model, outputs: tf.Tensor, targets: tf.Tensor, training: bool) -> tf.Tensor:
        if self._own_loss:
            return self._own_loss(targets, self._metadata.in_own_units(outputs))
        standardised = (targets - self._metadata.means) / self._metadata.scales
        return tf.reduce_mean(tf.square(outputs - standardised), axis=1)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        """Add up one batch's errors."""
        outputs = self._call(model, batch, training=False)
        predictions = self._metadata.in_own_units(outputs)
        errors = predictions - batch["label"]
        return Scores(
            losses={"loss": self._loss_sum(model, outputs, batch, training=False)},
            sums={
                "squared_error": weighted_sum(tf.reduce_mean(tf.square(errors), axis=1), batch),
                "absolute_error": weighted_sum(tf.reduce_mean(tf.abs(errors), axis=1), batch),
            },
            targets=batch["label"],
            predictions=predictions,
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return `rmse` and `mae`, over all of an image's numbers."""
        return {
            "rmse": math.sqrt(totals.sums["squared_error"] / totals.examples),
            "mae": float(totals.sums["absolute_error"] / totals.examples),
        }
