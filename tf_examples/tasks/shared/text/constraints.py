"""Rules on which token may come next in a generated text. They mean what they do in transformers."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

# The score of what must not be chosen. It is finite, so that sums of it give no NaN.
IMPOSSIBLE = -1e9
_NO_TOKEN = -1


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """What a generated text may not do. A later field overrules an earlier one, and the defaults allow everything.

    Attributes:
        repetition_penalty: The factor by which the score of a token that the text already has is made worse.
        no_repeat_ngram_size: Above 0, no run of this many tokens comes twice.
        min_new_tokens: This many tokens come before the end mark.
        first_token_id: The first token that is generated.
        force_end: Whether the last token that there is room for is the end mark.
    """

    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    min_new_tokens: int = 0
    first_token_id: int | None = None
    force_end: bool = False

    def apply(
        self, scores: tf.Tensor, token_ids: tf.Tensor, step: tf.Tensor, max_lengths: tf.Tensor, end_id: int
    ) -> tf.Tensor:
        """Return the scores of the next token under these rules.

        Args:
            scores: Logits or log-probabilities, [rows, vocabulary].
            token_ids: What the decoder has read so far, [rows, length]. Padding is -1.
            step: How many tokens have been generated.
            max_lengths: The most tokens to generate, [rows].
            end_id: The id of the end mark.
        """
        vocabulary = tf.range(tf.shape(scores)[1])[None]
        if self.repetition_penalty != 1:
            penalized = tf.where(scores < 0, scores * self.repetition_penalty, scores / self.repetition_penalty)
            scores = tf.where(_is_among(token_ids, scores), penalized, scores)
        if self.no_repeat_ngram_size:
            banned_ids = _ngram_completions(token_ids, self.no_repeat_ngram_size)
            scores = tf.where(_is_among(banned_ids, scores), IMPOSSIBLE, scores)
        if self.min_new_tokens:
            scores = tf.where((vocabulary == end_id) & (step < self.min_new_tokens), IMPOSSIBLE, scores)
        if self.first_token_id is not None:
            only_the_first = tf.where(vocabulary == self.first_token_id, 0.0, IMPOSSIBLE)
            scores = tf.where(tf.equal(step, 0), only_the_first, scores)
        if self.force_end:
            only_the_end = tf.where(vocabulary == end_id, 0.0, IMPOSSIBLE)
            scores = tf.where(step + 1 >= max_lengths[:, None], only_the_end, scores)
        return scores


def _ngram_completions(token_ids: tf.Tensor, size: int) -> tf.Tensor:
    """Keep the tokens that came after what are now the last `size - 1`, and replace the others by -1."""
    length = tf.shape(token_ids)[1]
    completions = token_ids
    for distance in range(1, size):
        shifted = tf.pad(token_ids, [[0, 0], [distance, 0]], constant_values=_NO_TOKEN)
        before_each_token = shifted[:, :length]
        before_the_next = shifted[:, length : length + 1]
        completions = tf.where(before_each_token == before_the_next, completions, _NO_TOKEN)
    return completions


def _is_among(token_ids: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """Tell for each of `scores`, [rows, vocabulary], whether its row of `token_ids` has that token."""
    rows = tf.shape(scores)[0]
    # A further column in front takes the ids of -1.
    columns = tf.shape(scores)[1] + 1
    places = tf.reshape(tf.range(rows)[:, None] * columns + token_ids + 1, [-1, 1])
    marks = tf.tensor_scatter_nd_update(tf.zeros([rows * columns]), places, tf.ones([tf.shape(places)[0]]))
    return tf.reshape(marks, [rows, columns])[:, 1:] > 0
