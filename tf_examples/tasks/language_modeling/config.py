"""Recipe fields of causal language modelling, and of continuing a text."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from tf_examples.tasks.shared.text.config import GenerationRecipe, TextData


class DocumentData(TextData):
    """Documents of raw text, which are packed into rows of `max_length` tokens."""

    vocab_size: Annotated[int, Field(gt=256)] = 50_257
    """The most tokens that a vocabulary learned from the data may have. Each of the 256 bytes is one."""
    text: str | None = None
    """The column of a table that holds the text, where it has no usual name."""
    end_id: NonNegativeInt | None = None
    """The id of the token that ends a document; by default the checkpoint's `eos_token_id`, or the tokenizer's."""


class LanguageModelingRecipe(GenerationRecipe):
    """The recipe of a decoder that learns from raw text. Its other fields say how `predict` continues a text."""

    evaluation_keys = (*GenerationRecipe.evaluation_keys, "temperature", "top_k", "top_p")

    data: DocumentData = Field(default_factory=DocumentData)
    """Where the text is, and how it is tokenized."""
    max_new_tokens: PositiveInt = 64
    """The most tokens that are added to a prompt."""
    length_penalty: float = 1.0
    """Beam search ranks texts by their log-probability over this power of their length."""
    temperature: NonNegativeFloat | None = None
    """Draws each token at random, from the logits divided by this. 0 turns all sampling off."""
    top_k: PositiveInt | None = None
    """Draws each token at random, from this many of the likeliest."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Draws each token at random, from the fewest of the likeliest that together have this probability."""

    @property
    def samples(self) -> bool:
        """Whether tokens are drawn at random."""
        if self.temperature is not None:
            return self.temperature > 0
        return self.top_k is not None or self.top_p is not None

    @model_validator(mode="after")
    def _check_search(self) -> LanguageModelingRecipe:
        if self.samples and self.beams > 1:
            raise ValueError("beams does not go with temperature, top_k or top_p; set beams=1 or temperature=0")
        return self
