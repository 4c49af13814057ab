"""Shows how well an image was learned: as a number, and as a picture."""

from __future__ import annotations

import math

import keras
import numpy as np

from tf_examples.tasks.image_fitting.data import RGB_CHANNELS, pixel_centres

_PIXELS_AT_ONCE = 2**16
# A perfect fit scores 120 decibels, and not infinity.
_LEAST_SQUARED_ERROR = 1e-12


def psnr(mean_squared_error: float) -> float:
    """Return the peak signal-to-noise ratio of colours in 0..1, in decibels."""
    return -10 * math.log10(max(mean_squared_error, _LEAST_SQUARED_ERROR))


def render(model: keras.Model, height: int, width: int) -> np.ndarray:
    """Draw the image that a model has learned, at any size, as [height, width, 3] uint8."""
    pixel_count = height * width
    image = np.empty((pixel_count, RGB_CHANNELS), np.uint8)
    for start in range(0, pixel_count, _PIXELS_AT_ONCE):
        indices = np.arange(start, min(pixel_count, start + _PIXELS_AT_ONCE))
        colours = model(pixel_centres(indices, height, width), training=False)
        image[indices] = np.round(np.clip(colours, 0, 1) * 255)
    return image.reshape(height, width, RGB_CHANNELS)
