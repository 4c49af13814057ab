"""Recipe fields of unpaired image translation."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from tf_examples.config.recipe import DataSection, Recipe, Section


class UnpairedData(DataSection):
    image_size: PositiveInt = 256
    # Training images are enlarged by this many pixels, and then cropped at random.
    jitter: NonNegativeInt = 30
    flip: bool = True
    skip_bad: bool = False


class CycleLoss(Section):
    cycle: NonNegativeFloat = 10.0
    identity: NonNegativeFloat = 0.5


class ImageTranslationRecipe(Recipe):
    data: UnpairedData = Field(default_factory=UnpairedData)
    loss: CycleLoss = Field(default_factory=CycleLoss)
    # What `predict` makes.
    translate_to: Literal["a", "b"] = "b"


RECIPE = ImageTranslationRecipe
