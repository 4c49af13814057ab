"""RandAugment, colour jitter, MixUp and CutMix. Every random choice comes from the example's own seed."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from tf_examples.data.order import mix
from tf_examples.data.source import Arrays
from tf_examples.tasks.image_classification.config import Augmentation

_GREY = (128, 128, 128)


def _affine(
    image: Image.Image, shear: tuple[float, float] = (0, 0), shift: tuple[float, float] = (0, 0)
) -> Image.Image:
    matrix = (1, shear[0], shift[0] * image.width, shear[1], 1, shift[1] * image.height)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=_GREY)


def _rotate(image: Image.Image, degrees: float) -> Image.Image:
    return image.rotate(degrees, Image.Resampling.BILINEAR, fillcolor=_GREY)


# The fourteen of Cubuk et al., 2020, each of a strength in -1..1.
_OPERATIONS: tuple[Callable[[Image.Image, float], Image.Image], ...] = (
    lambda image, _: image,
    lambda image, _: ImageOps.autocontrast(image),
    lambda image, _: ImageOps.equalize(image),
    lambda image, x: ImageOps.posterize(image, 8 - round(4 * abs(x))),
    lambda image, x: ImageOps.solarize(image, round(256 * (1 - abs(x)))),
    lambda image, x: ImageEnhance.Color(image).enhance(1 + 0.9 * x),
    lambda image, x: ImageEnhance.Contrast(image).enhance(1 + 0.9 * x),
    lambda image, x: ImageEnhance.Brightness(image).enhance(1 + 0.9 * x),
    lambda image, x: ImageEnhance.Sharpness(image).enhance(1 + 0.9 * x),
    lambda image, x: _rotate(image, 30 * x),
    lambda image, x: _affine(image, shear=(0.3 * x, 0)),
    lambda image, x: _affine(image, shear=(0, 0.3 * x)),
    lambda image, x: _affine(image, shift=(0.45 * x, 0)),
    lambda image, x: _affine(image, shift=(0, 0.45 * x)),
)


def distort(images: tf.Tensor, seeds: tf.Tensor, settings: Augmentation) -> tf.Tensor:
    """A batch in 0..255."""

    def with_pillow(pixels: np.ndarray, seed: np.ndarray) -> np.ndarray:
        random, image = np.random.default_rng(seed), Image.fromarray(pixels.round().astype(np.uint8))
        image = _rotate(image, random.uniform(-1, 1) * settings.rotation) if settings.rotation else image
        for number in random.integers(len(_OPERATIONS), size=settings.rand_augment):
            image = _OPERATIONS[number](image, random.choice([-1, 1]) * settings.magnitude / 30)
        return np.asarray(image, np.float32)

    if settings.rand_augment or settings.rotation:
        each = tf.numpy_function(
            lambda *rows: np.stack([*map(with_pillow, *rows)]), [images, seeds], tf.float32, stateful=False
        )
        images = tf.ensure_shape(each, images.shape)
    if settings.brightness or settings.saturation:
        draws = tf.cast(seeds // 4096 % 1024, tf.float32)[:, None, None] / 511.5 - 1
        grey = tf.reduce_mean(images, -1, keepdims=True)
        images = (
            grey
            + (images - grey) * (1 + settings.saturation * draws[..., :1])
            + 255 * settings.brightness * draws[..., 1:]
        )
        images = tf.clip_by_value(images, 0, 255)
    return images


def draw_mixtures(seeds: np.ndarray, count: int, settings: Augmentation) -> tuple[np.ndarray, Arrays]:
    """Each example's partner among all `count`, so that it is the same on any number of replicas, and how they mix."""
    rows = []
    for random in map(np.random.default_rng, seeds):
        cuts = settings.cutmix > 0 and (not settings.mixup or random.random() < 0.5)
        strength = settings.cutmix if cuts else settings.mixup
        share = random.beta(strength, strength)
        centre, half = random.random(2), np.sqrt(share) / 2
        rows.append([0, *(centre - half), *(centre + half)] if cuts else [share, 0, 0, 0, 0])
    return (mix(*seeds.T) % np.uint64(count)).astype(np.int64), {"mixture": np.array(rows, np.float32)}


def mixed(images: tf.Tensor, others: tf.Tensor, mixture: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The mixed images, and the partner's real share of each."""
    places = [(np.arange(side, dtype=np.float32) + 0.5) / side for side in images.shape[1:3]]
    rows, columns = (
        (mixture[:, 1 + axis, None] < at) & (at < mixture[:, 3 + axis, None]) for axis, at in enumerate(places)
    )
    weights = tf.where(rows[:, :, None] & columns[:, None], 1.0, mixture[:, :1, None])
    return images + weights[..., None] * (others - images), tf.reduce_mean(weights, [1, 2])
