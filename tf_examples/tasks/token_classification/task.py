"""The loss and the scores of token classification."""

from __future__ import annotations

from collections.abc import Mapping

import keras
import tensorflow as tf

from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.shared.text.distillation import TEACHER_TERM, Teacher
from tf_examples.tasks.shared.text.encoder import run_encoder
from tf_examples.tasks.token_classification.data import STARTS_SENTENCE, TAGS
from tf_examples.tasks.token_classification.metrics import tagging_metrics

_TAGS_TERM = "tags"


class TokenClassification(Task):
    """Cross-entropy against each word's tag, at the word's first token, and against a teacher if there is one."""

    lower_is_better: Mapping[str, bool] = {"f1": False, "precision": False, "recall": False, "accuracy": False}

    def __init__(
        self, tag_names: list[str], teacher: Teacher | None = None, class_weights: list[float] | None = None
    ) -> None:
        self.tag_names = tag_names
        self.teacher = teacher
        self.class_weights = class_weights

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        logits = run_encoder(model, batch, training)
        losses = {_TAGS_TERM: _cross_entropy(logits, batch, self.class_weights if training else None)}
        if self.teacher and training:
            losses[TEACHER_TERM] = _sum_over_words(self.teacher.loss(logits, self.teacher.outputs(batch)), batch)
        return losses

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        words = _sum_over_words(tf.ones_like(batch[TAGS], tf.float32), batch)
        return {_TAGS_TERM: words, TEACHER_TERM: words}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        logits = run_encoder(model, batch, training=False)
        predicted = tf.argmax(logits, axis=-1, output_type=tf.int32)
        rows = {TAGS: batch[TAGS], "predicted": predicted, STARTS_SENTENCE: batch[STARTS_SENTENCE]}
        return Scores({_TAGS_TERM: _cross_entropy(logits, batch)}, rows=rows)

    def metrics(self, totals: Totals) -> dict[str, float]:
        # The windows of a sentence are joined again, because an entity may reach from one into the next.
        true: list[list[int]] = []
        predicted: list[list[int]] = []
        for row in totals.rows:
            if row[STARTS_SENTENCE] or not true:
                true.append([])
                predicted.append([])
            is_word = row[TAGS] > 0
            true[-1] += (row[TAGS][is_word] - 1).tolist()
            predicted[-1] += row["predicted"][is_word].tolist()
        return {**tagging_metrics(true, predicted, self.tag_names), "examples": len(true)}


def _cross_entropy(logits: tf.Tensor, batch: Batch, class_weights: list[float] | None = None) -> tf.Tensor:
    tags = tf.maximum(batch[TAGS] - 1, 0)
    per_token = tf.nn.sparse_softmax_cross_entropy_with_logits(tags, logits)
    if class_weights:
        per_token *= tf.gather(class_weights, tags)
    return _sum_over_words(per_token, batch)


def _sum_over_words(per_token: tf.Tensor, batch: Batch) -> tf.Tensor:
    is_word = tf.cast(batch[TAGS] > 0, tf.float32)
    return weighted_sum(tf.reduce_sum(per_token * is_word, axis=1), batch)
