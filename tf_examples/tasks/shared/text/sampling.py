"""Draws the next token at random. The random numbers come from outside, so a text does not depend on its batch."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The distribution that a token is drawn from. The fields apply in this order.

    Attributes:
        temperature: What the logits are divided by.
        top_k: Only this many of the likeliest tokens may be drawn.
        top_p: Only the fewest of the likeliest tokens that together have this probability (Holtzman et al., 2020).
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    def draw(self, logits: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        """Choose one token for each row.

        Args:
            logits: The model's, [rows, vocabulary].
            draws: Uniform numbers in [0, 1), [rows].

        Returns:
            Token ids, [rows].
        """
        if self.top_k is None and self.top_p is None:
            return _index_at(tf.nn.softmax(logits / self.temperature), draws)
        vocab_size = logits.shape[1]
        likeliest = tf.math.top_k(logits, min(self.top_k or vocab_size, vocab_size))
        probabilities = tf.nn.softmax(likeliest.values / self.temperature)
        if self.top_p is not None:
            of_likelier_tokens = tf.cumsum(probabilities, axis=1, exclusive=True)
            probabilities *= tf.cast(of_likelier_tokens < self.top_p, tf.float32)
        row_starts = tf.range(tf.shape(logits)[0]) * tf.shape(probabilities)[1]
        return tf.gather(tf.reshape(likeliest.indices, [-1]), row_starts + _index_at(probabilities, draws))


def _index_at(weights: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Lay each row's weights end to end, and find the one that lies at the share `draws` of their length."""
    ends = tf.cumsum(weights, axis=1)
    total = ends[:, -1:]
    # Rounding must not carry a draw past the last weight that is above 0.
    is_passed = (ends <= draws[:, None] * total) & (ends < total)
    return tf.reduce_sum(tf.cast(is_passed, tf.int32), axis=1)
