"""The recipe fields of image fitting."""

from __future__ import annotations

from typing import Literal

from tf_examples.config.recipe import Recipe


class ImageFittingRecipe(Recipe):
    """How a model learns the colour at each point of one image."""

    loss: Literal["l1", "l2", "relative_l2"] = "l2"
    """A colour's absolute error, its squared error, or its squared error divided by the squared prediction."""
