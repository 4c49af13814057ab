"""The loss and the perplexity of a causal language model."""

from __future__ import annotations

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from tf_examples.models.language import names
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.language_modeling.packing import NEXT_IDS

# The name of the loss term.
TOKEN_TERM = "next_token"


class LanguageModeling(Task):
    """Cross-entropy for each token, given the tokens before it in its row."""

    lower_is_better: Mapping[str, bool] = {"perplexity": True}

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {TOKEN_TERM: _sum_over_tokens(batch[names.MASK], batch)}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return {TOKEN_TERM: _cross_entropy(_logits(model, batch, training), batch)}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        logits = _logits(model, batch, training=False)
        cross_entropy = _cross_entropy(logits, batch)
        is_right = tf.math.top_k(logits, 1).indices[..., 0] == batch[NEXT_IDS]
        sums = {
            "cross_entropy": cross_entropy,
            "right": _sum_over_tokens(is_right, batch),
            "tokens": self.counts(batch)[TOKEN_TERM],
        }
        return Scores({TOKEN_TERM: cross_entropy}, sums)

    def metrics(self, totals: Totals) -> dict[str, float]:
        tokens = totals.sums["tokens"]
        return {
            "perplexity": float(np.exp(totals.sums["cross_entropy"] / tokens)),
            "accuracy": float(totals.sums["right"] / tokens),
        }


def _logits(model: keras.Model, batch: Batch, training: bool) -> tf.Tensor:
    return model({names.TOKEN_IDS: batch[names.TOKEN_IDS], names.MASK: batch[names.MASK]}, training=training)


def _cross_entropy(logits: tf.Tensor, batch: Batch) -> tf.Tensor:
    return _sum_over_tokens(tf.nn.sparse_softmax_cross_entropy_with_logits(batch[NEXT_IDS], logits), batch)


def _sum_over_tokens(per_token: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Add up a value, [rows, length], over the tokens that are not padding."""
    real = tf.cast(per_token, tf.float32) * tf.cast(batch[names.MASK], tf.float32)
    return weighted_sum(tf.reduce_sum(real, axis=1), batch)
