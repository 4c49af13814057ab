"""The span of a passage that answers a question. A long passage is read in overlapping windows."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.data.source import Splits
from tf_examples.data.splits import files_in
from tf_examples.data.text.rows import Row, in_blocks
from tf_examples.data.text.squad import Question, answer_scores, is_squad_file, read_squad
from tf_examples.errors import UsageError
from tf_examples.models.layers.attention import MASKED_SCORE
from tf_examples.tasks.base import Batch, Context, Scores, Serving, Totals, weighted_sum
from tf_examples.tasks.question_answering.config import QuestionAnsweringRecipe
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.text.encoder_task import INPUTS, EncoderTask, encoder_row, run, stacked


class QuestionAnswering(EncoderTask):
    recipe: QuestionAnsweringRecipe

    def open(self, recipe: Recipe, context: Context) -> Splits:
        read = functools.cache(lambda *paths: read_squad(paths, self.recipe.data.skip_bad))
        files = self.start(
            context, "squad", is_squad_file, lambda paths: {t: 0 for q in read(*paths) for t in (q.context, q.text)}
        )
        self._questions = read(*files[1] or files[0])
        self.facts["may_lack_answers"] = any(not question.answers for question in self._questions)
        return Splits(*(self.token_rows(paths, lambda paths: self.windows(read(*paths)), context) for paths in files))

    def windows(self, questions: Sequence[Question]) -> Iterator[Row]:
        """`from` and `to` are each token's characters in the passage, which is never edited. Elsewhere `to` is 0."""
        settings, tokenizer = self.recipe.data, self.tokenizer
        passage = functools.lru_cache(1)(lambda text: tokenizer.encode_with_offsets([text])[0])
        for number, question in enumerate(questions):
            asked, (ids, offsets) = (
                tokenizer.encode([question.text])[0][: settings.max_question],
                passage(question.context),
            )
            before = len(tokenizer.join(asked, [])[0]) - 1
            if (room := settings.max_length - before - 1) < 1:
                raise UsageError(
                    f"data.max_length={settings.max_length} leaves no room after the question {question.name}"
                )
            starts, ends = [start for start, _ in offsets], [end for _, end in offsets]
            answer = question.answers[0] if question.answers else ""
            first = bisect.bisect_right(ends, question.start + len(answer) - len(answer.lstrip()))
            last = bisect.bisect_left(starts, question.start + len(answer.rstrip())) - 1
            step = min(settings.stride, room)
            for start in range(0, max(0, len(ids) - room) + step, step):
                inside, holds = slice(start, start + room), bool(answer) and start <= first <= last < start + room
                yield {
                    **encoder_row(*tokenizer.join(asked, ids[inside])),
                    "from": [*[0] * before, *starts[inside], 0],
                    "to": [*[0] * before, *ends[inside], 0],
                    "first": holds * (before + first - start),
                    "last": holds * (before + last - start),
                    "question": number,
                    "group": question.article,
                }

    def _logits(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """[batch, 2, length], with padding out of the running."""
        return tf.where(batch["mask"][:, None] > 0, tf.transpose(outputs, [0, 2, 1]), MASKED_SCORE)

    def _losses(self, logits: tf.Tensor, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        terms = {
            "spans": tf.nn.sparse_softmax_cross_entropy_with_logits(
                tf.stack([batch["first"], batch["last"]], 1), logits
            )
        }
        if self.teacher and training:
            terms["teacher"] = self.divergence(logits, batch, lambda outputs: self._logits(outputs, batch))
        return {name: weighted_sum(tf.reduce_mean(values, 1), batch) for name, values in terms.items()}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._losses(self._logits(run(model, batch, training), batch), batch, training)

    def best_spans(self, logits: tf.Tensor, batch: Batch) -> Batch:
        length, (starts, ends) = (
            tf.shape(logits)[2],
            tf.unstack(tf.where(batch["to"][:, None] > 0, logits, MASKED_SCORE), axis=1),
        )
        extents = tf.range(length) - tf.range(length)[:, None]
        sums = tf.where(
            (extents >= 0) & (extents < self.recipe.max_answer), starts[:, :, None] + ends[:, None], 3 * MASKED_SCORE
        )
        score, best = (found[:, 0] for found in tf.math.top_k(tf.reshape(sums, [-1, length * length])))
        characters = {
            key: tf.gather(batch[key], place, batch_dims=1)
            for key, place in (("from", best // length), ("to", best % length))
        }
        return {**characters, "score": score, "null": logits[:, 0, 0] + logits[:, 1, 0]}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        logits = self._logits(run(model, batch, False), batch)
        return Scores(
            self._losses(logits, batch, False), rows={**self.best_spans(logits, batch), "question": batch["question"]}
        )

    def answers(self, spans: Iterable[Mapping[str, Any]], questions: Sequence[Question]) -> dict[int, str]:
        """By question number: its best span over all its windows."""
        by_question: dict[int, list[Mapping[str, Any]]] = {}
        for span in spans:
            by_question.setdefault(int(span["question"]), []).append(span)
        found = {}
        for number, own in by_question.items():
            best, null = max(own, key=lambda span: span["score"]), min(span["null"] for span in own)
            abstains = self.facts.get("may_lack_answers") and null - best["score"] > self.recipe.null_threshold
            found[number] = "" if abstains else questions[number].context[best["from"] : best["to"]].strip()
        return found

    def metrics(self, totals: Totals) -> dict[str, float]:
        found = self.answers(totals.rows, self._questions)
        return {
            **answer_scores(list(found.values()), [self._questions[n].answers for n in found]),
            "examples": len(found),
        }

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        questions, spans = read_squad(files_in(inputs, is_squad_file, "SQuAD file"), self.recipe.data.skip_bad), []
        find = tf.function(
            lambda b: self.best_spans(self._logits(run(model, b, False), b), b), reduce_retracing=True, autograph=False
        )
        for block in in_blocks(self.windows(questions), self.recipe.batch_size):
            found = {key: values.numpy() for key, values in find(stacked(block, (*INPUTS, "from", "to"))).items()}
            spans += [
                {"question": row["question"], **{key: found[key][n] for key in found}} for n, row in enumerate(block)
            ]
        answers = self.answers(spans, questions)
        return write_rows(
            ({"id": questions[n].name, "question": questions[n].text, "answer": text} for n, text in answers.items()),
            output,
        )

    def serving(self, model: keras.Model) -> Serving:
        return self.serving_of(
            lambda batch: dict(
                zip(("start_logits", "end_logits"), tf.unstack(run(model, batch, False), axis=2), strict=True)
            )
        )


TASK = QuestionAnswering
