"""Recipe fields of translation, summarization and other text from text."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tf_examples.config.recipe import Fraction, Recipe
from tf_examples.tasks.shared.text.config import TextData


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


class TextToTextRecipe(Recipe):
    """The recipe of a task for an encoder-decoder."""

    evaluation_keys = (
        "metric",
        "beams",
        "beam_search",
        "length_penalty",
        "early_stopping",
        "min_new_tokens",
        "max_new_tokens",
        "no_repeat_ngram_size",
        "repetition_penalty",
        "first_token_id",
        "force_end",
        "use_generation_config",
    )

    data: PairData = Field(default_factory=PairData)
    """Where the pairs are, and how they are tokenized."""
    label_smoothing: Fraction = 0.0
    """The share of each target token's probability that training spreads over the whole vocabulary."""
    metric: Literal["bleu", "rouge", "f1"] = "bleu"
    """Whether the generated texts are scored by sacreBLEU, by ROUGE as well, or by SQuAD's F1 and exact match."""
    beams: PositiveInt = 1
    """How many hypotheses the search keeps for each source; 1 is greedy search."""
    beam_search: Literal["gnmt", "transformers"] = "gnmt"
    """Whose beam search is used. They differ in the length penalty's formula, and in when they stop."""
    length_penalty: float = 0.6
    """How much the search favours longer texts; 0 ranks them by probability alone."""
    early_stopping: bool | Literal["never"] = False
    """In transformers' search, whether it stops once `beams` texts have ended, once no better one is likely (false),
    or once none is possible (`never`)."""
    min_new_tokens: NonNegativeInt = 0
    """A generated text has at least this many tokens before its end mark."""
    max_new_tokens: PositiveInt | None = None
    """The most tokens to generate; by default that depends on the source's length."""
    no_repeat_ngram_size: NonNegativeInt = 0
    """Above 0, no run of this many tokens comes twice in a generated text."""
    repetition_penalty: PositiveFloat = 1.0
    """Above 1, the factor by which the scores of the tokens that a text already has are made worse."""
    first_token_id: NonNegativeInt | None = None
    """The token that every generated text begins with, if there is one."""
    force_end: bool = False
    """Whether a text that reaches its limit has the end mark as its last token."""
    use_generation_config: bool = True
    """Whether the generation settings of `--weights` replace those of the fields above that you have not set."""
