"""Rotation, RandAugment and colour jitter. Every random choice comes from the example's own seed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from tf_examples.tasks.image_classification.config import MAX_MAGNITUDE, Augmentation

# What fills the corners that a turned or moved image leaves empty.
_GREY = (128, 128, 128)

# What each RandAugment operation does at full strength.
_MAX_DROPPED_BITS = 4
_MAX_ENHANCEMENT = 0.9
_MAX_DEGREES = 30
_MAX_SHEAR = 0.3
_MAX_SHIFT = 0.45

# Colour jitter draws from the seeds' digits above those that shifting and flipping use.
_JITTER_DIVISOR = 4096
_JITTER_LEVELS = 1024


def jitter_colours(images: tf.Tensor, seeds: tf.Tensor, settings: Augmentation) -> tf.Tensor:
    """Change the brightness and the saturation, if `settings` asks for that.

    Args:
        images: A float32 batch in 0..255, [n, height, width, 3].
        seeds: Each example's seed, [n, 2].
        settings: The recipe's `augment` section.

    Returns:
        A batch of the same shape and range.
    """
    if not (settings.brightness or settings.saturation):
        return images
    levels = tf.cast(seeds // _JITTER_DIVISOR % _JITTER_LEVELS, tf.float32)
    # In -1..1, and shaped [n, 1, 1, 2] to broadcast over the pixels.
    draws = levels[:, None, None] / ((_JITTER_LEVELS - 1) / 2) - 1
    saturation_factor = 1 + settings.saturation * draws[..., :1]
    brightness_change = 255 * settings.brightness * draws[..., 1:]
    grey = tf.reduce_mean(images, -1, keepdims=True)
    jittered = grey + (images - grey) * saturation_factor + brightness_change
    return tf.clip_by_value(jittered, 0, 255)


def distort(images: tf.Tensor, seeds: tf.Tensor, settings: Augmentation) -> tf.Tensor:
    """Apply rotation and RandAugment, with Pillow on the host. It takes what `jitter_colours` does, or bytes.

    Returns:
        A uint8 batch of the same shape.
    """

    def distort_each(images: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return np.stack([_distort_one(pixels, seed, settings) for pixels, seed in zip(images, seeds, strict=True)])

    distorted = tf.numpy_function(distort_each, [images, seeds], tf.uint8, stateful=False)
    return tf.ensure_shape(distorted, images.shape)


def _distort_one(pixels: np.ndarray, seed: np.ndarray, settings: Augmentation) -> np.ndarray:
    random = np.random.default_rng(seed)
    image = Image.fromarray(pixels.round().astype(np.uint8))
    if settings.rotation:
        image = _rotate(image, random.uniform(-1, 1) * settings.rotation)
    for number in random.integers(len(_OPERATIONS), size=settings.rand_augment):
        strength = random.choice([-1, 1]) * settings.magnitude / MAX_MAGNITUDE
        image = _OPERATIONS[number](image, strength)
    return np.asarray(image)


def _rotate(image: Image.Image, degrees: float) -> Image.Image:
    return image.rotate(degrees, Image.Resampling.BILINEAR, fillcolor=_GREY)


def _affine(
    image: Image.Image, *, shear_x: float = 0, shear_y: float = 0, shift_x: float = 0, shift_y: float = 0
) -> Image.Image:
    """The shifts are shares of the image's sides."""
    matrix = (1, shear_x, shift_x * image.width, shear_y, 1, shift_y * image.height)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=_GREY)


# The fourteen operations of RandAugment (Cubuk et al., 2020). Each takes an image and a strength in -1..1.
_OPERATIONS: tuple[Callable[[Image.Image, float], Image.Image], ...] = (
    lambda image, strength: image,
    lambda image, strength: ImageOps.autocontrast(image),
    lambda image, strength: ImageOps.equalize(image),
    lambda image, strength: ImageOps.posterize(image, bits=8 - round(_MAX_DROPPED_BITS * abs(strength))),
    lambda image, strength: ImageOps.solarize(image, threshold=round(256 * (1 - abs(strength)))),
    lambda image, strength: ImageEnhance.Color(image).enhance(1 + _MAX_ENHANCEMENT * strength),
    lambda image, strength: ImageEnhance.Contrast(image).enhance(1 + _MAX_ENHANCEMENT * strength),
    lambda image, strength: ImageEnhance.Brightness(image).enhance(1 + _MAX_ENHANCEMENT * strength),
    lambda image, strength: ImageEnhance.Sharpness(image).enhance(1 + _MAX_ENHANCEMENT * strength),
    lambda image, strength: _rotate(image, _MAX_DEGREES * strength),
    lambda image, strength: _affine(image, shear_x=_MAX_SHEAR * strength),
    lambda image, strength: _affine(image, shear_y=_MAX_SHEAR * strength),
    lambda image, strength: _affine(image, shift_x=_MAX_SHIFT * strength),
    lambda image, strength: _affine(image, shift_y=_MAX_SHIFT * strength),
)
