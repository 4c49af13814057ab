"""The input pipelines: one for each local replica, which reads only that replica's share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from tf_examples.data.in_memory import first_rows, read_through
from tf_examples.data.order import Order, seed_pairs
from tf_examples.data.source import Arrays, Source, Stream
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.topology import cores_for_rank
from tf_examples.errors import RunError
from tf_examples.tasks.base import Batch, Task

_ENGINE_KEYS = ("index", "place", "seed", "weight")
# A window's key holds its serial number and, below this, its size.
_WINDOW_SIZES = 1 << 31

Shares = Callable[[int], Iterator[Arrays]]


class Feed:
    """Iterate to get a list with one batch for each local replica."""

    def __init__(
        self,
        source: Source | Stream,
        shares: Shares,
        size_of: Callable[[int], int | None],
        task: Task,
        strategy: Strategy,
        training: bool,
    ) -> None:
        self._source, self._shares, self._task, self._training = source, shares, task, training
        self._failure: Exception | None = None
        self._threads = max(1, cores_for_rank(strategy.world) // len(strategy.devices))
        self._datasets = [
            self._pipeline(replica, size_of(replica), device)
            for replica, device in zip(strategy.local_replicas, strategy.devices, strict=True)
        ]
        self.specs: list[Batch] = [dataset.element_spec for dataset in self._datasets]
        self.has_fixed_shapes = all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(self.specs))

    def __iter__(self) -> Iterator[list[Batch]]:
        try:
            for batches in zip(*self._datasets, strict=True):
                yield list(batches)
        except tf.errors.OpError as error:
            if self._failure:
                raise self._failure from None
            raise RunError(f"reading the data failed: {_cause(error)}") from error

    def _pipeline(self, replica: int, size: int | None, device: str) -> tf.data.Dataset:
        def generate() -> Iterator[Arrays]:
            try:
                yield from self._shares(replica)
            except Exception as error:
                # TensorFlow would bury it in an error of its own.
                self._failure = error
                raise

        source, task, first, seeds = self._source, self._task, np.zeros(1, np.int64), np.zeros((1, 2), np.int32)
        ragged = task.ragged_keys(source, self._training) if isinstance(source, Source) else ()
        rows = task.fetch(source, first, seeds, self._training) if isinstance(source, Source) else first_rows(source)
        sample = _labelled(rows, first, first, seeds, 1)
        signature = {
            key: tf.TensorSpec(
                [size, *([None, *rows.shape[2:]] if key in ragged else rows.shape[1:])],
                tf.string if rows.dtype.kind in "OSU" else rows.dtype,
            )
            for key, rows in sample.items()
        }
        dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
        if self._task.prepare_example:
            dataset = self._each_example(dataset, size, self._task.prepare_example)
        prepare = _plain(lambda batch: _keeping(batch, self._task.prepare_batch(dict(batch), self._training)))
        dataset = dataset.map(prepare, num_parallel_calls=min(2, self._threads)).prefetch(2)

        options = tf.data.Options()
        # Tuning would grow the buffers until memory is full, and on CPU take cores from the step.
        options.autotune.enabled = False
        options.threading.private_threadpool_size = self._threads + 1
        options.threading.max_intra_op_parallelism = 1
        dataset = dataset.with_options(options)
        return dataset if "CPU" in device else dataset.apply(tf.data.experimental.prefetch_to_device(device, 2))

    def _each_example(
        self, batches: tf.data.Dataset, size: int | None, prepare: Callable[[Batch, bool], Batch]
    ) -> tf.data.Dataset:
        def with_window(serial: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, Batch]:
            rows = tf.size(batch["weight"], tf.int64)
            return tf.fill(tf.shape(batch["weight"]), serial * _WINDOW_SIZES + rows), batch

        def prepared(window: tf.Tensor, example: Batch) -> tuple[tf.Tensor, Batch]:
            return window, _keeping(example, prepare(dict(example), self._training))

        examples = batches.enumerate().map(_plain(with_window)).unbatch()
        # A queue of work spares the threads a wake-up for each example. Up to one batch, it holds no more memory.
        queued = max(2 * self._threads, min(size or 0, 16 * self._threads))
        examples = examples.map(_plain(prepared), num_parallel_calls=queued)
        if size:
            examples = examples.batch(size, drop_remainder=True)
        else:
            examples = examples.group_by_window(
                _plain(lambda window, _: window),
                _plain(lambda window, members: members.batch(window % _WINDOW_SIZES)),
                window_size_func=_plain(lambda window: window % _WINDOW_SIZES),
            )
        return examples.map(_plain(lambda _, batch: batch))


def training_feed(
    source: Source | Stream,
    order: Order,
    first_step: int,
    micro_batches: int,
    seed: int,
    task: Task,
    strategy: Strategy,
) -> Feed:
    """Shares may differ in size by one, so no padding is needed unless a step has fewer examples than shares."""
    slots = micro_batches * strategy.replicas

    def steps() -> Iterator[tuple[np.ndarray, Arrays]]:
        """Each step's indices, and from a stream its rows."""
        if isinstance(source, Source):
            yield from ((order.examples(step), {}) for step in itertools.count(first_step))
        else:
            size = order.batch_size or 1
            skipped = first_step * size % (source.length or 1 << 62)
            for rows in source.dataset.repeat().skip(skipped).batch(size).as_numpy_iterator():
                yield np.arange(size), rows

    def shares(replica: int) -> Iterator[Arrays]:
        for step, (indices, streamed) in enumerate(steps(), first_step):
            for places in np.array_split(np.arange(len(indices)), slots)[replica :: strategy.replicas]:
                real = len(places)
                places = places if real else np.zeros(1, np.int64)
                own, seeds = indices[places], seed_pairs(seed, 0, step, places)
                rows = (
                    task.fetch(source, own, seeds, True) if isinstance(source, Source) else _rows_at(streamed, places)
                )
                yield _labelled(rows, own, places, seeds, real)

    def size_of(replica: int) -> int | None:
        if order.batch_size is None:
            return None
        sizes = {len(places) for places in np.array_split(range(order.batch_size), slots)[replica :: strategy.replicas]}
        return sizes.pop() if len(sizes) == 1 else None

    return Feed(source, shares, size_of, task, strategy, training=True)


