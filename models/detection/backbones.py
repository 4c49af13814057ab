"""The classifiers that detectors are built on."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from ..backbones import Backbone, as_backbone
from ..convert.architecture import Architecture
from ..convert.backbone import load_backbone
from ..convert.load_report import load_report, set_load_report
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, normalize
from ..registry import Weights
from ..vision.resnet import ResNet, resnet_stages
from .pyramids import Pyramid

# A ResNet's first stage has stride 2**2.
_FIRST_LEVEL = 2
_USUAL_WIDTH = 64


@dataclass(frozen=True)
class _ResNetSize:
    depths: tuple[int, ...]
    bottleneck: bool


_RESNETS = {
    "resnet10": _ResNetSize((1, 1, 1, 1), bottleneck=False),
    "resnet18": _ResNetSize((2, 2, 2, 2), bottleneck=False),
    "resnet34": _ResNetSize((3, 4, 6, 3), bottleneck=False),
    "resnet50": _ResNetSize((3, 4, 6, 3), bottleneck=True),
    "resnet101": _ResNetSize((3, 4, 23, 3), bottleneck=True),
}


class ResNetBackbone:
    """A plain ResNet. Only the stages that a detector uses are built, and SSD may change the last one's stride.

    Attributes:
        images: The input, for pixels in 0..255.
    """

    def __init__(
        self, name: str, width: int, input_shape: ImageShape, mean: Sequence[float] | None, std: Sequence[float] | None
    ) -> None:
        self.images = keras.Input(tuple(input_shape), name="images")
        self._size = _RESNETS[name]
        self._width = width
        self._pixel_scale = {"mean": list(mean or IMAGENET_MEAN), "std": list(std or IMAGENET_STD)}
        self._normalized = normalize(self.images, self._pixel_scale["mean"], self._pixel_scale["std"])

    def levels(self, first: int, last: int, last_stride: int = 2) -> Pyramid:
        """Build the stages up to level `last`, and return the outputs from level `first` on. Call it once."""
        depths = self._size.depths[: last - _FIRST_LEVEL + 1]
        outputs = resnet_stages(
            self._normalized, depths, width=self._width, bottleneck=self._size.bottleneck, last_stride=last_stride
        )
        return {level: x for level, x in enumerate(outputs, _FIRST_LEVEL) if level >= first}

    def load_weights(self, detector: keras.Model, weights: Weights) -> keras.Model:
        """Fill `detector` from its own weights, or its backbone from a classifier's, and return it."""
        create_classifier = functools.partial(
            ResNet,
            input_shape=self.images.shape[1:],
            depths=self._size.depths,
            bottleneck=self._size.bottleneck,
            width=self._width,
            features_only=True,
        )
        load_backbone(detector, weights, create_classifier)
        # A run records the statistics that it was trained with, and resumes only with the same ones.
        report = load_report(detector)
        set_load_report(detector, dataclasses.replace(report, arguments={**report.arguments, **self._pixel_scale}))
        return detector


class ClassifierBackbone(Backbone):
    """Any other convolutional classifier, as it is."""

    def levels(self, first: int, last: int) -> Pyramid:
        """Return the features of the levels from `first` to `last`."""
        return {level: self.at_stride(2**level) for level in range(first, last + 1)}


def create_backbone(
    name: str,
    width: int,
    arguments: Mapping[str, Any] | None,
    input_shape: ImageShape,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> ResNetBackbone | ClassifierBackbone:
    """Return the backbone that a detector's arguments describe. `RetinaNet` documents them."""
    if name in _RESNETS and not arguments:
        return ResNetBackbone(name, width, input_shape, mean, std)
    if width != _USUAL_WIDTH:
        raise ValueError(f"width is for the plain {', '.join(_RESNETS)}; size this {name} with backbone_arguments")
    return ClassifierBackbone(name, arguments, input_shape, mean, std)


def as_detectors_backbone(classifier: Architecture) -> dict[str, Any]:
    """Return the arguments of `create_backbone` that a classifier's checkpoint decides."""
    decided = as_backbone(classifier)
    is_plain_resnet = classifier.preset in _RESNETS and decided.get("backbone_arguments", {}).keys() <= {"width"}
    if not is_plain_resnet:
        return {**decided, "width": _USUAL_WIDTH}
    decided.pop("backbone_arguments", None)
    if "width" in classifier.arguments:  # a bare weights file does not state it
        decided["width"] = classifier.arguments["width"]
    return decided
