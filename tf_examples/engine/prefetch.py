"""Gets the next batches ready on a device while it works on the step before."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import tensorflow as tf

from tf_examples.tasks.base import Batch

Item = TypeVar("Item")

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

    def copy(batch: Batch) -> Batch:
        with tf.device(device):
            return {key: values if values.dtype == tf.string else tf.identity(values) for key, values in batch.items()}

    return read_ahead(map(copy, batches))


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, none of which may be None. A thread takes the next ones meanwhile."""
    thread = ThreadPoolExecutor(1, "prefetch")
    try:
        reads = collections.deque(thread.submit(next, items, None) for _ in range(PREFETCHED_BATCHES))
        while (item := reads.popleft().result()) is not None:
            reads.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(wait=False, cancel_futures=True)
