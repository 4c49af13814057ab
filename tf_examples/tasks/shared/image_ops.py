"""Cropping, resizing and augmentation. Every random choice comes from the example's own seed."""

from __future__ import annotations

from typing import TypeAlias

import tensorflow as tf

from tf_examples.data.images import cropped

Size: TypeAlias = int | tf.Tensor


def as_rgb(images: tf.Tensor) -> tf.Tensor:
    """A batch of grey, RGB or RGBA pixels, as RGB."""
    if images.shape.rank == 3:
        images = images[..., None]
    return tf.repeat(images[..., :1], 3, axis=-1) if images.shape[-1] < 3 else images[..., :3]


def resize(images: tf.Tensor, size: int, antialias: bool, method: str = "bilinear") -> tf.Tensor:
    """One image or a batch, as float32 squares."""
    if images.shape[-3:-1] == (size, size):
        return tf.cast(images, tf.float32)
    return _in_range(tf.image.resize(images, [size, size], method, antialias=antialias), method)


def portable_resize(
    images: tf.Tensor, height: Size, width: Size, antialias: bool, method: str = "bilinear"
) -> tf.Tensor:
    """What `tf.image.resize` gives for a batch, as two matrix products, because its own ops do not convert to ONNX."""
    rows = _resampling_matrix(tf.shape(images)[1], height, antialias, method)
    columns = _resampling_matrix(tf.shape(images)[2], width, antialias, method)
    planes = tf.transpose(tf.cast(images, tf.float32), [0, 3, 1, 2])
    resized = tf.transpose(tf.matmul(tf.matmul(rows, planes), tf.transpose(columns)), [0, 2, 3, 1])
    resized.set_shape([images.shape[0], *map(tf.get_static_value, (height, width)), images.shape[3]])
    return _in_range(resized, method)


def _resampling_matrix(before: tf.Tensor, after: Size, antialias: bool, method: str) -> tf.Tensor:
    ratio = tf.cast(before, tf.float32) / tf.cast(after, tf.float32)
    centres = (tf.cast(tf.range(after), tf.float32)[:, None] + 0.5) * ratio - 0.5
    x = tf.abs(tf.cast(tf.range(before), tf.float32) - centres) / (tf.maximum(ratio, 1.0) if antialias else 1.0)
    if method == "bicubic":  # Keys's kernel, with a = -0.5
        far = tf.minimum(x, 2.0)
        weights = tf.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * far) * far - 4) * far + 2)
    else:
        weights = tf.maximum(1 - x, 0.0)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def _in_range(images: tf.Tensor, method: str) -> tf.Tensor:
    return tf.clip_by_value(images, 0.0, 255.0) if method == "bicubic" else images


def centre_square(images: tf.Tensor, share: float) -> tf.Tensor:
    """The middle of one image or a batch: a square with `share` of the short side."""
    height, width = images.shape[-3:-1]
    if share == 1 and height is not None and height == width:
        return images
    top, left, side, _ = tf.unstack(centre_window(tf.shape(images)[-3:-1], share))
    return images[..., top : top + side, left : left + side, :]


def centre_window(extent: tf.Tensor, share: float) -> tf.Tensor:
    side = tf.maximum(1, tf.cast(tf.round(tf.cast(tf.reduce_min(extent), tf.float32) * share), tf.int32))
    return tf.concat([(extent - side) // 2, [side, side]], 0)


def random_window(
    extent: tf.Tensor, seed: tf.Tensor, area: tuple[float, float], aspect: tuple[float, float]
) -> tf.Tensor:
    start, size, _ = tf.image.stateless_sample_distorted_bounding_box(
        tf.concat([extent, [3]], 0),
        tf.zeros([1, 0, 4]),
        seed,
        min_object_covered=0.0,
        aspect_ratio_range=aspect,
        area_range=area,
        max_attempts=100,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([start[:2], size[:2]], 0)


def random_region(
    image: tf.Tensor, seed: tf.Tensor, area: tuple[float, float], aspect: tuple[float, float]
) -> tf.Tensor:
    return cropped(image, lambda extent: random_window(extent, seed, area, aspect))


def mirrored_at_random(image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """What `shift_and_flip` does to one image that is not shifted."""
    return tf.cond(seed[1] % 2 == 1, lambda: tf.reverse(image, [1]), lambda: image)


def shift_and_flip(images: tf.Tensor, seeds: tf.Tensor, pixels: int, flip: bool) -> tf.Tensor:
    """Move each image of a batch by up to `pixels`, repeating its edge, and mirror half of them."""
    height, width = images.shape[1:3]
    span = 2 * pixels + 1
    # The seeds are hashes already, so their digits serve as random numbers.
    down, right = seeds[:, :1] % span - pixels, seeds[:, :1] // span % span - pixels
    columns = tf.clip_by_value(tf.range(width) + right, 0, width - 1)
    if flip:
        columns = tf.where(seeds[:, 1:] % 2 == 1, width - 1 - columns, columns)
    if pixels:
        images = tf.gather(images, tf.clip_by_value(tf.range(height) + down, 0, height - 1), axis=1, batch_dims=1)
    return tf.gather(images, columns, axis=2, batch_dims=1)
