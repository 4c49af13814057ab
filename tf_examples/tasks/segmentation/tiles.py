"""Runs a model over an image or a volume of any size, as overlapping tiles, inside a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tensorflow as tf


@dataclass(frozen=True)
class _AxisTiling:
    """The tiles along one axis.

    Attributes:
        count: How many there are.
        starts: The first pixel of each, [count]. It is negative if the image is shorter than a tile.
        nearest_tile: For each pixel, the tile whose centre is nearest, [side].
        offsets: For each pixel, where it lies in that tile, [side].
    """

    count: tf.Tensor
    starts: tf.Tensor
    nearest_tile: tf.Tensor
    offsets: tf.Tensor


def _tile_axis(side: tf.Tensor, tile_size: int, margin: float) -> _AxisTiling:
    """Spread tiles evenly from one end of the image to the other. A shorter image sits in the middle of one tile."""
    longest_stride = max(1, round(tile_size * (1 - 2 * margin)))
    spare = tf.maximum(side - tile_size, 0)
    lacking = tf.maximum(tile_size - side, 0)
    count = 1 + (spare + longest_stride - 1) // longest_stride
    starts = tf.range(count) * spare // tf.maximum(count - 1, 1) - lacking // 2

    pixels = tf.range(side)
    twice_distances = 2 * (pixels[:, None] - starts) + 1 - tile_size
    nearest_tile = tf.argmin(tf.abs(tf.cast(twice_distances, tf.float32)), 1, tf.int32)
    return _AxisTiling(count, starts, nearest_tile, offsets=pixels - tf.gather(starts, nearest_tile))


def apply_in_tiles(
    function: Callable[[tf.Tensor], tf.Tensor], image: tf.Tensor, patch: Sequence[int], margin: float
) -> tf.Tensor:
    """Apply `function` to overlapping tiles, and take each pixel's result from the tile whose centre is nearest.

    Args:
        function: From one tile, [1, *patch, channels], to float32 [1, *patch, outputs].
        image: [*sides, channels], of any size.
        patch: The sides of a tile.
        margin: The share on each side of a tile that serves only as context, except at the image's edges.

    Returns:
        [*sides, outputs].
    """
    sides = tf.shape(image)
    tilings = [_tile_axis(sides[axis], tile_size, margin) for axis, tile_size in enumerate(patch)]

    def run_tile(number: tf.Tensor) -> tf.Tensor:
        """Tiles are numbered with the last axis running fastest. Beyond the image, its edge is repeated."""
        tile = image
        for axis in reversed(range(len(patch))):
            tiling = tilings[axis]
            pixels = tiling.starts[number % tiling.count] + tf.range(patch[axis])
            tile = tf.gather(tile, tf.minimum(tf.maximum(pixels, 0), sides[axis] - 1), axis=axis)
            number //= tiling.count
        return function(tf.reshape(tile, [1, *patch, image.shape[-1]]))[0]

    tile_count = tf.reduce_prod([tiling.count for tiling in tilings])
    results = tf.map_fn(run_tile, tf.range(tile_count), parallel_iterations=1, fn_output_signature=tf.float32)
    return tf.gather(tf.reshape(results, [-1, results.shape[-1]]), _result_rows(tilings, patch))


def _result_rows(tilings: Sequence[_AxisTiling], patch: Sequence[int]) -> tf.Tensor:
    """For each pixel of the image, its row among the pixels of all tiles, [*sides]."""
    tile_number = 0
    pixel_number = 0
    for axis, tiling in enumerate(tilings):
        along_axis = [1] * len(patch)
        along_axis[axis] = -1
        tile_number = tile_number * tiling.count + tf.reshape(tiling.nearest_tile, along_axis)
        pixel_number = pixel_number * patch[axis] + tf.reshape(tiling.offsets, along_axis)
    return tile_number * math.prod(patch) + pixel_number
