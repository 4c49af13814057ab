"""Cropping, resizing and flipping, in a graph. Every random choice comes from the example's own seed.

A window is an int32 tensor [top, left, height, width], and an extent is [height, width].
"""

from __future__ import annotations

from typing import TypeAlias

import tensorflow as tf

Size: TypeAlias = int | tf.Tensor


def as_rgb(images: tf.Tensor) -> tf.Tensor:
    """Return a batch of grey, RGB or RGBA pixels, [n, height, width(, channels)], as [n, height, width, 3]."""
    if images.shape.rank == 3:
        images = images[..., None]
    if images.shape[-1] < 3:
        return tf.repeat(images[..., :1], 3, axis=-1)
    return images[..., :3]


def resize(images: tf.Tensor, size: int, antialias: bool, method: str = "bilinear") -> tf.Tensor:
    """Resize one image or a batch to float32 squares of the side `size`. `method` is `bilinear` or `bicubic`."""
    if images.shape[-3:-1] == (size, size):
        return tf.cast(images, tf.float32)
    resized = tf.image.resize(images, [size, size], method, antialias=antialias)
    return _without_overshoot(resized, method)


def resize_stored(images: tf.Tensor, size: int, antialias: bool, method: str, round_pixels: bool) -> tf.Tensor:
    """Like `resize`, except that bytes stay bytes if they have the size already, or if they may be rounded."""
    if images.dtype != tf.uint8:
        return resize(images, size, antialias, method)
    if images.shape[-3:-1] == (size, size):
        return images
    resized = resize(images, size, antialias, method)
    return tf.cast(tf.round(resized), tf.uint8) if round_pixels else resized


def portable_resize(
    images: tf.Tensor, height: Size, width: Size, antialias: bool, method: str = "bilinear"
) -> tf.Tensor:
    """Do what `tf.image.resize` does, as two matrix products, because its own ops do not convert to ONNX.

    Args:
        images: A batch in 0..255, [n, any height, any width, channels].
        height: The new height.
        width: The new width.
        antialias: Whether the filter widens when the images shrink.
        method: `bilinear` or `bicubic`.

    Returns:
        [n, height, width, channels] float32.
    """
    row_weights = _resampling_matrix(tf.shape(images)[1], height, antialias, method)
    column_weights = _resampling_matrix(tf.shape(images)[2], width, antialias, method)
    planes = tf.transpose(tf.cast(images, tf.float32), [0, 3, 1, 2])
    planes = tf.matmul(tf.matmul(row_weights, planes), tf.transpose(column_weights))
    resized = tf.transpose(planes, [0, 2, 3, 1])
    resized.set_shape([images.shape[0], tf.get_static_value(height), tf.get_static_value(width), images.shape[3]])
    return _without_overshoot(resized, method)


def _resampling_matrix(old_length: tf.Tensor, new_length: Size, antialias: bool, method: str) -> tf.Tensor:
    """The weight of each old pixel in each new one along one axis, [new_length, old_length]."""
    ratio = tf.cast(old_length, tf.float32) / tf.cast(new_length, tf.float32)
    old_centres = tf.cast(tf.range(old_length), tf.float32)
    new_centres = (tf.cast(tf.range(new_length), tf.float32)[:, None] + 0.5) * ratio - 0.5
    filter_scale = tf.maximum(ratio, 1.0) if antialias else 1.0
    distances = tf.abs(old_centres - new_centres) / filter_scale
    weights = _cubic_filter(distances) if method == "bicubic" else tf.maximum(1 - distances, 0.0)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def _cubic_filter(distances: tf.Tensor) -> tf.Tensor:
    """Keys's kernel with a = -0.5, which is zero from a distance of 2."""
    near = (1.5 * distances - 2.5) * distances * distances + 1
    clipped = tf.minimum(distances, 2.0)
    far = ((2.5 - 0.5 * clipped) * clipped - 4) * clipped + 2
    return tf.where(distances < 1, near, far)


def _without_overshoot(images: tf.Tensor, method: str) -> tf.Tensor:
    return tf.clip_by_value(images, 0.0, 255.0) if method == "bicubic" else images


def centre_square(images: tf.Tensor, share: float) -> tf.Tensor:
    """Return the middle of one image or a batch: a square whose side is `share` of the short side."""
    height, width = images.shape[-3:-1]
    if share == 1 and height is not None and height == width:
        return images
    top, left, side, _ = tf.unstack(centre_window(tf.shape(images)[-3:-1], share))
    return images[..., top : top + side, left : left + side, :]


def centre_window(extent: tf.Tensor, share: float) -> tf.Tensor:
    """Return the window of `centre_square` in an image of this extent."""
    short_side = tf.cast(tf.reduce_min(extent), tf.float32)
    side = tf.maximum(1, tf.cast(tf.round(short_side * share), tf.int32))
    corner = (extent - side) // 2
    return tf.concat([corner, [side, side]], 0)


def random_window(
    extent: tf.Tensor, seed: tf.Tensor, area: tuple[float, float], aspect: tuple[float, float]
) -> tf.Tensor:
    """Draw the window of a random resized crop.

    Args:
        extent: The image's [height, width].
        seed: The example's seed, [2].
        area: The least and the most of the image's area that the window covers.
        aspect: The least and the most of the window's width over its height.
    """
    corner, size, _ = tf.image.stateless_sample_distorted_bounding_box(
        image_size=tf.concat([extent, [3]], 0),
        bounding_boxes=tf.zeros([1, 0, 4]),
        seed=seed,
        min_object_covered=0.0,
        aspect_ratio_range=aspect,
        area_range=area,
        max_attempts=100,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([corner[:2], size[:2]], 0)


def mirrored_at_random(image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Mirror one image, [height, width, channels], if `shift_and_flip` would mirror it in a batch."""
    return tf.cond(seed[1] % 2 == 1, lambda: tf.reverse(image, [1]), lambda: image)


def shift_and_flip(images: tf.Tensor, seeds: tf.Tensor, pixels: int, flip: bool) -> tf.Tensor:
    """Move each image of a batch at random, repeating its edge, and mirror half of them.

    Args:
        images: [n, height, width, channels].
        seeds: Each example's seed, [n, 2].
        pixels: The most that an image moves along each axis.
        flip: Whether to mirror.
    """
    height, width = images.shape[1:3]
    # The seeds are hashes already, so their digits serve as random numbers.
    shift_draws = seeds[:, :1]
    choices = 2 * pixels + 1
    down = shift_draws % choices - pixels
    right = shift_draws // choices % choices - pixels

    source_columns = tf.clip_by_value(tf.range(width) + right, 0, width - 1)
    if flip:
        is_mirrored = seeds[:, 1:] % 2 == 1
        source_columns = tf.where(is_mirrored, width - 1 - source_columns, source_columns)
    if pixels:
        source_rows = tf.clip_by_value(tf.range(height) + down, 0, height - 1)
        images = tf.gather(images, source_rows, axis=1, batch_dims=1)
    return tf.gather(images, source_columns, axis=2, batch_dims=1)
