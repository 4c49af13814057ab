"""Recipe fields of segmentation."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Fraction, Recipe, Section
from tf_examples.config.section import PixelRangeSetting
from tf_examples.tasks.shared.class_weights import ClassWeight

Sides = Annotated[list[PositiveInt], Field(min_length=2, max_length=3)]


class SegmentationDataSection(DataSection):
    """Where the images and masks are, what the masks' values mean, and how patches are drawn and augmented."""

    image_dir: str | None = None
    """The folder of the training images, where its name does not show that."""
    mask_dir: str | None = None
    """The folder of their masks."""
    eval_image_dir: str | None = None
    """The folder of the evaluation images, where they are kept apart from their masks."""
    eval_mask_dir: str | None = None
    """The folder of their masks."""
    declared_splits: bool = True
    """Follow lists of names such as ImageSets/Segmentation/val.txt, and hold out each patient's folder as a whole."""

    patch: Sides
    """What the model sees at once, as a patch in training and a tile afterwards: two sides, or three for volumes."""
    margin: Annotated[float, Field(ge=0, lt=0.5)] = 0.125
    """Tiles overlap, so that this share on each side of one serves only as context."""
    scale: PositiveFloat = 1.0
    """Images are scaled by this for the model; scores and predictions are still at their own size."""
    resize: Sides | None = None
    """Images are resized to this height and width for the model, in place of `scale`."""
    spacing: Literal["auto", "as_stored"] | tuple[PositiveFloat, PositiveFloat, PositiveFloat] = "auto"
    """The millimetres that voxels are brought to; `auto` is the median, and `as_stored` also turns no volume."""
    pixel_range: PixelRangeSetting = "auto"
    """The values that become black and white in pictures of more than 8 bits; `auto` learns them."""
    round_pixels: bool = True
    """Whether pictures that the host resizes are rounded to whole levels, so that they reach the device as bytes."""

    mask_values: Literal["auto", "index", "grey", "colour", "alpha", "each_file"] = "auto"
    """What holds the class in a mask; `auto` decides over all masks, and `each_file` takes what each one stores."""
    void: NonNegativeInt | None = None
    """The mask value that the loss and the scores leave out; by default 255 where the others are indices."""
    threshold: PositiveInt | None = None
    """Make soft masks binary, by parting their values into those below this and the rest."""
    skip_empty: bool = False
    """Do not train on the images that a DAGM list gives no mask."""

    foreground_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of training patches that are placed over something other than the commonest class."""
    flip_axes: list[Annotated[int, Field(ge=0, le=2)]] = Field(default_factory=list)
    """Half of the patches are mirrored along each of these axes, where an image's 0 is top to bottom."""
    transpose: bool = False
    """Swap the first two axes of half of the patches."""
    zoom: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    """The least and the greatest random factor by which a patch of an image is enlarged."""
    brightness: NonNegativeFloat = 0.0
    """The greatest random shift of a patch's values, as a share of 128 grey levels or of a volume's deviation."""
    contrast: Fraction = 0.0
    """The greatest random change of a patch's contrast, as a share of it."""

    @property
    def origin(self) -> str | None:
        """The name or the path of the training data, if one is given."""
        return self.dataset or self.dir or self.train or self.image_dir or self.mask_dir

    @property
    def has_volumes(self) -> bool:
        """Whether the examples are volumes, and not images."""
        return len(self.patch) == 3


class SegmentationLossSection(Section):
    """The loss of a segmenter."""

    kind: Literal["ce", "dice", "dice+ce", "adaptive"] = "dice+ce"
    """Cross-entropy, Dice, their sum, or `adaptive`: cross-entropy until an example's Dice loss is below 0.3."""
    foreground_weight: PositiveFloat = 1.0
    """In the cross-entropy, a pixel outside the first class counts this many times."""


class SegmentationRecipe(Recipe):
    """The recipe of a segmenter."""

    data: SegmentationDataSection
    """The images, the masks and their augmentation."""
    loss: SegmentationLossSection = Field(default_factory=SegmentationLossSection)
    """The loss."""
    class_weight: ClassWeight = None
    """How much a pixel of each class counts in the training cross-entropy: `balanced`, or a weight for each name."""
