"""Copies batches to a card while it works on the step before."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from tf_examples.tasks.base import Batch

PREFETCHED_BATCHES = 2
# tf.data has no kernels for a device that is plugged in as the XPU is, so it cannot hold batches there.
_DEVICES_OF_TF_DATA = ("GPU", "HPU")


def batches_on(device: str, dataset: tf.data.Dataset) -> Iterator[Batch]:
    """Iterate over a data set's batches, which are already on `device` when they are asked for."""
    if "CPU" in device:
        return iter(dataset)
    if any(kind in device for kind in _DEVICES_OF_TF_DATA):
        return iter(dataset.apply(tf.data.experimental.prefetch_to_device(device, PREFETCHED_BATCHES)))
    return copied_ahead(iter(dataset), device)


def copied_ahead(batches: Iterator[Batch], device: str) -> Iterator[Batch]:
    """Yield each batch on `device`. A thread reads and copies the next ones meanwhile. Text stays on the host."""

    def copy_next() -> Batch | None:
        batch = next(batches, None)
        if batch is None:
            return None
        with tf.device(device):
            return {key: values if values.dtype == tf.string else tf.identity(values) for key, values in batch.items()}

    thread = ThreadPoolExecutor(1, "prefetch")
    try:
        copies = collections.deque(thread.submit(copy_next) for _ in range(PREFETCHED_BATCHES))
        while (copied := copies.popleft().result()) is not None:
            copies.append(thread.submit(copy_next))
            yield copied
    finally:
        thread.shutdown(wait=False, cancel_futures=True)
