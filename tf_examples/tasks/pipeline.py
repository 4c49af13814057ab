"""How a task's examples become batches."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.order import Order, OwnBatchOrder, ShuffledOrder
from tf_examples.data.source import ENGINE_KEYS, Arrays, Source, Stream
from tf_examples.tasks.base import Batch, Objective


class InputPipeline:
    """The stages between a source of examples and a batch. The defaults pass the source's rows through unchanged.

    For each step, `order` chooses the examples, `fetch` reads one replica's share of them, `prepare_example` works on
    each one, and `prepare_batch` works on the share as a whole. The share then travels to its device, where
    `finish_batch` does the rest. Whatever is random must be drawn from the example's own seed, so that the result does
    not depend on the number of replicas.

    Attributes:
        prepares_examples: Whether `prepare_example` is used. Splitting a batch into examples takes time.
        padding_values: What each ragged key is padded with, where that is not 0.
        length_buckets: The engine sets this to the number of coarse lengths that it pads batches to, or to their upper
            limits. With 0, batches stay as `fetch` gives them.
        finishes_in_step: The engine sets this where its step calls `finished`. Otherwise the feed does, on the host.
    """

    prepares_examples: bool = False
    padding_values: Mapping[str, int] = {}
    length_buckets: int | Sequence[int] = 0
    finishes_in_step: bool = False

    def order(self, source: Source | Stream, batch_size: int, seed: int) -> Order:
        """Return which examples of the training split each step gets."""
        if isinstance(source, Stream) and source.batches:
            count = source.batches.count or 0
            are_all_full = source.length == count * batch_size
            return OwnBatchOrder(count, batch_size if are_all_full else None)
        return ShuffledOrder(len(source), batch_size, seed)

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        """Read examples. This runs in Python, on one thread.

        Override it where what is read is drawn at random, such as a patch or a partner to mix with.

        Args:
            source: The split to read from.
            indices: The examples to read, [n].
            seeds: Each example's seed, [n, 2].
            training: Whether the examples are for training.

        Returns:
            Arrays with one row for each example.
        """
        return source.fetch(indices)

    def ragged_keys(self, source: Source, training: bool) -> Collection[str]:
        """Return the keys of `fetch` whose second axis differs from one call to the next."""
        return source.ragged

    def longest(self, source: Source, indices: np.ndarray, training: bool) -> dict[str, int]:
        """Return, for each ragged key, the greatest length that `fetch` can give any of the examples at `indices`."""
        assert source.lengths is not None
        return dict.fromkeys(self.ragged_keys(source, training), int(source.lengths[indices].max()))

    def prepare_example(self, example: Batch, training: bool) -> Batch:
        """Do the work that cannot be done on a batch, such as decoding. This is traced, and runs on several threads."""
        return example

    def prepare_batch(self, batch: Batch, training: bool) -> Batch:
        """Do the host's last work. This is traced. The result for a row must not depend on the other rows."""
        return batch

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        """Do the work that turns bytes into fractions, on the device. XLA may compile it. Rows stay independent."""
        return batch

    def finished(self, batch: Batch, training: bool) -> Batch:
        """Return the batch that a task is given: what `finish_batch` makes of it, with the engine's own keys."""
        return with_engine_keys(batch, self.finish_batch(dict(batch), training))


class FinishingObjective(Objective):
    """A task as the training step calls it: on batches from the feed, which it finishes first."""

    def __init__(self, task: Objective, pipeline: InputPipeline) -> None:
        self._task = task
        self._pipeline = pipeline

    def class_name(self) -> str:
        return self._task.class_name()

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> Mapping[str, tf.Tensor]:
        return self._task.losses(model, self._pipeline.finished(batch, training), training)

    def counts(self, batch: Batch) -> Mapping[str, tf.Tensor]:
        # TensorFlow prunes whatever work on the pictures the counts do not need.
        return self._task.counts(self._pipeline.finished(batch, training=True))


def with_engine_keys(before: Batch, after: Batch) -> Batch:
    """Return the result of a stage, which need not pass the engine's keys on, with those keys."""
    return {**{key: before[key] for key in ENGINE_KEYS}, **after}
