"""Recipe fields of translation, summarization and other text from text."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from tf_examples.config.recipe import Fraction
from tf_examples.tasks.shared.text.config import GenerationRecipe, TextData


class PairData(TextData):
    """Pairs of a source text and its target."""

    source: str | None = None
    """The suffix of the source's parallel file (by default `en`), or its column in a table (by default `source`)."""
    target: str | None = None
    """The suffix of the target's parallel file (by default `de`), or its column in a table (by default `target`)."""
    max_target_length: PositiveInt | None = None
    """The most tokens in a target, and in a generated text; by default all that the model takes, up to 2,048."""
    prefix: str = ""
    """A text that is put before each source, such as T5's `translate English to German: `."""
    start_mark: bool = False
    """Whether each source and each target begins with the tokenizer's start mark, as BART's do."""

    @property
    def target_limit(self) -> int:
        """`max_target_length`, which is filled in before any data is read."""
        assert self.max_target_length is not None
        return self.max_target_length


class TextToTextRecipe(GenerationRecipe):
    """The recipe of a task for an encoder-decoder."""

    evaluation_keys = (*GenerationRecipe.evaluation_keys, "metric", "beam_search", "first_token_id", "force_end")

    data: PairData = Field(default_factory=PairData)
    """Where the pairs are, and how they are tokenized."""
    label_smoothing: Fraction = 0.0
    """The share of each target token's probability that training spreads over the whole vocabulary."""
    metric: Literal["bleu", "rouge", "f1"] = "bleu"
    """Whether the generated texts are scored by sacreBLEU, by ROUGE as well, or by SQuAD's F1 and exact match."""
    beam_search: Literal["gnmt", "transformers"] = "gnmt"
    """Whose beam search is used. They differ in the length penalty's formula, and in when they stop."""
    length_penalty: float = 0.6
    """How much the search favours longer texts; 0 ranks them by probability alone."""
    max_new_tokens: PositiveInt | None = None
    """The most tokens to generate; by default that depends on the source's length."""
    first_token_id: NonNegativeInt | None = None
    """The token that every generated text begins with, if there is one."""
    force_end: bool = False
    """Whether a text that reaches its limit has the end mark as its last token."""
