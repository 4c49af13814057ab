"""The loss and the scores of extractive question answering."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from tf_examples.data.text.squad import Question
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.question_answering.spans import AnswerFinder, span_logits
from tf_examples.tasks.question_answering.windows import ANSWER_END, ANSWER_START, QUESTION
from tf_examples.tasks.shared.text.answer_scores import answer_scores
from tf_examples.tasks.shared.text.distillation import TEACHER_TERM, Teacher
from tf_examples.tasks.shared.text.encoder import run_encoder


class QuestionAnswering(Task):
    """Cross-entropy against the answer's first and last token in each window. Whole questions are scored.

    Args:
        finder: Chooses the answers.
        questions: The questions that the evaluation's windows refer to by number.
        teacher: A model to learn from as well.
    """

    lower_is_better: Mapping[str, bool] = {"f1": False, "exact_match": False}

    def __init__(self, finder: AnswerFinder, questions: Sequence[Question], teacher: Teacher | None = None) -> None:
        self.finder = finder
        self.questions = questions
        self.teacher = teacher

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        logits = span_logits(run_encoder(model, batch, training), batch)
        losses = self._span_losses(logits, batch)
        if self.teacher and training:
            teacher_logits = span_logits(self.teacher.outputs(batch), batch)
            divergences = self.teacher.loss(logits, teacher_logits)
            losses[TEACHER_TERM] = weighted_sum(tf.reduce_mean(divergences, axis=1), batch)
        return losses

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        logits = span_logits(run_encoder(model, batch, training=False), batch)
        spans = {**self.finder.best_spans(logits, batch), QUESTION: batch[QUESTION]}
        return Scores(self._span_losses(logits, batch), rows=spans)

    def metrics(self, totals: Totals) -> dict[str, float]:
        answers = self.finder.answers(totals.rows, self.questions)
        references = [self.questions[number].answers for number in answers]
        return {**answer_scores(list(answers.values()), references), "examples": len(answers)}

    def _span_losses(self, logits: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        targets = tf.stack([batch[ANSWER_START], batch[ANSWER_END]], axis=1)
        cross_entropies = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        return {"spans": weighted_sum(tf.reduce_mean(cross_entropies, axis=1), batch)}
