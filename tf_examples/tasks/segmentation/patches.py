"""Draws a training patch from an image or a volume."""

from __future__ import annotations

import numpy as np
from PIL import Image

from tf_examples.tasks.segmentation.config import MaskData
from tf_examples.tasks.segmentation.readers.cases import Case
from tf_examples.tasks.segmentation.readers.classes import VOID


def draw_patch(
    case: Case, image: np.ndarray, mask: np.ndarray, classes: np.ndarray, settings: MaskData, seed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Float32 values and their classes. What lies outside the image is void."""
    random, sides, patch = np.random.default_rng(seed), np.array(mask.shape), np.array(settings.patch)
    scale = (settings.resize / sides if settings.resize else settings.scale) * random.uniform(*settings.zoom)
    window = np.maximum(1, np.round(patch / scale)).astype(int)
    low, high = np.minimum(0, sides - window), np.maximum(0, sides - window)
    start = random.integers(low, high + 1)
    if case.landmarks and random.random() < settings.foreground_share:
        start = np.clip(random.choice(case.landmarks) - random.integers(window // 8, window - window // 8), low, high)
    inside = tuple(slice(max(0, first), first + size) for first, size in zip(start, window, strict=True))
    outside = np.transpose([np.maximum(0, -start), np.maximum(0, start + window - sides)])
    values = np.pad(image[inside].astype(np.float32), [*outside, (0, 0)], "edge")
    labels = np.pad(classes[mask[inside]], outside, constant_values=VOID)
    if (window != patch).any():
        planes = (
            Image.fromarray(plane).resize(patch[::-1].tolist(), Image.Resampling.BILINEAR)
            for plane in np.moveaxis(values, -1, 0)
        )
        values = np.stack([np.asarray(plane) for plane in planes], -1)
        labels = np.asarray(Image.fromarray(labels).resize(patch[::-1].tolist(), Image.Resampling.NEAREST))

    flipped = tuple(axis for axis in settings.flip_axes if random.random() < 0.5)
    values, labels = np.flip(values, flipped), np.flip(labels, flipped)
    if settings.transpose and random.random() < 0.5:
        values, labels = values.swapaxes(0, 1), labels.swapaxes(0, 1)
    middle, unit = (values.mean(), 128) if image.dtype == np.uint8 else (0, 1)
    gain, shift = 1 + settings.contrast * random.uniform(-1, 1), unit * settings.brightness * random.uniform(-1, 1)
    return ((values - middle) * gain + middle + shift).astype(np.float32), labels
