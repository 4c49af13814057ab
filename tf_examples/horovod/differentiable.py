"""The transport's collectives for every numeric dtype, with their gradients.

The gradients are scaled as Horovod scales them, since old scripts' learning rates were tuned with those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_examples.errors import UsageError
from tf_examples.horovod.job import current_job, rank, size
from tf_examples.horovod.transports import Tag, Transport
from tf_examples.private_apis import is_tracing_for_xla

Backward = Callable[..., Any]

# Horovod has no kernels for these dtypes, so they travel as wider ones.
_TRAVELS_AS = {tf.bfloat16: tf.float32, tf.uint16: tf.int32, tf.uint32: tf.int64, tf.uint64: tf.int64}


def all_sum(tensors: list[tf.Tensor], tag: Tag) -> list[tf.Tensor]:
    """Return each tensor summed over the ranks. Those of one dtype travel together."""

    @tf.custom_gradient
    def summed(*parts: tf.Tensor) -> tuple[list[tf.Tensor], Backward]:
        def backward(*upstream: tf.Tensor) -> list[tf.Tensor]:
            return all_sum(list(upstream), tag.extended("gradient"))

        return _transport().sum(list(parts), tag), backward

    outgoing = [_for_travel(tensor) for tensor in tensors]
    sums: dict[int, tf.Tensor] = {}
    for dtype in dict.fromkeys(tensor.dtype for tensor in outgoing):
        if dtype.is_bool:
            raise UsageError("tensors of dtype bool cannot be added; cast them to a number first")
        positions = [position for position, tensor in enumerate(outgoing) if tensor.dtype == dtype]
        totals = summed(*[outgoing[position] for position in positions])
        sums.update(zip(positions, tf.nest.flatten(totals), strict=True))
    return [tf.cast(sums[position], tensor.dtype) for position, tensor in enumerate(tensors)]


def stack(tensor: tf.Tensor, tag: Tag) -> tf.Tensor:
    """Return the ranks' tensors, which have one shape, as `[ranks, ...]`. The gradient is that of all ranks' losses."""

    @tf.custom_gradient
    def stacked(own: tf.Tensor) -> tuple[tf.Tensor, Backward]:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            return _gradient_sum(upstream, tag)[rank()]

        return _transport().gather(own[None], tag), backward

    return tf.cast(stacked(_for_travel(tensor)), tensor.dtype)


def gather(tensor: tf.Tensor, tag: Tag) -> tf.Tensor:
    """Join the ranks' `[rows, ...]` tensors. The gradient is this rank's rows of the ranks' average gradient."""

    @tf.custom_gradient
    def gathered(own: tf.Tensor) -> tuple[tf.Tensor, Backward]:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            row_counts = stack(tf.shape(own)[0], tag.extended("rows"))
            start = tf.reduce_sum(row_counts[: rank()])
            average = _gradient_sum(upstream, tag) / size()
            return average[start : start + row_counts[rank()]]

        return _transport().gather(own, tag), backward

    return tf.cast(gathered(_for_travel(tensor)), tensor.dtype)


def broadcast(tensor: tf.Tensor, root_rank: int, tag: Tag) -> tf.Tensor:
    """Return the root's tensor. The root's gradient is the ranks' average, and the others' are zero."""

    @tf.custom_gradient
    def received(own: tf.Tensor) -> tuple[tf.Tensor, Backward]:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            # Multiplying by zero keeps the sum in the graph of the other ranks, which the root waits for.
            share = 1 / size() if rank() == root_rank else 0.0
            return _gradient_sum(upstream, tag) * share

        return _transport().broadcast(own, root_rank, tag), backward

    return tf.cast(received(_for_travel(tensor)), tensor.dtype)


def alltoall(tensor: tf.Tensor, splits: tf.Tensor, tag: Tag) -> tuple[tf.Tensor, tf.Tensor]:
    """Send `splits[r]` rows to each rank r. Each row's gradient goes back to the rank that sent it."""

    @tf.custom_gradient
    def exchanged(own: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], Backward]:
        rows, row_counts = _transport().alltoall(own, splits, tag)

        def backward(upstream: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
            returned, _ = alltoall(upstream, row_counts, tag.extended("gradient"))
            return returned

        return (rows, row_counts), backward

    received, received_splits = exchanged(_for_travel(tensor))
    return tf.cast(received, tensor.dtype), received_splits


def scatter_sum(tensor: tf.Tensor, tag: Tag) -> tf.Tensor:
    """Return this rank's rows of the sum. The gradient is the ranks' gradients joined, times the number of ranks."""

    @tf.custom_gradient
    def scattered(own: tf.Tensor) -> tuple[tf.Tensor, Backward]:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            return gather(upstream, tag.extended("gradient")) * size()

        return _transport().scatter_sum(own, tag), backward

    return tf.cast(scattered(_for_travel(tensor)), tensor.dtype)


def _gradient_sum(upstream: tf.Tensor, tag: Tag) -> tf.Tensor:
    (total,) = all_sum([upstream], tag.extended("gradient"))
    return total


def _for_travel(tensor: tf.Tensor | tf.IndexedSlices) -> tf.Tensor:
    dense = tf.convert_to_tensor(tensor)
    dtype = dense.dtype
    if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
        raise UsageError(f"collectives take numbers, not {dtype.name}; for text there is hvd.allgather_object")
    return tf.cast(dense, _TRAVELS_AS.get(dtype, dtype))


def _transport() -> Transport:
    if size() > 1 and is_tracing_for_xla():
        raise UsageError(
            "jit_compile=True cannot compile the collectives between ranks. Leave `jit_compile` out of `compile` and "
            "of the training step's `tf.function`, or compile only the part of the step that computes the loss"
        )
    return current_job().transport
