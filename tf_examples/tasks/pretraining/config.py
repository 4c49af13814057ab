"""Recipe fields of pre-training an encoder."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from tf_examples.config.recipe import Fraction
from tf_examples.tasks.shared.text.config import EncoderRecipe, TextData


class CorpusData(TextData):
    """A corpus of plain text or of BERT's records, and how its tokens are masked."""

    max_length: Annotated[int, Field(ge=8)] = 128
    """The most tokens in one row, special tokens included. A longer text goes on in the next row."""
    pack: PositiveInt = 3
    """The most sequences that are packed into one row."""
    chosen_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The share of a row's tokens that the model has to predict."""
    masked_share: Annotated[float, Field(ge=0, le=1)] = 0.8
    """The share of the chosen tokens that are replaced by the mask token."""
    random_share: Fraction = 0.1
    """The share of the chosen tokens that are replaced by a random one; those in neither share stay as they are."""


class PretrainingRecipe(EncoderRecipe):
    """The recipe of pre-training an encoder."""

    data: CorpusData = Field(default_factory=CorpusData)
    """Where the corpus is, and how it is tokenized, packed and masked."""
    pairs: Literal["none", "next_sentence", "sentence_order"] = "none"
    """Whether the model also tells if a sequence's second part is from another text, or if its parts are swapped."""
    replaced_weight: NonNegativeFloat = 50.0
    """The weight of the loss of ELECTRA's discriminator, against 1 for its generator's."""
