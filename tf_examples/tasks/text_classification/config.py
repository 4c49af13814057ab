"""Recipe fields of text classification."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from tf_examples.tasks.shared.class_weights import ClassWeight
from tf_examples.tasks.shared.text.config import EncoderRecipe, TextData


class LabelledTextData(TextData):
    """A table of texts and their labels."""

    text: list[str] = Field(default_factory=list, max_length=2)
    """The one or two columns that hold the text; by default those with a usual name, or else the longest."""
    label: str | None = None
    """The column that holds the label, or a list of labels; by default the one with a usual name."""
    label_kind: Literal["auto", "single", "number"] = "auto"
    """Whether a label that is a number names a `single` class, or is a `number` to predict; `auto` infers it."""


class TextClassificationRecipe(EncoderRecipe):
    """The recipe of text classification."""

    data: LabelledTextData = Field(default_factory=LabelledTextData)
    """Where the table is, which columns to read, and how they are tokenized."""
    class_weight: ClassWeight = None
    """How much each class counts in the training loss: `balanced`, or a weight for each class's name."""
