"""Recipe fields of token classification."""

from __future__ import annotations

from pydantic import Field

from tf_examples.tasks.shared.class_weights import ClassWeight
from tf_examples.tasks.shared.text.config import EncoderRecipe, TextData


class TaggedTextData(TextData):
    """Sentences in which each word has a tag."""

    text: str | None = None
    """The column of the words, by its name or, in a CoNLL file, its number from 1; by default the usual one."""
    label: str | None = None
    """The column of the tags, named in the same way; by default the usual one."""


class TokenClassificationRecipe(EncoderRecipe):
    """The recipe of token classification."""

    data: TaggedTextData = Field(default_factory=TaggedTextData)
    """Where the sentences are, which columns to read, and how they are tokenized."""
    class_weight: ClassWeight = None
    """How much the words of each tag count in the training loss: `balanced`, or a weight for each tag."""
