"""Builds a classifier from a checkpoint alone, and tells what input a pretrained classifier expects."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from PIL import Image, ImageOps

from ..convert.architecture import classifier_architecture
from ..convert.keras_classifiers import HEAD
from ..convert.load_report import load_report, loaded_layers
from ..convert.locate import Source, WeightsError
from ..convert.preprocessing import class_names, preprocessing
from ..registry import create_model

# ImageNet's usual evaluation, for a file that states nothing.
_USUAL = {"image_size": 224, "eval_crop": 0.875, "eval_stretch": False, "interpolation": "bilinear"}
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_PILLOW_MODES = {1: "L", 3: "RGB"}


def classifier_from_checkpoint(weights: Source, **options: Any) -> keras.Model:
    """Build the image classifier that a checkpoint holds, of whatever family and size.

    Args:
        weights: A Hugging Face name or folder, a classifier's run folder, or a Keras file that a preset was saved in.
        **options: Further arguments of the family's constructor, such as `features_only` or `input_shape`.

    Returns:
        The model, with the checkpoint's weights.

    Raises:
        WeightsError: If the checkpoint does not say which classifier it holds.

    Example:
        >>> encoder = classifier_from_checkpoint("timm/resnet18.a1_in1k", include_top=False, pooling="avg")
    """
    architecture = classifier_architecture(weights)
    if architecture is None:
        raise WeightsError(f"{weights} does not say which image classifier it holds; name the model yourself")
    return create_model(architecture.family, weights=weights, **options)


@dataclass(frozen=True)
class CheckpointInfo:
    """How images are cut and resized for a pretrained classifier, and its classes. The model scales the pixels itself.

    Attributes:
        input_shape: The [height, width, channels] that images are brought to.
        crop: The share of an image's short side that the centre crop keeps. None means that the image is stretched.
        interpolation: `bilinear` or `bicubic`.
        class_names: The name of each class, by index. It is empty if the checkpoint has none, or the head is new.
    """

    input_shape: tuple[int, int, int]
    crop: float | None
    interpolation: str
    class_names: list[str]

    def preprocess(self, images: Iterable[Source | Image.Image | np.ndarray]) -> np.ndarray:
        """Turn paths, Pillow images or uint8 arrays of any size into one float32 batch in 0..255 for the model."""
        return np.stack([self._preprocess_one(image) for image in images])

    def _preprocess_one(self, source: Source | Image.Image | np.ndarray) -> np.ndarray:
        height, width, channels = self.input_shape
        image = _as_pillow_image(source)
        if channels not in _PILLOW_MODES or image.mode.startswith(("I", "F")):
            raise ValueError("preprocess takes 8-bit pictures, for a model of 1 or 3 channels; prepare others yourself")
        box = None if self.crop is None else _centre_box(image, width / height, self.crop)
        resized = image.convert(_PILLOW_MODES[channels]).resize((width, height), _FILTERS[self.interpolation], box)
        return np.asarray(resized, np.float32).reshape(self.input_shape)


def checkpoint_info(source: keras.Model | Source) -> CheckpointInfo:
    """Return the preprocessing and the class names of a pretrained classifier.

    Args:
        source: A classifier that was built with `weights`, or such weights. A Keras file states no preprocessing, and
            gets ImageNet's usual one: a centre crop of 0.875, at 224 px.

    Returns:
        A `CheckpointInfo`. Where a model has a fixed input size, that takes the place of the checkpoint's.

    Example:
        >>> model = create_model("resnet", weights="microsoft/resnet-50")
        >>> info = checkpoint_info(model)
        >>> logits = model.predict(info.preprocess(["cat.jpg"]))
        >>> info.class_names[logits[0].argmax()]
        'tabby, tabby cat'
    """
    if not isinstance(source, keras.Model):
        return _info(source, (None, None, 3), class_names(source))
    weights = load_report(source).source
    if weights is None:
        raise ValueError(f"{source.name} was not built from a classifier's checkpoint; pass the checkpoint or the run")
    names = class_names(weights) if HEAD in loaded_layers(source) else []
    return _info(weights, source.input_shape[1:], names)


def _info(weights: Source, input_shape: tuple[Any, ...], names: list[str]) -> CheckpointInfo:
    settings = {**_USUAL, **preprocessing(weights)}
    height, width, channels = input_shape
    return CheckpointInfo(
        input_shape=(height or settings["image_size"], width or settings["image_size"], channels),
        crop=None if settings["eval_stretch"] else settings["eval_crop"],
        interpolation=settings["interpolation"],
        class_names=names,
    )


def _as_pillow_image(source: Source | Image.Image | np.ndarray) -> Image.Image:
    if isinstance(source, str | os.PathLike):
        with Image.open(source) as opened:
            return ImageOps.exif_transpose(opened)
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8:
            raise ValueError(f"an array of pixels should be uint8, not {source.dtype}")
        return Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    return source


def _centre_box(image: Image.Image, aspect: float, share: float) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of `share` of the largest centred box whose width over its height is `aspect`."""
    width = share * min(image.width, image.height * aspect)
    height = width / aspect
    left = max(0.0, image.width - width) / 2
    top = max(0.0, image.height - height) / 2
    return left, top, image.width - left, image.height - top
