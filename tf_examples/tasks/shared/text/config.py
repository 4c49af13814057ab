"""Recipe fields that the text tasks share."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Recipe, Section


class TextData(DataSection):
    # A hub name, a folder or a file. Default: that of --weights, else one of `vocab_size` learned from the data.
    tokenizer: str | None = None
    vocab_size: Annotated[int, Field(ge=32)] = 30_522
    max_length: Annotated[int, Field(ge=8)] = 128
    # A batch of long rows has fewer of them, so that it holds at most this many tokens.
    max_batch_tokens: PositiveInt | None = None
    # Pad at least this far, for devices that want one shape.
    pad_to: PositiveInt = 1
    skip_bad: bool = False


class Distillation(Section):
    # A run, or a hub checkpoint, of the same task and tokenizer.
    teacher: str | None = None
    weight: PositiveFloat = 1.0
    temperature: PositiveFloat = 2.0


class EncoderRecipe(Recipe):
    data: TextData = Field(default_factory=TextData)
    distillation: Distillation = Field(default_factory=Distillation)
