"""The losses and the scores of text classification, and of regression on texts."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.shared.prediction import write_confusion
from tf_examples.tasks.shared.text.distillation import TEACHER_TERM, Teacher
from tf_examples.tasks.shared.text.encoder import run_encoder
from tf_examples.tasks.text_classification.data import LABEL
from tf_examples.tasks.text_classification.labels import SCORE_UNIT
from tf_examples.tasks.text_classification.metrics import (
    classification_metrics,
    confusion_matrix,
    multi_label_metrics,
    regression_metrics,
)

_MAX_CONFUSION_CLASSES = 100


class TextClassification(Task):
    """Cross-entropy against each text's class, and against a teacher if there is one."""

    lower_is_better: Mapping[str, bool] = {"accuracy": False, "f1": False}

    def __init__(
        self, class_names: list[str], teacher: Teacher | None = None, class_weights: list[float] | None = None
    ) -> None:
        self.class_names = class_names
        self.teacher = teacher
        self.class_weights = class_weights

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        logits = run_encoder(model, batch, training)
        losses = self._label_losses(logits, batch, self.class_weights if training else None)
        if self.teacher and training:
            losses[TEACHER_TERM] = weighted_sum(self.teacher.loss(logits, self.teacher.outputs(batch)), batch)
        return losses

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        logits = run_encoder(model, batch, training=False)
        return Scores(
            self._label_losses(logits, batch),
            rows={"label": batch[LABEL], "predicted": tf.argmax(logits, axis=1)},
            targets=batch[LABEL],
            predictions=tf.nn.softmax(logits),
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        rows = totals.rows
        return classification_metrics(rows.column("label"), rows.column("predicted"), len(self.class_names))

    def report(self, totals: Totals, folder: Path | None) -> None:
        if folder is None or len(self.class_names) > _MAX_CONFUSION_CLASSES:
            return
        counts = confusion_matrix(totals.rows.column("label"), totals.rows.column("predicted"), len(self.class_names))
        write_confusion(folder, self.class_names, counts)

    def _label_losses(
        self, logits: tf.Tensor, batch: Batch, class_weights: list[float] | None = None
    ) -> dict[str, tf.Tensor]:
        cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(batch[LABEL], logits)
        if class_weights:
            cross_entropy *= tf.gather(class_weights, batch[LABEL])
        return {"labels": weighted_sum(cross_entropy, batch)}


class MultiLabelClassification(Task):
    """Binary cross-entropy for each class, so that a text may have any number of them."""

    lower_is_better: Mapping[str, bool] = {"f1": False, "macro_f1": False, "accuracy": False}

    def __init__(self, teacher: Teacher | None = None, class_weights: list[float] | None = None) -> None:
        self.teacher = teacher
        self.class_weights = class_weights

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        logits = run_encoder(model, batch, training)
        losses = self._label_losses(logits, batch, self.class_weights if training else None)
        if self.teacher and training:
            divergences = self.teacher.loss(_yes_or_no(logits), _yes_or_no(self.teacher.outputs(batch)))
            losses[TEACHER_TERM] = weighted_sum(tf.reduce_mean(divergences, axis=1), batch)
        return losses

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        logits = run_encoder(model, batch, training=False)
        targets = _multi_hot(batch, logits)
        predicted = tf.cast(logits > 0, tf.float32)
        weights = batch["weight"][:, None]
        sums = {
            "hits": tf.reduce_sum(weights * targets * predicted, axis=0),
            "true": tf.reduce_sum(weights * targets, axis=0),
            "predicted": tf.reduce_sum(weights * predicted, axis=0),
            "all_right": weighted_sum(tf.reduce_all(targets == predicted, axis=1), batch),
        }
        return Scores(self._label_losses(logits, batch), sums, targets=targets, predictions=tf.sigmoid(logits))

    def metrics(self, totals: Totals) -> dict[str, float]:
        sums = totals.sums
        metrics = multi_label_metrics(sums["hits"], sums["true"], sums["predicted"])
        return {**metrics, "accuracy": float(sums["all_right"] / totals.examples)}

    def _label_losses(
        self, logits: tf.Tensor, batch: Batch, class_weights: list[float] | None = None
    ) -> dict[str, tf.Tensor]:
        targets = _multi_hot(batch, logits)
        cross_entropies = tf.nn.sigmoid_cross_entropy_with_logits(targets, logits)
        if class_weights:
            # A class's weight counts in the texts that have the class.
            cross_entropies *= tf.where(targets > 0, class_weights, 1.0)
        return {"labels": weighted_sum(tf.reduce_mean(cross_entropies, axis=1), batch)}


def _multi_hot(batch: Batch, logits: tf.Tensor) -> tf.Tensor:
    """Return 1 for each class that a text has, [batch, classes]."""
    return tf.reduce_max(tf.one_hot(batch[LABEL] - 1, logits.shape[-1]), axis=1)


def _yes_or_no(logits: tf.Tensor) -> tf.Tensor:
    """Return two logits for each class, whose softmax is its sigmoid."""
    return tf.stack([logits, tf.zeros_like(logits)], axis=-1)


class TextRegression(Task):
    """The squared error of each text's score."""

    lower_is_better: Mapping[str, bool] = {"pearson": False}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._squared_error(run_encoder(model, batch, training)[:, 0], batch)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        predicted = run_encoder(model, batch, training=False)[:, 0]
        return Scores(
            self._squared_error(predicted, batch),
            rows={"label": batch[LABEL], "predicted": predicted},
            targets=_true_scores(batch)[:, None],
            predictions=predicted[:, None],
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        return regression_metrics(totals.rows.column("label"), totals.rows.column("predicted"))

    def _squared_error(self, predicted: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        return {"loss": weighted_sum((predicted - _true_scores(batch)) ** 2, batch)}


def _true_scores(batch: Batch) -> tf.Tensor:
    return tf.cast(batch[LABEL], tf.float32) * SCORE_UNIT
