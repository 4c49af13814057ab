"""Recipe fields of translation, and of other text from text."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from tf_examples.config.recipe import Fraction, Recipe
from tf_examples.tasks.shared.text.config import TextData


class PairData(TextData):
    # The suffixes of parallel files, or the columns of a table.
    source: str | None = None
    target: str | None = None
    max_target_length: PositiveInt = 128
    # Goes before each source text.
    prefix: str = ""


class TextToTextRecipe(Recipe):
    data: PairData = Field(default_factory=PairData)
    label_smoothing: Fraction = 0.0
    metric: Literal["bleu", "f1"] = "bleu"
    beams: PositiveInt = 1
    length_penalty: NonNegativeFloat = 0.6


RECIPE = TextToTextRecipe
