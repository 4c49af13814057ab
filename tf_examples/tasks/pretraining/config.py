"""Recipe fields of pre-training an encoder."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from tf_examples.config.recipe import Fraction
from tf_examples.tasks.shared.text.config import EncoderRecipe, TextData


class CorpusData(TextData):
    # The most sequences in one row.
    pack: PositiveInt = 3
    # Of the chosen tokens, these shares are masked and made random. The rest stay.
    chosen_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
    masked_share: Annotated[float, Field(ge=0, le=1)] = 0.8
    random_share: Fraction = 0.1


class PretrainingRecipe(EncoderRecipe):
    data: CorpusData = Field(default_factory=CorpusData)
    pairs: Literal["none", "next_sentence", "sentence_order"] = "none"
    replaced_weight: NonNegativeFloat = 50.0


RECIPE = PretrainingRecipe
