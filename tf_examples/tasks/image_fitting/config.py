"""Recipe fields of fitting one image."""

from __future__ import annotations

from typing import Literal

from tf_examples.config.recipe import Recipe


class ImageFittingRecipe(Recipe):
    loss: Literal["l1", "l2", "relative_l2"] = "l2"


RECIPE = ImageFittingRecipe
