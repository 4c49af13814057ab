"""Recipe fields of extractive question answering."""

from __future__ import annotations

from pydantic import Field, PositiveInt

from tf_examples.tasks.shared.text.config import EncoderRecipe, TextData


class QuestionData(TextData):
    max_length: PositiveInt = 384
    # How far each window starts after the one before.
    stride: PositiveInt = 128
    max_question: PositiveInt = 64


class QuestionAnsweringRecipe(EncoderRecipe):
    data: QuestionData = Field(default_factory=QuestionData)
    max_answer: PositiveInt = 30
    # Where the data has unanswerable questions, "none" must beat the best span by this much.
    null_threshold: float = 0.0


RECIPE = QuestionAnsweringRecipe