def evaluation_feed(source: Source | Stream, size: int, task: Task, strategy: Strategy) -> tuple[Feed, int]:
    """Every example once, padded with rows of weight 0 so that all replicas take the same number of batches."""
    total = len(source)
    # A stream may come in another order on each replica, so only the first replica's rows count.
    sharers = strategy.replicas if isinstance(source, Source) else 1
    size = min(size, math.ceil(total / sharers))

    def shares(replica: int) -> Iterator[Arrays]:
        if isinstance(source, Stream):
            for start, rows in zip(range(0, total, size), read_through(source, size), strict=False):
                real = min(size, total - start)
                places = np.minimum(np.arange(size), real - 1)
                indices = start + places
                yield _labelled(
                    _rows_at(rows, places), indices, places, seed_pairs(indices), real if replica == 0 else 0
                )
            return
        by_length = None if source.lengths is None else np.argsort(source.lengths, kind="stable")
        for start in range(replica * size, batches * size * sharers, size * sharers):
            places = np.minimum(start + np.arange(size), total - 1)
            indices = places if by_length is None else by_length[places]
            seeds = seed_pairs(indices)
            yield _labelled(task.fetch(source, indices, seeds, False), indices, places, seeds, total - start)

    batches = math.ceil(total / (size * sharers))
    return Feed(source, shares, lambda _: size, task, strategy, training=False), batches


def one_example(source: Source | Stream, index: int, task: Task, strategy: Strategy) -> Batch:
    """As a training batch. A stream gives its first."""
    indices, seeds = np.array([index]), np.zeros((1, 2), np.int32)
    rows = task.fetch(source, indices, seeds, True) if isinstance(source, Source) else first_rows(source)
    (batches,) = Feed(
        source, lambda _: iter([_labelled(rows, indices, 0 * indices, seeds, 1)]), lambda _: 1, task, strategy, True
    )
    return batches[0]


def _rows_at(rows: Arrays, places: np.ndarray) -> Arrays:
    return {key: column[places] for key, column in rows.items()}


def _labelled(rows: Arrays, indices: np.ndarray, places: np.ndarray, seeds: np.ndarray, real: int) -> Arrays:
    weight = (np.arange(len(indices)) < real).astype(np.float32)
    return {**rows, "index": indices.astype(np.int64), "place": places, "seed": seeds, "weight": weight}


def _keeping(before: Batch, after: Batch) -> Batch:
    return {**{key: before[key] for key in _ENGINE_KEYS}, **after}


def _plain(function: Callable) -> Callable:
    """AutoGraph's rewriting takes seconds, and nothing here needs it."""
    return tf.autograph.experimental.do_not_convert(function)


def _cause(error: tf.errors.OpError) -> str:
    lines = [line.strip() for line in error.message.splitlines() if line.strip() and not line.strip().startswith("[[")]
    return lines[-1].rpartition("}} ")[2] if lines else type(error).__name__
