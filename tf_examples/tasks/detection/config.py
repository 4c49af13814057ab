"""Recipe fields of object detection."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Fraction, Recipe, Section


class SceneData(DataSection):
    # Height and width. A picture keeps its shape and is padded, unless it is stretched.
    size: Annotated[list[PositiveInt], Field(min_length=2, max_length=2)] | None = None
    stretch: bool = False
    # Training sees at most this many objects of a picture.
    max_objects: PositiveInt = 100
    # Use only the first pictures of each split.
    first: PositiveInt | None = None
    skip_bad: bool = False
    synthetic_examples: PositiveInt = 1000

    flip: bool = True
    flip_vertically: bool = False
    zoom: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    ssd_crop: bool = False
    # 1 is SSD's jitter of brightness, contrast, saturation and hue.
    colour: Annotated[float, Field(ge=0, le=2)] = 0.0


class AnchorLoss(Section):
    # `mined` is a softmax with three hard negatives to a positive; `sampled` is a proposal network's.
    kind: Literal["focal", "mined", "sampled"] = "focal"
    # An anchor is background below the first overlap, and an object from the second on.
    overlaps: tuple[Fraction, Fraction] = (0.5, 0.5)
    alpha: Fraction = 0.25
    gamma: NonNegativeFloat = 1.5
    samples: PositiveInt = 256
    box_weight: NonNegativeFloat = 12.5
    box_delta: PositiveFloat = 0.1


class Regions(Section):
    """How Mask R-CNN samples its proposals in training."""

    candidates: PositiveInt = 2000
    samples: PositiveInt = 512
    object_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    overlap: Fraction = 0.5
    # True masks are kept at this size, over their boxes.
    mask_size: PositiveInt = 112


class Selection(Section):
    """See `models.detection.detector.Selection`."""

    least_score: Fraction = 0.05
    candidates: PositiveInt = 1000
    overlap: Fraction = 0.5
    most: PositiveInt = 100
    proposal_candidates: PositiveInt = 1000
    proposal_overlap: Fraction = 0.7
    proposals: PositiveInt = 1000


class DetectionRecipe(Recipe):
    data: SceneData = Field(default_factory=SceneData)
    loss: AnchorLoss = Field(default_factory=AnchorLoss)
    regions: Regions = Field(default_factory=Regions)
    selection: Selection = Field(default_factory=Selection)
    # Pictures show the detections from this score on.
    shown_score: Fraction = 0.4


RECIPE = DetectionRecipe
