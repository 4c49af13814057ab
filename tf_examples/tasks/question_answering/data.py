"""Reads SQuAD's files into windows."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.data.source import Source
from tf_examples.data.text.rows import Row, Skipped, TokenRows
from tf_examples.data.text.squad import Question, is_squad_file, read_squad
from tf_examples.tasks.definition import Context
from tf_examples.tasks.question_answering.config import QuestionAnsweringRecipe
from tf_examples.tasks.question_answering.windows import (
    ANSWER_LENGTH,
    ANSWER_START,
    IS_CUT,
    QUESTION,
    make_windows,
    question_limit,
)
from tf_examples.tasks.shared.text.data import TextCache, TextMetadata, find_files, refuse_labels_file, skipped_in
from tf_examples.tasks.shared.text.encoder import EncoderData
from tf_examples.tasks.shared.text.find_tokenizer import find_tokenizer, require_tokenizer

# BERT's limit on an answer's tokens. It is used where it suits this share of the training answers.
_USUAL_MAX_ANSWER = 30
_COVERED_SHARE = 0.99


@dataclass(frozen=True)
class QuestionMetadata(TextMetadata):
    """The tokenizer, and what the answers are like.

    Attributes:
        may_lack_answers: Whether some questions have no answer, as in SQuAD 2.0.
        max_answer: The most tokens in a predicted answer, unless the recipe says.
    """

    may_lack_answers: bool
    max_answer: int = _USUAL_MAX_ANSWER

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "may_lack_answers": self.may_lack_answers, "max_answer": self.max_answer}


@dataclass(frozen=True)
class QuestionAnsweringData(EncoderData[QuestionMetadata]):
    """The windows of each split.

    Attributes:
        scored_questions: The questions that the evaluation's windows refer to by number.
        read_training_questions: Returns those of the training split's windows.
    """

    scored_questions: list[Question]
    read_training_questions: Callable[[], list[Question]]

    def scoring_part_of_train(self, part: Source) -> QuestionAnsweringData:
        """Return the same data with some training windows, and their questions, in the place of the evaluation's."""
        return replace(self, eval=part, scored_questions=self.read_training_questions())


def load_data(recipe: QuestionAnsweringRecipe, context: Context) -> QuestionAnsweringData:
    """Find the files and the tokenizer, and cut each split into windows."""
    settings = recipe.data
    refuse_labels_file(settings, "question answering")

    @functools.cache
    def read(*paths: Path) -> tuple[list[Question], Skipped]:
        left_out: Skipped = collections.Counter()
        return read_squad(paths, settings.skip_bad, left_out), left_out

    def read_texts(paths: list[Path]) -> list[str]:
        questions, _ = read(*paths)
        return _distinct_texts(questions)

    cache = TextCache("QuestionAnswering", settings, context.cache_dir)
    files = find_files(settings, context, "squad", is_squad_file)
    tokenizer = find_tokenizer(recipe, context) or cache.learned_tokenizer(files.learned_from, read_texts)

    def make_rows(paths: list[Path], skipped: Skipped) -> Iterator[Row]:
        questions, left_out = read(*paths)
        skipped.update(left_out)
        cut_reason = f"questions cut at {question_limit(tokenizer, settings):,} tokens"
        all_windows = make_windows(questions, tokenizer, settings)
        for _, group in itertools.groupby(all_windows, operator.itemgetter(QUESTION)):
            windows = list(group)
            skipped[cut_reason] += windows[0][IS_CUT]
            if windows[0][ANSWER_LENGTH] and not any(window[ANSWER_START] for window in windows):
                skipped["answers that no window holds whole"] += 1
            yield from windows

    files = files.needed(context)
    train = cache.token_rows(files.train, make_rows, tokenizer)
    evaluation = cache.token_rows(files.eval, make_rows, tokenizer)
    scored_questions, _ = read(*files.scored)
    may_lack_answers = any(not question.answers for question in scored_questions)
    if context.stored_metadata:
        data_max_answer = context.stored_metadata.get("max_answer", _USUAL_MAX_ANSWER)
    else:
        data_max_answer = _fitting_max_answer(_answer_lengths(train or evaluation))

    skipped = skipped_in(train, evaluation)
    max_answer = recipe.max_answer or data_max_answer
    too_long = _answer_lengths(evaluation or train) > max_answer
    skipped[f"answers over the {max_answer:,} tokens that a prediction may have"] += int(too_long.sum())
    return QuestionAnsweringData(
        train=train,
        eval=evaluation,
        metadata=QuestionMetadata(tokenizer, may_lack_answers, data_max_answer),
        for_training=context.training,
        scored_questions=scored_questions,
        read_training_questions=lambda: read(*files.train)[0],
        skipped=+skipped,
        eval_is_test=files.eval_is_test,
    )


def load_metadata(recipe: QuestionAnsweringRecipe, context: Context) -> QuestionMetadata:
    """Take the tokenizer from a stored run or the checkpoint. Without a run, every question gets an answer."""
    stored = context.stored_metadata
    return QuestionMetadata(
        require_tokenizer(recipe, context),
        may_lack_answers=stored.get("may_lack_answers", False),
        max_answer=stored.get("max_answer", _USUAL_MAX_ANSWER),
    )


def _answer_lengths(windows: TokenRows | None) -> np.ndarray:
    """The number of tokens in each question's answer."""
    if not windows:
        return np.zeros(0, np.int32)
    _, first_windows = np.unique(windows.values(QUESTION), return_index=True)
    return windows.values(ANSWER_LENGTH)[first_windows]


def _fitting_max_answer(lengths: np.ndarray) -> int:
    """A few stray long answers do not raise the limit, because a longer one also lets more wrong spans in."""
    lengths = lengths[lengths > 0]
    if np.sum(lengths <= _USUAL_MAX_ANSWER) >= _COVERED_SHARE * len(lengths):
        return _USUAL_MAX_ANSWER
    return int(lengths.max())


def _distinct_texts(questions: list[Question]) -> list[str]:
    """A passage counts once towards the vocabulary, however many questions it has."""
    texts = []
    for question in questions:
        texts += [question.context, question.text]
    return list(dict.fromkeys(texts))
