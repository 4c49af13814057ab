"""Puts an image and its boxes on the model's canvas, with or without augmentation. Every size is (width, height)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance

from tf_examples.models.detection.boxes import iou
from tf_examples.tasks.detection.config import DetectionDataSection

# ImageNet's mean colour, which the models normalise to about 0.
PADDING_COLOUR = (124, 116, 104)

# SSD draws one of these as the least IoU between its crop and an object. None means no crop.
_SSD_LEAST_OVERLAPS = (None, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
_SSD_TRIES = 50
_SSD_LEAST_SHARE = 0.3
_SSD_MOST_ASPECT = 2
# The greatest change of brightness, contrast, saturation and hue.
_SSD_COLOUR_RANGES = (0.125, 0.5, 0.5, 0.05)


@dataclass(frozen=True)
class Transform:
    """A crop, a resize and flips, which apply alike to an image, its boxes and its masks.

    Attributes:
        crop: The part of the image that is shown, as (left, top, right, bottom).
        extent: The size that it fills from the canvas's top left. The rest of the canvas is padding.
        flip_x: Whether it is mirrored left to right.
        flip_y: Whether it is mirrored top to bottom.
    """

    crop: np.ndarray
    extent: np.ndarray
    flip_x: bool = False
    flip_y: bool = False

    def apply_to_image(self, pixels: np.ndarray, canvas_size: Sequence[int]) -> np.ndarray:
        """Return the whole canvas, [height, width, 3] uint8."""
        resized = Image.fromarray(pixels).resize(self.extent.tolist(), Image.Resampling.BILINEAR, self.crop.tolist())
        width, height = canvas_size
        canvas = np.full((height, width, 3), PADDING_COLOUR, np.uint8)
        canvas[: resized.height, : resized.width] = self.flip(np.asarray(resized))
        return canvas

    def clip_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return the part of each of [n, 4] boxes that is inside the crop, still in the image's coordinates."""
        return np.clip(boxes, np.tile(self.crop[:2], 2), np.tile(self.crop[2:], 2))

    def apply_to_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Move [n, 4] boxes into the canvas's coordinates, as float32."""
        crop_size = self.crop[2:] - self.crop[:2]
        corners = (boxes.reshape(-1, 2, 2) - self.crop[:2]) * self.extent / crop_size
        mirrored = self.extent - corners[:, ::-1]
        return np.where((self.flip_x, self.flip_y), mirrored, corners).reshape(-1, 4).astype(np.float32)

    def flip(self, pixels: np.ndarray) -> np.ndarray:
        """Apply only the flips, to an image or a mask."""
        if self.flip_x:
            pixels = pixels[:, ::-1]
        if self.flip_y:
            pixels = pixels[::-1]
        return pixels


def fit_transform(image_size: Sequence[int], canvas_size: Sequence[int], stretch: bool) -> Transform:
    """Return the transform that shows the whole image as large as the canvas allows."""
    return Transform(_whole(image_size), _fitted_extent(image_size, canvas_size, stretch))


def random_transform(
    image_size: Sequence[int],
    canvas_size: Sequence[int],
    boxes: np.ndarray,
    settings: DetectionDataSection,
    random: np.random.Generator,
) -> Transform:
    """Draw a training image's crop, zoom and flips. `boxes` are its objects, which SSD's crop aims at."""
    crop = _ssd_crop(image_size, boxes, random) if settings.ssd_crop else _whole(image_size)
    crop_size = crop[2:] - crop[:2]

    zoomed = _fitted_extent(crop_size.tolist(), canvas_size, settings.stretch) * random.uniform(*settings.zoom)
    extent = np.clip(zoomed.round(), 1, canvas_size).astype(int)
    # Where the zoomed crop is larger than the canvas, a random part of it is shown.
    shown_size = np.minimum(crop_size, crop_size * extent / zoomed)
    start = crop[:2] + random.random(2) * (crop_size - shown_size)
    end = np.minimum(start + shown_size, image_size)

    flip_x = settings.flip and random.random() < 0.5
    flip_y = settings.flip_vertically and random.random() < 0.5
    return Transform(np.concatenate([start, end]), extent, flip_x, flip_y)


def holds_centres(crop: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return whether the centre of each of [n, 4] boxes lies in `crop`, which is [4] or broadcasts against them."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((crop[..., :2] < centres) & (centres < crop[..., 2:])).all(-1)


def jitter_colours(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Change an image's brightness, contrast, saturation and hue at random. A `strength` of 1 is SSD's."""
    brightness, contrast, saturation, hue = strength * random.uniform(-1, 1, 4) * _SSD_COLOUR_RANGES
    image = Image.fromarray(pixels)
    image = ImageEnhance.Brightness(image).enhance(1 + brightness)
    image = ImageEnhance.Contrast(image).enhance(1 + contrast)
    image = ImageEnhance.Color(image).enhance(1 + saturation)

    hues, saturations, values = image.convert("HSV").split()
    hue_shift = round(256 * hue)
    hues = hues.point([(value + hue_shift) % 256 for value in range(256)])
    return np.asarray(Image.merge("HSV", [hues, saturations, values]).convert("RGB"))


def _whole(image_size: Sequence[int]) -> np.ndarray:
    return np.array([0.0, 0.0, *image_size])


def _fitted_extent(size: Sequence[float], canvas_size: Sequence[int], stretch: bool) -> np.ndarray:
    scales = np.divide(canvas_size, size)
    scale = scales if stretch else scales.min()
    return np.maximum(1, np.multiply(size, scale) + 0.5).astype(int)


def _ssd_crop(image_size: Sequence[int], boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The first of many random crops that holds an object's centre and overlaps that object enough, or no crop."""
    least_overlap = _SSD_LEAST_OVERLAPS[random.integers(len(_SSD_LEAST_OVERLAPS))]
    shares = random.uniform(_SSD_LEAST_SHARE, 1, (_SSD_TRIES, 2))
    starts = random.random((_SSD_TRIES, 2)) * (1 - shares)
    if least_overlap is None or len(boxes) == 0:
        return _whole(image_size)

    crops = np.concatenate([starts, starts + shares], 1) * np.tile(image_size, 2)
    overlaps = np.asarray(iou(crops.astype(np.float32), boxes.astype(np.float32)))
    shows_object = (holds_centres(crops[:, None], boxes) & (overlaps >= least_overlap)).any(1)
    is_compact = shares.max(1) <= _SSD_MOST_ASPECT * shares.min(1)
    is_usable = shows_object & is_compact
    return crops[is_usable.argmax()] if is_usable.any() else _whole(image_size)
