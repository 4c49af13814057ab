"""Recipe fields of segmentation."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Fraction, Recipe, Section

Sides = Annotated[list[PositiveInt], Field(min_length=2, max_length=3)]


class MaskData(DataSection):
    # What the model sees at once: in training a random patch, and afterwards each tile of the whole.
    patch: Sides
    # Tiles overlap, and this much on each side is used for context only.
    margin: Annotated[float, Field(ge=0, lt=0.5)] = 0.125
    # Pictures are first scaled by this, or to this size. Scores and predictions are at their own size.
    scale: PositiveFloat = 1.0
    resize: Sides | None = None

    # The mask value that is left out of the loss and the scores.
    void: NonNegativeInt | None = None
    threshold: PositiveInt | None = None
    skip_empty: bool = False

    # The share of patches that are centred near something other than background.
    foreground_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    flip_axes: list[Annotated[int, Field(ge=0, le=2)]] = Field(default_factory=list)
    transpose: bool = False
    zoom: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    # As shares of 128 grey levels, or of a volume's standard deviation.
    brightness: NonNegativeFloat = 0.0
    contrast: Fraction = 0.0


class MaskLoss(Section):
    # `adaptive` is cross-entropy until an example's Dice loss falls below 0.3, and then that.
    kind: Literal["ce", "dice", "dice+ce", "adaptive"] = "dice+ce"
    # In the cross-entropy, a pixel outside the first class counts this many times.
    foreground_weight: PositiveFloat = 1.0


class SegmentationRecipe(Recipe):
    data: MaskData
    loss: MaskLoss = Field(default_factory=MaskLoss)


RECIPE = SegmentationRecipe
