"""The recipe fields of image fitting."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from tf_examples.config.recipe import DataSection, Recipe
from tf_examples.config.section import PixelRangeSetting


class FittedImageSection(DataSection):
    """Where the image is, and how its values are read."""

    pixel_range: PixelRangeSetting = "auto"
    """The values that become black and white in pictures of more than 8 bits; `auto` finds them in the data."""


class ImageFittingRecipe(Recipe):
    """How a model learns the colour at each point of one image."""

    has_float32_parts = True

    data: FittedImageSection = Field(default_factory=FittedImageSection)
    """The image."""
    loss: Literal["l1", "l2", "relative_l2"] = "l2"
    """A colour's absolute error, its squared error, or its squared error divided by the squared prediction."""
