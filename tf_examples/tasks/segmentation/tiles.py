"""Runs a model over an image or a volume of any size, as overlapping tiles, inside a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import tensorflow as tf


def tiled(
    function: Callable[[tf.Tensor], tf.Tensor], image: tf.Tensor, patch: Sequence[int], margin: float
) -> tf.Tensor:
    """From [*sides, channels] to [*sides, outputs]. Each pixel comes from the tile whose centre is nearest."""
    axes, channels = len(patch), image.shape[-1]
    starts, counts, number, within = [], [], 0, 0
    for axis, size in enumerate(patch):
        side, stride = tf.shape(image)[axis], max(1, round(size * (1 - 2 * margin)))
        # Tiles keep inside the image where they can. A smaller image sits in the middle of one.
        spare = side - size
        counts.append(1 + (tf.maximum(spare, 0) + stride - 1) // stride)
        first = (
            tf.range(counts[-1]) * tf.maximum(spare, 0) // tf.maximum(counts[-1] - 1, 1) - tf.maximum(-spare, 0) // 2
        )
        offsets = tf.range(side)[:, None] - first
        nearest = tf.argmin(tf.abs(tf.cast(2 * offsets + 1 - size, tf.float32)), 1, tf.int32)
        shape = [-1 if other == axis else 1 for other in range(axes)]
        number = number * counts[-1] + tf.reshape(nearest, shape)
        within = within * size + tf.reshape(tf.range(side) - tf.gather(first, nearest), shape)
        starts.append(first)

    def one_tile(position: tf.Tensor) -> tf.Tensor:
        tile = image
        for axis in reversed(range(axes)):
            places = starts[axis][position % counts[axis]] + tf.range(patch[axis])
            tile = tf.gather(tile, tf.minimum(tf.maximum(places, 0), tf.shape(image)[axis] - 1), axis=axis)
            position //= counts[axis]
        return function(tf.reshape(tile, [1, *patch, channels]))[0]

    results = tf.map_fn(
        one_tile, tf.range(tf.reduce_prod(counts)), parallel_iterations=1, fn_output_signature=tf.float32
    )
    return tf.gather(tf.reshape(results, [-1, results.shape[-1]]), number * math.prod(patch) + within)
