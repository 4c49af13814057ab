"""Recipe fields of image classification."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Fraction, Recipe, Section

Share = Annotated[float, Field(gt=0, le=1)]


class ImageData(DataSection):
    # None leaves arrays and images of one size as they are, and means 224 for the rest.
    image_size: Annotated[int, Field(gt=0, le=8192)] | None = None
    num_classes: PositiveInt | None = None
    # The label of the first class in ImageNet-style records.
    first_label: NonNegativeInt = 1
    skip_bad: bool = False
    synthetic_examples: PositiveInt = 1024

    crop: Literal["none", "shift", "resized"] = "none"
    flip: bool = False
    shift_pixels: PositiveInt = 4
    crop_area: tuple[Share, Share] = (0.05, 1.0)
    crop_aspect: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.33)
    # The share of the short side that a centre crop keeps.
    eval_crop: Share = 1.0
    # Evaluate on the whole image, squeezed into a square, in place of a centre crop.
    eval_stretch: bool = False
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    antialias: bool = True


class Augmentation(Section):
    # The most degrees, and the most change as a share.
    rotation: NonNegativeFloat = 0.0
    brightness: Fraction = 0.0
    saturation: Fraction = 0.0
    # How many of RandAugment's operations each image gets, and their magnitude out of 30.
    rand_augment: NonNegativeInt = 0
    magnitude: Annotated[float, Field(ge=0, le=30)] = 9.0
    # Each is its Beta distribution's alpha. With both, an example gets one of the two.
    mixup: NonNegativeFloat = 0.0
    cutmix: NonNegativeFloat = 0.0


class ClassificationLoss(Section):
    label_smoothing: Fraction = 0.0


class ImageClassificationRecipe(Recipe):
    default_dataset = "digits"

    data: ImageData = Field(default_factory=ImageData)
    augment: Augmentation = Field(default_factory=Augmentation)
    loss: ClassificationLoss = Field(default_factory=ClassificationLoss)
    per_class_accuracy: bool = False
    # How many classes `predict` lists for each image.
    top_k: PositiveInt = 5


RECIPE = ImageClassificationRecipe
