"""Answers new questions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_examples.data.splits import files_in
from tf_examples.data.text.rows import in_blocks
from tf_examples.data.text.squad import Question, is_squad_file, read_squad
from tf_examples.tasks.base import Batch
from tf_examples.tasks.predictor import Guide, Predictor, Serving, TextHead
from tf_examples.tasks.question_answering.config import QuestionAnsweringRecipe
from tf_examples.tasks.question_answering.data import QuestionMetadata
from tf_examples.tasks.question_answering.spans import AnswerFinder, Span, span_logits
from tf_examples.tasks.question_answering.windows import (
    CHARACTER_ENDS,
    CHARACTER_STARTS,
    QUESTION,
    make_windows,
    question_limit,
)
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.text.encoder import (
    ENCODER_INPUTS,
    check_encoder,
    encoder_serving,
    run_encoder,
    stack_rows,
    traced_once,
)
from tf_examples.tasks.shared.text.guide import OPEN_TOKENIZER, encoder_guide
from tf_examples.tasks.shared.text.inputs import as_question, bad_input
from tf_examples.tasks.shared.text.lengths import TRUNCATED

_WINDOW_KEYS = (*ENCODER_INPUTS, CHARACTER_STARTS, CHARACTER_ENDS)

_READ_QUESTION = f"""{OPEN_TOKENIZER}texts = ["Who sleeps?", "The cat sleeps."]
question, context = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
opening = rules["before"] + question + rules["between"]
context = context[: rules["max_length"] - len(opening) - 1]
ids = np.array([opening + context + rules["after"]], np.int32)
token_types = np.arange(ids.shape[1])[None] > len(question) + 1
inputs = [ids, np.ones_like(ids), token_types.astype(np.int32) * rules["second_type"]]
"""
_SHOW_ANSWER = """
starts, ends = [outputs[name][0, len(opening) : -1] for name in ("start_logits", "end_logits")]
sums = np.where(np.tri(len(context), dtype=bool).T, starts[:, None] + ends, -np.inf)
first, last = np.unravel_index(sums.argmax(), sums.shape)
print(tokenizer.decode(context[first : last + 1]))
"""


class QuestionAnswerer(Predictor):
    """Answers each question with a span of its passage."""

    def __init__(self, recipe: QuestionAnsweringRecipe, metadata: QuestionMetadata, model: keras.Model) -> None:
        super().__init__(model)
        check_encoder(model, recipe, metadata.tokenizer)
        self.recipe = recipe
        self.tokenizer = metadata.tokenizer
        max_answer = recipe.max_answer or metadata.max_answer
        self.finder = AnswerFinder(max_answer, metadata.may_lack_answers, recipe.null_threshold)
        self._traced_best_spans = traced_once(self._best_spans, _WINDOW_KEYS)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Answer questions.

        Args:
            inputs: Each is `(question, context)`, or a dictionary with those two keys and perhaps an `id`.

        Returns:
            For each input its `id`, its `question` and the `answer`, which is empty if the model finds none.
            `truncated` says whether the question was cut.

        Example:
            >>> predictor.predict([("Who sings?", "The bird sings.")])[0]["answer"]
            'The bird'
        """
        questions = []
        for position, value in enumerate(require_list(inputs)):
            question = as_question(value, position)
            if question is None:
                raise bad_input(position, value, "(question, context), or a dictionary with those keys")
            questions.append(question)
        return self._answer(questions)

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        questions = read_squad(files_in(paths, is_squad_file, "SQuAD file"), self.recipe.data.skip_bad)
        return write_rows(self._answer(questions), output)

    def serving(self) -> Serving:
        return encoder_serving(self._start_and_end_logits, self.tokenizer)

    def text_head(self) -> TextHead:
        return TextHead(task="question_answering", tokenizer=self.tokenizer, max_length=self.recipe.data.length_limit)

    def guide(self) -> Guide:
        meanings = {
            "start_logits": "[batch, length]: for the answer's first token. The input is a pair: the question, and "
            "then the context. If `facts.may_lack_answers`, position 0 stands for no answer.",
            "end_logits": "[batch, length]: for the answer's last token. The answer is the span of the context whose "
            "two logits have the largest sum.",
        }
        outputs = Guide(meanings, prepare=_READ_QUESTION, show=_SHOW_ANSWER)
        return encoder_guide(outputs, self.tokenizer, self.recipe.data.length_limit)

    def _answer(self, questions: Sequence[Question]) -> list[dict[str, Any]]:
        answers = self.finder.answers(self._spans_of(questions), questions)
        limit = question_limit(self.tokenizer, self.recipe.data)
        are_cut = [len(ids) > limit for ids in self.tokenizer.encode([question.text for question in questions])]
        return [
            {"id": question.id, "question": question.text, "answer": answers[number], TRUNCATED: are_cut[number]}
            for number, question in enumerate(questions)
        ]

    def _spans_of(self, questions: Sequence[Question]) -> Iterator[Span]:
        windows = make_windows(questions, self.tokenizer, self.recipe.data)
        for block in in_blocks(windows, self.recipe.batch_size):
            tensors = self._traced_best_spans(stack_rows(block, _WINDOW_KEYS))
            spans = {key: values.numpy() for key, values in tensors.items()}
            for row, window in enumerate(block):
                span = {key: values[row] for key, values in spans.items()}
                yield {**span, QUESTION: window[QUESTION]}

    def _best_spans(self, batch: Batch) -> Batch:
        logits = span_logits(run_encoder(self.model, batch, training=False), batch)
        return self.finder.best_spans(logits, batch)

    def _start_and_end_logits(self, batch: Batch) -> Batch:
        start_logits, end_logits = tf.unstack(run_encoder(self.model, batch, training=False), axis=2)
        return {"start_logits": start_logits, "end_logits": end_logits}
