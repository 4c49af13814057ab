"""Batch norm whose statistics cover the batches of all ranks."""

from __future__ import annotations

import functools
from typing import Any

import keras
import tensorflow as tf

from tf_examples.distributed.moments import pooled_moments
from tf_examples.errors import UsageError
from tf_examples.horovod import differentiable
from tf_examples.horovod.collectives import without_autograph
from tf_examples.horovod.transports import Tag


def SyncBatchNormalization(fused: bool | None = False, **kwargs: Any) -> keras.layers.BatchNormalization:
    """Return a batch-norm layer that takes its training statistics over the batches of all ranks.

    It is Keras's own `BatchNormalization(synchronized=True)`, which `init` connects to the other ranks. So it stays
    synchronised in a clone of the model, and a saved model needs only Keras.

    Args:
        fused: Must be False or None.
        **kwargs: The arguments of `keras.layers.BatchNormalization`.

    Example:
        x = hvd.SyncBatchNormalization(momentum=0.9)(x)
    """
    if fused:
        raise UsageError("SyncBatchNormalization cannot be fused; leave `fused` out")
    return keras.layers.BatchNormalization(synchronized=True, **kwargs)


@without_autograph
def moments_over_ranks(inputs: tf.Tensor, axis: int, mask: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the mean and the variance of each channel along `axis`, over all ranks' unmasked positions."""
    channels_last = keras.ops.moveaxis(inputs, axis, -1)
    stack_rows = functools.partial(differentiable.stack, tag=Tag("batch_norm"))
    return pooled_moments(channels_last, mask, 1.0, stack_rows)
