"""Keeps sums and updates in float32 on a device that rewrites float32 graphs to bfloat16.

Habana's graph pass converts every multiplication, square and root. In 8 bits of precision a decay of 0.999 is 1, and a
small update is lost. The pass leaves alone the ops that have `FLOAT32_SCOPE` in their name.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

import keras
import tensorflow as tf

FLOAT32_SCOPE = "KEEP_FP32_PRECISION"

# What Keras's own mixed precision computes in float32.
_KERAS_METHODS = (
    (keras.Optimizer, "apply"),
    (keras.optimizers.LossScaleOptimizer, "apply"),
    (keras.layers.BatchNormalization, "call"),
    (keras.Loss, "__call__"),
    (keras.Model, "compute_loss"),
    (keras.Model, "compute_metrics"),
    (keras.metrics.Mean, "update_state"),
    (keras.metrics.Sum, "update_state"),
)


@contextlib.contextmanager
def keep_float32() -> Iterator[None]:
    """Return a context whose ops, and their gradients, no device converts to bfloat16. It only changes their names.

    A `tf.function` starts its names afresh, so open the context inside the function. It also works as a decorator.

    Example:
        with keep_float32():
            average.assign_sub((average - weight) * (1 - decay))
    """
    with tf.name_scope(FLOAT32_SCOPE):
        yield


@functools.cache
def keep_keras_in_float32() -> None:
    """Put Keras's optimizers, batch norm, losses and metrics inside `keep_float32`, for the rest of this process.

    The classes are changed, so that this also holds in a user's own `train_step` or loop.
    """
    for owner, name in _KERAS_METHODS:
        setattr(owner, name, keep_float32()(getattr(owner, name)))
