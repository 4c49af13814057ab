"""Finds the image, and serves its pixels as examples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_examples.data import images
from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, PixelRule, decide_rule, levels_of
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.data.splits import existing
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, Metadata, TaskData
from tf_examples.tasks.image_fitting.config import ImageFittingRecipe
from tf_examples.tasks.shared.image_inputs import find_images

RGB_CHANNELS = 3
_SYNTHETIC_SHAPE = (12, 16, RGB_CHANNELS)


@dataclass(frozen=True)
class ImageMetadata(Metadata):
    """What is known of the image.

    Attributes:
        size: Its height and width. None for weights that come from no run.
        rule: How an image of more than 8 bits became 0..255.
    """

    size: tuple[int, int] | None
    rule: PixelRule = EACH_PICTURE_ALONE

    def to_json(self) -> dict[str, Any]:
        """Return the size and the rule, if they are known."""
        return {"size": list(self.size), **self.rule.to_json()} if self.size else {}


class Pixels(Source):
    """An example for each pixel, row by row: `x` is its centre, and `y` its colour. Both lie in 0..1.

    Args:
        image: [height, width, 3] uint8.
    """

    def __init__(self, image: np.ndarray) -> None:
        self.height, self.width, _ = image.shape
        self.colours = image.reshape(-1, RGB_CHANNELS)
        self.fingerprint = digest(image)

    def __len__(self) -> int:
        return len(self.colours)

    def fetch(self, indices: np.ndarray) -> Arrays:
        """Return `x`, [n, 2], and `y`, [n, 3]."""
        return {
            "x": pixel_centres(indices, self.height, self.width),
            "y": self.colours.take(indices, axis=0) / np.float32(255),
        }


def pixel_centres(indices: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the centres of the pixels with these numbers, as float32 [n, 2]: across and then down, in 0..1."""
    rows = indices // width
    across = ((np.arange(width) + 0.5) / width).astype(np.float32)
    down = ((np.arange(height) + 0.5) / height).astype(np.float32)
    return np.stack([across.take(indices - rows * width), down.take(rows)], axis=-1)


def load_data(recipe: ImageFittingRecipe, context: Context) -> TaskData[ImageMetadata]:
    """Read the image. The aim is to reproduce it, so a model is scored on the very pixels that it trained on."""
    values = _load_image(recipe, context)
    rule = decide_rule(recipe.data.pixel_range, context.stored_metadata, [levels_of(values)])
    pixels = Pixels(rule.apply(values))
    return TaskData(train=pixels, eval=pixels, metadata=ImageMetadata((pixels.height, pixels.width), rule))


def load_metadata(recipe: ImageFittingRecipe, context: Context) -> ImageMetadata:
    """Return what a stored run knows of its image."""
    if "size" not in context.stored_metadata:
        return ImageMetadata(None)
    height, width = context.stored_metadata["size"]
    return ImageMetadata((height, width))


def _load_image(recipe: ImageFittingRecipe, context: Context) -> np.ndarray:
    if context.data is not None:
        image = np.asarray(context.data)
        if image.dtype != np.uint8 or image.shape[2:] != (RGB_CHANNELS,):
            raise UsageError("data should be one image, as [height, width, 3] uint8")
        return image
    if recipe.data.dataset == "synthetic":
        return _diagonal_stripes()
    location = recipe.data.train or recipe.data.dir or recipe.data.eval or str(recipe.data.dataset)
    paths = find_images([existing(location)], "--data_dir")
    if len(paths) > 1:
        raise UsageError(f"this fits one image; choose {paths[0]} or {paths[1]} with --train_data")
    try:
        return images.decode_values(paths[0].read_bytes())
    except images.BadImage as problem:
        raise UsageError(f"{paths[0]} {problem}") from problem
    except OSError as error:
        raise UsageError(f"cannot read {paths[0]}: {error.strerror}") from error


def _diagonal_stripes() -> np.ndarray:
    phase = np.indices(_SYNTHETIC_SHAPE).sum(axis=0) / 3
    return (127 + 127 * np.sin(phase)).astype(np.uint8)
