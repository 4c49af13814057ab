"""The classifiers that detectors stand on, and loading a classifier's weights into a detector."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import KerasTensor

from ..convert.preprocessing import pixel_scale
from ..convert.vision import load_backbone
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, normalize
from ..registry import Weights, create_model
from ..vision.resnet import resnet_stages
from .pyramids import Pyramid

# Depths, and whether the blocks are bottlenecks.
_RESNETS = {
    "resnet10": ((1, 1, 1, 1), False),
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
}


def resnet_pyramid(
    images: KerasTensor, name: str, width: int, scale: dict[str, Any], stages: int = 4, last_stride: int = 2
) -> Pyramid:
    if name not in _RESNETS:
        raise ValueError(f"the backbone should be one of {', '.join(_RESNETS)}")
    depths, bottleneck = _RESNETS[name]
    options: dict[str, Any] = {"width": width, "bottleneck": bottleneck, "last_stride": last_stride}
    return dict(enumerate(resnet_stages(normalize(images, **scale), depths[:stages], **options), 2))


def scale_of(weights: Weights, mean: Sequence[float] | None, std: Sequence[float] | None) -> dict[str, Any]:
    return pixel_scale(weights, mean or IMAGENET_MEAN, std or IMAGENET_STD)


def resnet_classifier(name: str, width: int) -> Callable[..., keras.Model]:
    return functools.partial(create_model, name, width=width)


def finished(
    model: keras.Model, weights: Weights, classifier: Callable[..., keras.Model], scale: dict[str, Any]
) -> keras.Model:
    """`weights` are a detector's own, or those of its backbone as a classifier."""
    model.adopted_arguments = scale
    return load_backbone(model, weights, classifier)
