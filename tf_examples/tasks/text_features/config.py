"""Recipe fields of text embeddings."""

from __future__ import annotations

from pydantic import Field, PositiveInt

from tf_examples.tasks.shared.text.config import TextData, TextRecipe


class EmbeddedTextData(TextData):
    """Texts to embed."""

    text: list[str] = Field(default_factory=list, max_length=2)
    """The one or two columns of a table that hold the text; by default those with a usual name, or else the longest."""
    prefix: str | None = None
    """What is put before each text, such as E5's `query: `; by default the checkpoint's default prompt, if any."""


class TextFeaturesRecipe(TextRecipe):
    """The recipe of text embeddings. `model.pooling` and `model.normalize` say how a text's tokens are pooled."""

    data: EmbeddedTextData = Field(default_factory=EmbeddedTextData)
    """Which columns to read, and how they are tokenized."""
    steps: PositiveInt | None = 1
    """Every recipe has a length, but this task trains nothing."""
