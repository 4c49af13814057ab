"""The recipe fields of image classification."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Fraction, Recipe, Section
from tf_examples.config.section import PixelRangeSetting
from tf_examples.tasks.shared.class_weights import ClassWeight

Share = Annotated[float, Field(gt=0, le=1)]

# RandAugment's magnitude at which each operation has its full strength.
MAX_MAGNITUDE = 30


class ImageData(DataSection):
    """Where the labelled images are, and how they are cropped and resized."""

    image_size: Annotated[int, Field(gt=0, le=8192)] | None = None
    """The side of the model's square input; if unset, data of one size keeps its short side and other data gets 224."""
    num_classes: PositiveInt | None = None
    """The number of classes, where the data does not tell it or has fewer."""
    first_label: NonNegativeInt = 1
    """The label of the first class in ImageNet-style TFRecords."""
    skip_bad: bool = False
    """Whether images that do not decode are left out with a warning, where they would be an error."""
    synthetic_examples: PositiveInt = 1024
    """The number of training images in `--dataset=synthetic`."""
    pixel_range: PixelRangeSetting = "auto"
    """The values that become black and white in pictures of more than 8 bits; `auto` finds them in the data."""

    layout: Literal["auto", "class_folders", "format_1"] = "auto"
    """With `class_folders`, each folder of a split is a class by any name, and tables of labels are not sought."""
    image_dir: str | None = None
    """The folder of the images that a table lists; by default they are sought anywhere in the data's folder."""
    image_column: str | None = None
    """The table's column of images; by default, the one whose cells name image files."""
    label: str | list[str] | None = None
    """The table's column of labels, or a list with a column for each class or number; by default it is detected."""
    label_kind: Literal["auto", "single", "multiple", "number"] = "auto"
    """Whether an image has one class, any number of classes, or numbers; `auto` decides from the table."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of the table's numbers, where they do not show it."""

    crop: Literal["none", "shift", "resized"] = "none"
    """How training crops: as evaluation does, by moving the image a few pixels, or to a random window."""
    flip: bool = False
    """Whether training mirrors half of the images."""
    shift_pixels: PositiveInt = 4
    """The most pixels that `crop: shift` moves an image along each axis."""
    crop_area: tuple[Share, Share] = (0.05, 1.0)
    """The least and the most of an image's area that the window of `crop: resized` covers."""
    crop_aspect: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.33)
    """The least and the most of that window's width over its height."""
    eval_crop: Share = 1.0
    """The share of an image's short side that the centre crop of evaluation and prediction keeps."""
    eval_stretch: bool = False
    """Whether evaluation and prediction squeeze the whole image into a square, in place of a centre crop."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """The filter that resizes images."""
    antialias: bool = True
    """Whether that filter widens when an image shrinks."""
    round_pixels: bool = True
    """Whether pictures that the host resizes are rounded to whole levels, so that they reach the device as bytes."""


class Augmentation(Section):
    """Random changes to the training images, after they are cropped. All are off by default."""

    rotation: NonNegativeFloat = 0.0
    """The most degrees that an image is turned either way."""
    brightness: Fraction = 0.0
    """The most that brightness changes, as a share of the range 0..255."""
    saturation: Fraction = 0.0
    """The most that saturation changes, as a share of the image's own."""
    rand_augment: NonNegativeInt = 0
    """How many of RandAugment's operations each image gets."""
    magnitude: Annotated[float, Field(ge=0, le=MAX_MAGNITUDE)] = 9.0
    """The strength of those operations, out of 30."""
    mixup: NonNegativeFloat = 0.0
    """The alpha of the Beta distribution from which MixUp draws the share of a second image."""
    cutmix: NonNegativeFloat = 0.0
    """The same for CutMix; with both set, each example gets one of the two."""

    @property
    def distorts(self) -> bool:
        """Whether the images are rotated, or go through RandAugment."""
        return bool(self.rotation or self.rand_augment)

    @property
    def mixes(self) -> bool:
        """Whether each training image is mixed with a partner."""
        return bool(self.mixup or self.cutmix)


class ClassificationLoss(Section):
    """The cross-entropy loss."""

    label_smoothing: Fraction = 0.0
    """The share of each training target that is spread evenly over all classes. Numbers are not smoothed."""


class ImageClassificationRecipe(Recipe):
    """The recipe of a classifier."""

    evaluation_keys = ("per_class_accuracy", "top_k")

    default_dataset = "digits"

    data: ImageData = Field(default_factory=ImageData)
    """The images and their preprocessing."""
    augment: Augmentation = Field(default_factory=Augmentation)
    """Random changes to the training images."""
    loss: ClassificationLoss = Field(default_factory=ClassificationLoss)
    """The settings of the loss."""
    class_weight: ClassWeight = None
    """How much each class counts in the training loss: `balanced`, or a weight for each class's name."""
    per_class_accuracy: bool = False
    """Whether the accuracy on each class is printed after the last evaluation."""
    top_k: PositiveInt = 5
    """How many classes a prediction lists for each image."""
