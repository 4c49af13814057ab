"""Recipe fields of text classification."""

from __future__ import annotations

from pydantic import Field

from tf_examples.tasks.shared.text.config import EncoderRecipe, TextData


class LabelledTextData(TextData):
    # Column names. Default: the usual ones.
    text: list[str] = Field(default_factory=list, max_length=2)
    label: str | None = None


class TextClassificationRecipe(EncoderRecipe):
    data: LabelledTextData = Field(default_factory=LabelledTextData)


RECIPE = TextClassificationRecipe
