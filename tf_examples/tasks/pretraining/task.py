"""The losses and the scores of pre-training."""

from __future__ import annotations

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from tf_examples.models.language import names
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.pretraining.config import PretrainingRecipe
from tf_examples.tasks.pretraining.masking import MLM_LABELS, NO_LABEL, PAIR_LABELS
from tf_examples.tasks.shared.ranking import area_under_curve, score_histogram
from tf_examples.tasks.shared.text.distillation import TEACHER_TERM, Teacher
from tf_examples.tasks.shared.text.encoder import run_encoder

# The names of the loss terms, as stored runs have them in metrics.jsonl.
MLM_TERM = "words"
SENTENCE_PAIR_TERM = "order"
REPLACED_TOKEN_TERM = "replaced"


class Pretraining(Task):
    """Masked language modelling (MLM), with sentence pairs and replaced-token detection where they apply.

    Args:
        recipe: Says whether there are sentence pairs, and how much the replaced-token loss weighs.
        token_counts: How often each token occurs in the training text. With them, `unigram_loss` is reported: what
            those frequencies alone score on the same masked tokens.
        teacher: A model whose MLM logits are learned as well.
    """

    lower_is_better: Mapping[str, bool] = {
        "auc": False,
        "masked_loss": True,
        "unigram_loss": True,
        "accuracy": False,
        "order_accuracy": False,
    }

    def __init__(
        self, recipe: PretrainingRecipe, token_counts: np.ndarray | None, teacher: Teacher | None = None
    ) -> None:
        self.has_pairs = recipe.pairs != "none"
        self.replaced_weight = recipe.replaced_weight
        self.token_counts = token_counts
        self.teacher = teacher

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        masked_tokens = _count(batch[MLM_LABELS] != NO_LABEL, batch)
        return {
            MLM_TERM: masked_tokens,
            SENTENCE_PAIR_TERM: _count(batch[PAIR_LABELS] != NO_LABEL, batch),
            REPLACED_TOKEN_TERM: _count(batch[names.MASK] > 0, batch),
            TEACHER_TERM: masked_tokens,
        }

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        outputs = run_encoder(model, batch, training)
        losses = self._label_losses(outputs, batch)
        if self.teacher and training:
            teacher_logits = self.teacher.outputs(batch)[names.MLM_LOGITS]
            divergences = self.teacher.loss(outputs[names.MLM_LOGITS], teacher_logits)
            losses[TEACHER_TERM] = weighted_sum(_sum_labelled(divergences, batch[MLM_LABELS]), batch)
        return losses

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        outputs = run_encoder(model, batch, training=False)
        losses = self._label_losses(outputs, batch)
        counts = self.counts(batch)
        sums = {
            "masked_tokens": counts[MLM_TERM],
            "mlm_loss": losses[MLM_TERM],
            "mlm_correct": _count_correct(outputs[names.MLM_LOGITS], batch[MLM_LABELS], batch),
        }
        if self.token_counts is not None:
            sums["unigram_loss"] = _unigram_loss(self.token_counts, batch)
        if self.has_pairs:
            sums["pairs"] = counts[SENTENCE_PAIR_TERM]
            sums["pairs_correct"] = _count_correct(outputs[names.SENTENCE_PAIR_LOGITS], batch[PAIR_LABELS], batch)
        if names.REPLACED_TOKEN_LOGITS in outputs:
            labels = _replaced_token_labels(outputs, batch)
            weights = tf.cast(labels != NO_LABEL, tf.float32) * batch["weight"][:, None]
            sums["replaced_histogram"] = score_histogram(outputs[names.REPLACED_TOKEN_LOGITS], labels > 0, weights)
        return Scores(losses, sums)

    def metrics(self, totals: Totals) -> dict[str, float]:
        sums = totals.sums
        metrics = {}
        # The first metric chooses the best checkpoint. For ELECTRA that is the discriminator's.
        if "replaced_histogram" in sums:
            metrics["auc"] = area_under_curve(sums["replaced_histogram"])
        metrics["masked_loss"] = sums["mlm_loss"] / sums["masked_tokens"]
        if self.token_counts is not None:
            metrics["unigram_loss"] = sums["unigram_loss"] / sums["masked_tokens"]
        metrics["accuracy"] = sums["mlm_correct"] / sums["masked_tokens"]
        if self.has_pairs:
            metrics["order_accuracy"] = sums["pairs_correct"] / max(1, sums["pairs"])
        return metrics

    def _label_losses(self, outputs: Batch, batch: Batch) -> dict[str, tf.Tensor]:
        per_example = {MLM_TERM: _cross_entropy(outputs[names.MLM_LOGITS], batch[MLM_LABELS])}
        if self.has_pairs:
            per_example[SENTENCE_PAIR_TERM] = _cross_entropy(outputs[names.SENTENCE_PAIR_LOGITS], batch[PAIR_LABELS])
        if names.REPLACED_TOKEN_LOGITS in outputs:
            labels = _replaced_token_labels(outputs, batch)
            is_replaced = tf.cast(labels > 0, tf.float32)
            per_token = tf.nn.sigmoid_cross_entropy_with_logits(is_replaced, outputs[names.REPLACED_TOKEN_LOGITS])
            per_example[REPLACED_TOKEN_TERM] = self.replaced_weight * _sum_labelled(per_token, labels)
        return {term: weighted_sum(values, batch) for term, values in per_example.items()}


def _sum_labelled(values: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Add up each row's values, [batch, count], except where its label is padding. Returns [batch]."""
    return tf.reduce_sum(tf.where(labels != NO_LABEL, tf.cast(values, tf.float32), 0.0), axis=1)


def _cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    per_label = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(labels, 0), logits)
    return _sum_labelled(per_label, labels)


def _count(flags: tf.Tensor, batch: Batch) -> tf.Tensor:
    return weighted_sum(tf.math.count_nonzero(flags, axis=1), batch)


def _count_correct(logits: tf.Tensor, labels: tf.Tensor, batch: Batch) -> tf.Tensor:
    return _count(tf.argmax(logits, -1, tf.int32) == labels, batch)


def _unigram_loss(token_counts: np.ndarray, batch: Batch) -> tf.Tensor:
    loss_of_token = -np.log(token_counts / token_counts.sum()).astype(np.float32)
    labels = batch[MLM_LABELS]
    return weighted_sum(_sum_labelled(tf.gather(loss_of_token, tf.maximum(labels, 0)), labels), batch)


def _replaced_token_labels(outputs: Batch, batch: Batch) -> tf.Tensor:
    """Return 1 where the generator put another token than the original, 0 at other tokens, and NO_LABEL at padding."""
    # Both are [batch, masked, length].
    at_position = tf.one_hot(batch[names.MASKED_POSITIONS], tf.shape(batch[names.MASK])[1], dtype=tf.int32)
    differs = tf.cast(outputs[names.CORRUPTED_IDS][:, None] != batch[MLM_LABELS][..., None], tf.int32)
    is_replaced = tf.reduce_max(at_position * differs, axis=1)
    return tf.where(batch[names.MASK] > 0, is_replaced, NO_LABEL)
