"""The ResNets that detectors are built on, and loading a classifier's weights into a detector."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import keras
from keras import KerasTensor

from ..convert.load_report import load_report, set_load_report
from ..convert.preprocessing import pixel_scale
from ..convert.vision import load_backbone
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, normalize
from ..registry import Weights, create_model
from ..vision.resnet import resnet_stages
from .pyramids import Pyramid

# A ResNet's first stage has stride 2**2.
_FIRST_LEVEL = 2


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
    """Builds the ResNet at the bottom of a detector, and fills the detector from a checkpoint.

    Args:
        name: `resnet10`, `resnet18`, `resnet34`, `resnet50` or `resnet101`.
        width: The channels of the first stage.
        weights: The checkpoint, if there is one. Its own pixel statistics replace `mean` and `std`.
        mean: The mean of each colour, in 0..255. None means ImageNet's.
        std: The standard deviation of each colour. None means ImageNet's.
    """

    def __init__(
        self, name: str, width: int, weights: Weights, mean: Sequence[float] | None, std: Sequence[float] | None
    ) -> None:
        if name not in _RESNETS:
            raise ValueError(f"the backbone should be one of {', '.join(_RESNETS)}")
        self._name = name
        self._width = width
        self._weights = weights
        self._pixel_scale = pixel_scale(weights, mean or IMAGENET_MEAN, std or IMAGENET_STD)

    def features(self, images: KerasTensor, stages: int = 4, last_stride: int = 2) -> Pyramid:
        """Return the outputs of the first `stages` stages, as levels 2 and up, from RGB in 0..255."""
        size = _RESNETS[self._name]
        x = normalize(images, self._pixel_scale["mean"], self._pixel_scale["std"])
        outputs = resnet_stages(
            x, size.depths[:stages], width=self._width, bottleneck=size.bottleneck, last_stride=last_stride
        )
        return dict(enumerate(outputs, _FIRST_LEVEL))

    def load_weights(self, detector: keras.Model) -> keras.Model:
        """Fill `detector` from the checkpoint, which is a detector's or a classifier's, and return it."""
        create_classifier = functools.partial(create_model, self._name, width=self._width)
        load_backbone(detector, self._weights, create_classifier)
        set_load_report(detector, dataclasses.replace(load_report(detector), arguments=self._pixel_scale))
        return detector
