"""Recipe fields of extractive question answering."""

from __future__ import annotations

from pydantic import Field, PositiveInt

from tf_examples.tasks.shared.text.config import EncoderRecipe, TextData


class QuestionData(TextData):
    """Questions and passages in SQuAD's format."""

    max_length: PositiveInt = 384
    """The most tokens in one window: the question, a part of the passage and the special tokens."""
    stride: PositiveInt = 128
    """How many tokens of the passage each window starts after the one before."""
    max_question: PositiveInt = 64
    """The number of tokens that a longer question is cut to."""


class QuestionAnsweringRecipe(EncoderRecipe):
    """The recipe of extractive question answering."""

    evaluation_keys = ("max_answer", "null_threshold")

    data: QuestionData = Field(default_factory=QuestionData)
    """Where the questions are, and how passages are cut into windows."""
    max_answer: PositiveInt = 30
    """The most tokens that a predicted answer may have."""
    null_threshold: float = 0.0
    """Where the data has unanswerable questions, how far the score of "no answer" must exceed the best span's."""
