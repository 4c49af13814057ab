"""Puts a picture on the model's canvas, and moves masks between their boxes and the picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from tf_examples.models.detection.boxes import iou
from tf_examples.tasks.detection.config import SceneData

PADDING = (124, 116, 104)
_SSD_OVERLAPS, _SSD_TRIES = (None, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9), 50


class View(NamedTuple):
    # The part of the picture that is shown, and the (width, height) that it fills from the canvas's top left.
    window: np.ndarray
    extent: np.ndarray
    # Whether x, and y, are mirrored.
    flips: tuple[bool, bool] = (False, False)

    def moved(self, boxes: np.ndarray) -> np.ndarray:
        """Onto the canvas, unclipped."""
        corners = (boxes.reshape(-1, 2, 2) - self.window[:2]) * self.extent / (self.window[2:] - self.window[:2])
        return np.where(self.flips, self.extent - corners[:, ::-1], corners).reshape(-1, 4).astype(np.float32)

    def mirrored(self, pixels: np.ndarray) -> np.ndarray:
        return np.flip(pixels, tuple(1 - axis for axis in (0, 1) if self.flips[axis]))


def plain_view(size: Sequence[int], canvas: Sequence[int], stretch: bool) -> View:
    """Both sizes are (width, height)."""
    scale = np.divide(canvas, size) if stretch else min(np.divide(canvas, size))
    return View(np.array([0.0, 0.0, *size]), np.maximum(1, np.multiply(size, scale) + 0.5).astype(int))


def random_view(
    size: Sequence[int], canvas: Sequence[int], boxes: np.ndarray, settings: SceneData, random: np.random.Generator
) -> View:
    window = _ssd_crop(size, boxes, random) if settings.ssd_crop else np.array([0.0, 0.0, *size])
    sides = window[2:] - window[:2]
    zoomed = plain_view(sides.tolist(), canvas, settings.stretch).extent * random.uniform(*settings.zoom)
    extent = np.clip(zoomed.round(), 1, canvas).astype(int)
    shown = np.minimum(sides, sides * extent / zoomed)
    start = window[:2] + random.random(2) * (sides - shown)
    flips = settings.flip and random.random() < 0.5, settings.flip_vertically and random.random() < 0.5
    return View(np.concatenate([start, np.minimum(start + shown, size)]), extent, flips)


def _ssd_crop(size: Sequence[int], boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """No crop, or one that holds an object's centre and overlaps that object by a drawn least share."""
    least, shares = _SSD_OVERLAPS[random.integers(len(_SSD_OVERLAPS))], random.uniform(0.3, 1, (_SSD_TRIES, 2))
    starts = random.random((_SSD_TRIES, 2)) * (1 - shares)
    windows = np.concatenate([starts, starts + shares], 1) * np.tile(size, 2)
    if least is not None and len(boxes):
        fits = holds_centres(windows[:, None], boxes) & (
            np.asarray(iou(np.float32(windows), np.float32(boxes))) >= least
        )
        if (good := fits.any(1) & (shares.max(1) <= 2 * shares.min(1))).any():
            return windows[good.argmax()]
    return np.array([0.0, 0.0, *size])


def holds_centres(window: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((window[..., :2] < centres) & (centres < window[..., 2:])).all(-1)


def on_canvas(pixels: np.ndarray, view: View, canvas: Sequence[int]) -> np.ndarray:
    resized = Image.fromarray(pixels).resize(view.extent.tolist(), Image.Resampling.BILINEAR, view.window.tolist())
    whole = np.full((canvas[1], canvas[0], 3), PADDING, np.uint8)
    whole[: resized.height, : resized.width] = view.mirrored(np.asarray(resized))
    return whole


def jittered(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    brightness, contrast, saturation, hue = strength * random.uniform(-1, 1, 4) * (0.125, 0.5, 0.5, 0.05)
    image = ImageEnhance.Brightness(Image.fromarray(pixels)).enhance(1 + brightness)
    image = ImageEnhance.Color(ImageEnhance.Contrast(image).enhance(1 + contrast)).enhance(1 + saturation)
    hues, *others = image.convert("HSV").split()
    hues = hues.point([(value + round(256 * hue)) % 256 for value in range(256)])
    return np.asarray(Image.merge("HSV", [hues, *others]).convert("RGB"))


def cropped_mask(mask: np.ndarray, box: np.ndarray, size: int) -> np.ndarray:
    """A mask of 0 and 1 as 0..255 over its box."""
    return np.asarray(Image.fromarray(mask * 255).resize((size, size), Image.Resampling.BILINEAR, box.tolist()))


def pasted_mask(mask: np.ndarray, box: np.ndarray, width: int, height: int) -> np.ndarray:
    """A mask of 0..255 over its box, as booleans over the picture."""
    whole = np.zeros((height, width), bool, order="F")
    start, end = np.maximum(0, np.floor(box[:2])).astype(int), np.minimum((width, height), np.ceil(box[2:])).astype(int)
    if (end > start).all() and (box[2:] > box[:2]).all():
        corners = ((np.stack([start, end]) - box[:2]) / (box[2:] - box[:2]) * len(mask)).ravel().tolist()
        part = Image.fromarray(mask).transform(
            (end - start).tolist(), Image.Transform.EXTENT, corners, Image.Resampling.BILINEAR
        )
        whole[start[1] : end[1], start[0] : end[0]] = np.asarray(part) > 127
    return whole
