"""Recipe fields of translation, and of other text from text."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from tf_examples.config.recipe import Fraction, Recipe
from tf_examples.tasks.shared.text.config import TextData


class PairData(TextData):
    """Pairs of a source text and its target."""

    source: str | None = None
    """The suffix of the source's parallel file (by default `en`), or its column in a table (by default `source`)."""
    target: str | None = None
    """The suffix of the target's parallel file (by default `de`), or its column in a table (by default `target`)."""
    max_target_length: PositiveInt | None = None
    """The most tokens in a target, and in a generated text; by default 2,048, as for `max_length`."""
    prefix: str = ""
    """A text that is put before each source, such as T5's `translate English to German: `."""

    @property
    def target_limit(self) -> int:
        """`max_target_length`, which is filled in before any data is read."""
        assert self.max_target_length is not None
        return self.max_target_length


class TextToTextRecipe(Recipe):
    """The recipe of a task for an encoder-decoder."""

    evaluation_keys = ("metric", "beams", "length_penalty")

    data: PairData = Field(default_factory=PairData)
    """Where the pairs are, and how they are tokenized."""
    label_smoothing: Fraction = 0.0
    """The share of each target token's probability that training spreads over the whole vocabulary."""
    metric: Literal["bleu", "f1"] = "bleu"
    """Whether the generated texts are scored by sacreBLEU, or by SQuAD's F1 and exact match."""
    beams: PositiveInt = 1
    """How many hypotheses the search keeps for each source; 1 is greedy search."""
    length_penalty: NonNegativeFloat = 0.6
    """How much the search favours longer texts; 0 ranks them by probability alone."""
