"""The mean and the variance of a batch that is spread over replicas."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf


class _Statistics(NamedTuple):
    """Of one replica: `count` is [1], and the others are [channels]. For all replicas, each has a leading axis."""

    count: tf.Tensor
    mean: tf.Tensor
    squared_deviations: tf.Tensor


def pooled_moments(
    x: tf.Tensor, mask: tf.Tensor | None, present: tf.Tensor | float, stack_rows: Callable[[tf.Tensor], tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the mean and the variance of each channel over all replicas, both [channels].

    Args:
        x: This replica's part of the batch, [..., channels].
        mask: Which positions count, [...], or None for all.
        present: 1, or 0 if this replica holds only padding.
        stack_rows: The collective that turns each replica's [n] into [replicas, n]. Gradients must flow through it.
    """
    own = _own_statistics(x, mask, present)
    table = stack_rows(tf.concat(list(own), 0))
    widths = [field.shape[0] for field in own]
    return _mean_and_variance(_Statistics(*tf.split(table, widths, axis=1)))


def _own_statistics(x: tf.Tensor, mask: tf.Tensor | None, present: tf.Tensor | float) -> _Statistics:
    weight = tf.ones_like(x[..., :1]) if mask is None else tf.cast(mask, x.dtype)[..., None]
    weight *= present
    axes = list(range(x.shape.rank - 1))
    count = tf.reduce_sum(weight)
    mean = tf.math.divide_no_nan(tf.reduce_sum(x * weight, axes), count)
    squared_deviations = tf.reduce_sum(tf.square(x - mean) * weight, axes)
    return _Statistics(tf.reshape(count, [1]), mean, squared_deviations)


def _mean_and_variance(replicas: _Statistics) -> tuple[tf.Tensor, tf.Tensor]:
    """Combining deviations, and not raw squares, keeps the variance accurate under a large mean."""
    count = tf.reduce_sum(replicas.count)
    mean = tf.math.divide_no_nan(tf.reduce_sum(replicas.count * replicas.mean, 0), count)
    between_replicas = replicas.count * tf.square(replicas.mean - mean)
    variance = tf.math.divide_no_nan(tf.reduce_sum(replicas.squared_deviations + between_replicas, 0), count)
    return mean, variance
