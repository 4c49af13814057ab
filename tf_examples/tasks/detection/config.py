"""Recipe fields of object detection."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Fraction, Recipe, Section
from tf_examples.config.section import PixelRangeSetting
from tf_examples.tasks.detection.box_formats import BoxFormat


class DetectionDataSection(DataSection):
    """Where the annotated images are, and how they are resized and augmented."""

    size: Annotated[list[PositiveInt], Field(min_length=2, max_length=2)] | None = None
    """The height and width of the model's input; by default the model's own."""
    stretch: bool = False
    """Stretch each image to that size, instead of keeping its shape and padding it."""
    max_objects: PositiveInt | None = None
    """Train on at most this many objects of an image, which makes the others background; by default on all."""
    box_format: Literal["auto", "as_written"] | BoxFormat = "auto"
    """What the four numbers of a box mean; `auto` tells from the data, and `as_written` trusts the file's format."""
    crowds: Literal["auto", "as_written"] = "auto"
    """With `auto`, the painted masks that CVAT's COCO export marks as crowds are ordinary objects."""
    pixel_range: PixelRangeSetting = "auto"
    """The values that become black and white in pictures of more than 8 bits; `auto` finds them in the data."""
    first: PositiveInt | None = None
    """Use only this many images from the start of each split."""
    skip_bad: bool = False
    """Leave out missing and damaged images with a warning, instead of stopping."""
    synthetic_examples: PositiveInt = 1000
    """How many training images `--dataset=synthetic` generates."""

    flip: bool = True
    """Mirror half of the training images left to right."""
    flip_vertically: bool = False
    """Mirror half of the training images top to bottom."""
    zoom: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    """The least and the greatest random factor by which a training image is scaled."""
    ssd_crop: bool = False
    """Take SSD's random crops, each of which holds the centre of an object."""
    colour: Annotated[float, Field(ge=0, le=2)] = 0.0
    """The strength of random changes to brightness, contrast, saturation and hue, where 1 is SSD's."""


class AnchorLossSection(Section):
    """How anchors are matched to objects, and the losses of their classes and boxes."""

    kind: Literal["focal", "mined", "sampled"] = "focal"
    """The class loss: RetinaNet's `focal`, SSD's softmax with `mined` hard negatives, or Mask R-CNN's `sampled`."""
    overlaps: tuple[Fraction, Fraction] = (0.5, 0.5)
    """An anchor is background below the first IoU, an object from the second on, and ignored between them."""
    alpha: Fraction = 0.25
    """The focal loss's weight for a true class; the other classes get one minus this."""
    gamma: NonNegativeFloat = 1.5
    """The focal loss's exponent, which makes easy anchors count less."""
    samples: PositiveInt = 256
    """How many anchors of an image the `sampled` loss draws, at most half of them objects."""
    box_weight: NonNegativeFloat = 12.5
    """The weight of the box loss beside the class loss."""
    box_delta: PositiveFloat = 0.1
    """The error at which the boxes' Huber loss turns from quadratic to linear."""


class RegionsSection(Section):
    """How Mask R-CNN samples its proposals in training."""

    candidates: PositiveInt = 2000
    """This many of each level's best proposals go into non-maximum suppression."""
    samples: PositiveInt = 512
    """How many regions of an image the second stage trains on."""
    object_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """At most this share of those regions are objects."""
    overlap: Fraction = 0.5
    """A region is an object from this IoU on."""
    mask_size: PositiveInt = 112
    """The side at which a ground-truth mask is kept over its box."""


class SelectionSection(Section):
    """Which of a detector's many boxes are kept. Unless `most` is set, the counts grow to suit the fullest image."""

    least_score: Fraction = 0.05
    """A box must score more than this."""
    candidates: PositiveInt = 1000
    """This many of the best boxes go into non-maximum suppression."""
    overlap: Fraction = 0.5
    """The IoU above which the worse of two boxes of one class is suppressed."""
    soft_sigma: PositiveFloat | None = None
    """Use Gaussian soft-NMS in place of `overlap`: a better box multiplies a score by exp(-IoU² / soft_sigma)."""
    most: PositiveInt | None = None
    """The most detections in one image; by default `usual_most`, or more if the data has a fuller image."""
    usual_most: PositiveInt = 100
    """The most detections in one image, for data in which no image has more objects than this."""
    proposal_candidates: PositiveInt = 1000
    """For Mask R-CNN, this many of each level's best proposals go into non-maximum suppression."""
    proposal_overlap: Fraction = 0.7
    """The IoU above which the worse of two proposals of one level is suppressed, in training too."""
    proposals: PositiveInt = 1000
    """How many proposals are kept for the second stage, in training too."""


class DetectionRecipe(Recipe):
    """The recipe of a detector."""

    has_float32_parts = True
    evaluation_keys = (
        "selection.least_score",
        "selection.candidates",
        "selection.overlap",
        "selection.soft_sigma",
        "selection.most",
        "selection.usual_most",
        "shown_score",
    )

    data: DetectionDataSection = Field(default_factory=DetectionDataSection)
    """The images and their augmentation."""
    loss: AnchorLossSection = Field(default_factory=AnchorLossSection)
    """The losses of the anchors."""
    regions: RegionsSection = Field(default_factory=RegionsSection)
    """The training of Mask R-CNN's second stage."""
    selection: SelectionSection = Field(default_factory=SelectionSection)
    """Which boxes are kept."""
    shown_score: Fraction = 0.4
    """Pictures show the detections from this score on."""
