"""From the model's logits to answers: the best span of each window, then the best window of each question."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tf_examples.data.text.squad import Question
from tf_examples.models.language import names
from tf_examples.models.layers.attention import MASKED_SCORE
from tf_examples.tasks.base import Batch
from tf_examples.tasks.question_answering.windows import CHARACTER_ENDS, CHARACTER_STARTS, QUESTION

# Lower than the score of any span, even one whose start and end are both masked.
_FORBIDDEN_SPAN = 3 * MASKED_SCORE

# One window's row of `AnswerFinder.best_spans`, with its question's number under QUESTION.
Span = Mapping[str, Any]


def span_logits(outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
    """Turn the model's [batch, length, 2] into start and end logits, [batch, 2, length], with the padding masked."""
    is_token = batch[names.MASK][:, None] > 0
    return tf.where(is_token, tf.transpose(outputs, [0, 2, 1]), MASKED_SCORE)


@dataclass(frozen=True)
class AnswerFinder:
    """Chooses answers, in evaluation and in prediction.

    Attributes:
        max_answer: The most tokens that an answer may have.
        may_lack_answers: Whether "no answer" may be given.
        null_threshold: How far its score must then exceed the best span's.
    """

    max_answer: int
    may_lack_answers: bool
    null_threshold: float

    def best_spans(self, logits: tf.Tensor, batch: Batch) -> Batch:
        """Find each window's best span. This is traced.

        Args:
            logits: What `span_logits` returned.
            batch: The windows, with their character offsets.

        Returns:
            The span's `start` and `end` in the passage's characters, its `score`, and the `null_score` of giving no
            answer. Each is [batch].
        """
        length = tf.shape(logits)[2]
        is_in_passage = batch[CHARACTER_ENDS][:, None] > 0
        start_logits, end_logits = tf.unstack(tf.where(is_in_passage, logits, MASKED_SCORE), axis=1)

        # Every pair of a first and a last token, [batch, first, last].
        distances = tf.range(length) - tf.range(length)[:, None]
        is_allowed = (distances >= 0) & (distances < self.max_answer)
        scores = tf.where(is_allowed, start_logits[:, :, None] + end_logits[:, None], _FORBIDDEN_SPAN)
        best = tf.math.top_k(tf.reshape(scores, [-1, length * length]))
        first_token = best.indices[:, 0] // length
        last_token = best.indices[:, 0] % length
        return {
            "start": tf.gather(batch[CHARACTER_STARTS], first_token, batch_dims=1),
            "end": tf.gather(batch[CHARACTER_ENDS], last_token, batch_dims=1),
            "score": best.values[:, 0],
            # The model points at the first token where the window holds no answer.
            "null_score": logits[:, 0, 0] + logits[:, 1, 0],
        }

    def answers(self, spans: Iterable[Span], questions: Sequence[Question]) -> dict[int, str]:
        """Return the answer to each question that has windows, by its number. "No answer" is an empty text."""
        spans_by_question: dict[int, list[Span]] = {}
        for span in spans:
            spans_by_question.setdefault(int(span[QUESTION]), []).append(span)
        return {number: self._answer(own, questions[number]) for number, own in spans_by_question.items()}

    def _answer(self, spans: list[Span], question: Question) -> str:
        best = max(spans, key=lambda span: span["score"])
        null_score = min(span["null_score"] for span in spans)
        if self.may_lack_answers and null_score - best["score"] > self.null_threshold:
            return ""
        return question.context[best["start"] : best["end"]].strip()
