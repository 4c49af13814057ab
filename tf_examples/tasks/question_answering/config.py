"""Recipe fields of extractive question answering."""

from __future__ import annotations

from pydantic import Field, PositiveInt

from tf_examples.tasks.shared.text.config import EncoderRecipe, TextData


class QuestionData(TextData):
    """Questions and passages in SQuAD's format."""

    max_length: PositiveInt | None = None
    """The most tokens in a window of the question and a part of the passage; by default all that the model takes."""
    stride: PositiveInt = 128
    """How many tokens of the passage each window starts after the one before."""
    max_question: PositiveInt | None = None
    """How many tokens a longer question is cut to; by default it leaves the passage a quarter of the window."""


class QuestionAnsweringRecipe(EncoderRecipe):
    """The recipe of extractive question answering."""

    evaluation_keys = ("max_answer", "null_threshold")

    data: QuestionData = Field(default_factory=QuestionData)
    """Where the questions are, and how passages are cut into windows."""
    max_answer: PositiveInt | None = None
    """The most tokens in a predicted answer; by default 30, or the longest trained answer if over 1% are longer."""
    null_threshold: float = 0.0
    """Where the data has unanswerable questions, how far the score of "no answer" must exceed the best span's."""
