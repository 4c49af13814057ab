"""Reads SQuAD's files into windows."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.data.text.rows import Row
from tf_examples.data.text.squad import Question, is_squad_file, read_squad
from tf_examples.tasks.definition import Context
from tf_examples.tasks.question_answering.config import QuestionAnsweringRecipe
from tf_examples.tasks.question_answering.windows import make_windows
from tf_examples.tasks.shared.text.data import TextCache, TextMetadata, find_files
from tf_examples.tasks.shared.text.encoder import EncoderData
from tf_examples.tasks.shared.text.find_tokenizer import find_tokenizer, require_tokenizer


@dataclass(frozen=True)
class QuestionMetadata(TextMetadata):
    """The tokenizer, and whether some questions have no answer, as in SQuAD 2.0."""

    may_lack_answers: bool

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "may_lack_answers": self.may_lack_answers}


@dataclass(frozen=True)
class QuestionAnsweringData(EncoderData[QuestionMetadata]):
    """The windows of each split.

    Attributes:
        scored_questions: The questions that the evaluation's windows refer to by number.
    """

    scored_questions: list[Question]


def load_data(recipe: QuestionAnsweringRecipe, context: Context) -> QuestionAnsweringData:
    """Find the files and the tokenizer, and cut each split into windows."""
    settings = recipe.data

    @functools.cache
    def questions_in(*paths: Path) -> list[Question]:
        return read_squad(paths, settings.skip_bad)

    def read_texts(paths: list[Path]) -> list[str]:
        return _distinct_texts(questions_in(*paths))

    cache = TextCache("QuestionAnswering", settings, context.cache_dir)
    files = find_files(settings, context, "squad", is_squad_file)
    tokenizer = find_tokenizer(recipe, context) or cache.learned_tokenizer(files.learned_from, read_texts)

    def make_rows(paths: list[Path]) -> Iterator[Row]:
        return make_windows(questions_in(*paths), tokenizer, settings)

    files = files.needed(context)
    scored_questions = questions_in(*files.scored)
    may_lack_answers = any(not question.answers for question in scored_questions)
    return QuestionAnsweringData(
        train=cache.token_rows(files.train, make_rows, tokenizer),
        eval=cache.token_rows(files.eval, make_rows, tokenizer),
        metadata=QuestionMetadata(tokenizer, may_lack_answers),
        for_training=context.training,
        scored_questions=scored_questions,
    )


def load_metadata(recipe: QuestionAnsweringRecipe, context: Context) -> QuestionMetadata:
    """Take the tokenizer from a stored run or the checkpoint. Without a run, every question gets an answer."""
    may_lack_answers = context.stored_metadata.get("may_lack_answers", False)
    return QuestionMetadata(require_tokenizer(recipe, context), may_lack_answers)


def _distinct_texts(questions: list[Question]) -> list[str]:
    """A passage counts once towards the vocabulary, however many questions it has."""
    texts = []
    for question in questions:
        texts += [question.context, question.text]
    return list(dict.fromkeys(texts))
