"""Recipe fields of unpaired image translation."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from tf_examples.config.recipe import DataSection, Recipe, Section
from tf_examples.config.section import PixelRangeSetting


class UnpairedDataSection(DataSection):
    """Where the two sets of images are, and how they are resized and augmented."""

    image_size: PositiveInt = 256
    """The side of the square that every image is resized to for the model, a multiple of 4."""
    jitter: NonNegativeInt = 30
    """Training images are made this many pixels larger, and then cropped at random."""
    flip: bool = True
    """Mirror half of the training images left to right."""
    skip_bad: bool = False
    """Leave out damaged images with a warning, instead of stopping."""
    pixel_range: PixelRangeSetting = "auto"
    """The values that become black and white in pictures of more than 8 bits; `auto` finds them in the data."""
    round_pixels: bool = True
    """Whether pictures that the host resizes are rounded to whole levels, so that they reach the device as bytes."""


class CycleLossSection(Section):
    """The weights of the generators' other losses beside their adversarial loss."""

    cycle: NonNegativeFloat = 10.0
    """The weight of the difference between an image and its translation there and back."""
    identity: NonNegativeFloat = 0.5
    """The weight of the change that a generator makes to an image that is already of its target domain."""


class ImageTranslationRecipe(Recipe):
    """The recipe of CycleGAN. `parts.discriminators` can give the discriminators an optimizer of their own."""

    evaluation_keys = ("translate_to",)

    data: UnpairedDataSection = Field(default_factory=UnpairedDataSection)
    """The images and their augmentation."""
    loss: CycleLossSection = Field(default_factory=CycleLossSection)
    """The weights of the losses."""
    translate_to: Literal["a", "b"] = "b"
    """The domain that prediction translates images into."""
