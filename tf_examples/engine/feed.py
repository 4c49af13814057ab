"""The tf.data pipelines: one for each local replica, which reads only that replica's share of every batch."""

from __future__ import annotations

import collections
import itertools
import math
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_examples.data.in_memory import count_rows, first_rows, read_through
from tf_examples.data.order import Order, seed_pairs
from tf_examples.data.source import Arrays, Source, Stream
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.topology import cores_for_rank
from tf_examples.engine.padding import evaluation_padding, training_padding
from tf_examples.engine.prefetch import PREFETCHED_BATCHES, batches_on, read_ahead
from tf_examples.engine.same_batches import same_on_every_rank
from tf_examples.errors import RunError
from tf_examples.tasks.base import Batch
from tf_examples.tasks.pipeline import InputPipeline, with_engine_keys

# Keeps the seeds of the examples apart from those of dropout.
_EXAMPLE_SEED_STREAM = 0
# tf.data tells a window's size from its key alone, so a key is `batch number * _KEY_BASE + batch size`.
_KEY_BASE = 1 << 31

# AutoGraph's rewriting takes seconds, and nothing here needs it.
_no_autograph = tf.autograph.experimental.do_not_convert


class Feed:
    """Batches for the replicas of this process. Iterating gives a list with one batch for each of them.

    Args:
        source: The split that is read.
        pipeline: The task's stages.
        strategy: Says which replicas and devices this process has.
        read_shares: Given a replica's number, yields that replica's share of each batch, as NumPy arrays.
        share_size: Given a replica's number, returns the rows in each of its shares, or None if that varies.
        training: Whether the batches are for training.

    Attributes:
        specs: The shapes and types of each local replica's batch.
        has_fixed_shapes: Whether every batch has the same shapes.
        global_rows: For a stream, the examples in the global batch that the latest item is part of.
    """

    global_rows: int | None = None

    def __init__(
        self,
        source: Source | Stream,
        pipeline: InputPipeline,
        strategy: Strategy,
        read_shares: Callable[[int], Iterator[Arrays]],
        share_size: Callable[[int], int | None],
        training: bool,
    ) -> None:
        self._source = source
        self._pipeline = pipeline
        self._read_shares = read_shares
        self._training = training
        self._reading_error: Exception | None = None
        self._sample = _single_example(source, 0, pipeline, training)
        self._threads = max(1, cores_for_rank(strategy.world) // len(strategy.devices))
        self._datasets = [self._dataset(replica, share_size(replica)) for replica in strategy.local_replicas]
        self._devices = strategy.devices
        self.specs: list[Batch] = [dataset.element_spec for dataset in self._datasets]
        self.has_fixed_shapes = all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(self.specs))

    def __iter__(self) -> Iterator[list[Batch]]:
        try:
            items: Iterator[list[Batch]] = map(list, zip(*map(batches_on, self._devices, self._datasets), strict=True))
            # Taking even a ready batch from tf.data costs a millisecond, which is much for a small model's step.
            is_endless = self._training and isinstance(self._source, Source)
            yield from read_ahead(items) if is_endless and "CPU" in self._devices[0] else items
        except tf.errors.OpError as error:
            if self._reading_error:
                raise self._reading_error from None
            raise RunError(f"reading the data failed: {_cause(error)}") from error

    def _dataset(self, replica: int, size: int | None) -> tf.data.Dataset:
        def generate() -> Iterator[Arrays]:
            try:
                yield from self._read_shares(replica)
            except Exception as error:
                self._reading_error = error  # TensorFlow would bury it in an error of its own
                raise

        @_no_autograph
        def prepare_batch(batch: Batch) -> Batch:
            batch = with_engine_keys(batch, self._pipeline.prepare_batch(dict(batch), self._training))
            return batch if self._pipeline.finishes_in_step else self._pipeline.finished(batch, self._training)

        dataset = tf.data.Dataset.from_generator(generate, output_signature=self._signature(size))
        if self._pipeline.prepares_examples:
            dataset = self._prepare_each_example(dataset, size)
        dataset = dataset.map(prepare_batch, num_parallel_calls=min(2, self._threads))
        dataset = dataset.prefetch(PREFETCHED_BATCHES)

        options = tf.data.Options()
        # Tuning would grow the buffers until memory is full, and on CPU take cores from the step.
        options.autotune.enabled = False
        options.threading.private_threadpool_size = self._threads + 1
        options.threading.max_intra_op_parallelism = 1
        return dataset.with_options(options)

    def _signature(self, size: int | None) -> dict[str, tf.TensorSpec]:
        """The specs of a share, learned from the first example."""
        source = self._source
        ragged = self._pipeline.ragged_keys(source, self._training) if isinstance(source, Source) else ()
        stream_shapes = source.batches.shapes if isinstance(source, Stream) and source.batches else {}
        signature = {}
        for key, rows in self._sample.items():
            shape = [size, *stream_shapes.get(key, rows.shape[1:])]
            if key in ragged:
                shape[1] = None
            is_text = rows.dtype.kind in "OSU"
            signature[key] = tf.TensorSpec(shape, tf.string if is_text else rows.dtype)
        return signature

    def _prepare_each_example(self, batches: tf.data.Dataset, size: int | None) -> tf.data.Dataset:
        """Take the batches apart, prepare their examples in parallel, and put the same batches together again."""

        @_no_autograph
        def add_window_keys(batch_number: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, Batch]:
            key = batch_number * _KEY_BASE + tf.size(batch["weight"], tf.int64)
            return tf.fill(tf.shape(batch["weight"]), key), batch

        @_no_autograph
        def prepare(key: tf.Tensor, example: Batch) -> tuple[tf.Tensor, Batch]:
            return key, with_engine_keys(example, self._pipeline.prepare_example(dict(example), self._training))

        # A queue of work spares the threads a wake-up for each example. Up to one batch, it holds no more memory.
        queued = max(2 * self._threads, min(size or 0, 16 * self._threads))
        examples = batches.enumerate().map(add_window_keys).unbatch()
        examples = examples.map(prepare, num_parallel_calls=queued)
        if size:
            keyed_batches = examples.batch(size, drop_remainder=True)
        else:
            keyed_batches = examples.group_by_window(
                key_func=_no_autograph(lambda key, _: key),
                reduce_func=_no_autograph(lambda key, window: window.batch(key % _KEY_BASE)),
                window_size_func=_no_autograph(lambda key: key % _KEY_BASE),
            )
        return keyed_batches.map(_no_autograph(lambda _, batch: batch))


class _Round(NamedTuple):
    """One item of a `StreamFeed`: a share for each local replica, and the size of the batch that they come from."""

    shares: Sequence[Arrays]
    global_rows: int


class StreamFeed(Feed):
    """A feed for a stream, which a process reads once for all its replicas.

    The ranks must agree on each batch, and tf.data's threads may not call collectives. So the thread that iterates
    reads the stream, one item ahead, and passes the shares to the replicas' pipelines through queues.
    """

    def __init__(
        self,
        source: Stream,
        pipeline: InputPipeline,
        strategy: Strategy,
        read_rounds: Callable[[], Iterator[_Round]],
        share_size: Callable[[int], int | None],
        training: bool,
    ) -> None:
        self._read_rounds = read_rounds
        self._replicas = strategy.local_replicas
        # None ends a replica's pipeline.
        self._queues: dict[int, queue.SimpleQueue[Arrays | None]] = {}
        super().__init__(source, pipeline, strategy, self._read_queue, share_size, training)

    def __iter__(self) -> Iterator[list[Batch]]:
        self._queues = {replica: queue.SimpleQueue() for replica in self._replicas}
        queues = self._queues
        prepared = super().__iter__()
        waiting: collections.deque[int] = collections.deque()
        try:
            for shares, global_rows in self._read_rounds():
                for replica, share in zip(self._replicas, shares, strict=True):
                    queues[replica].put(share)
                waiting.append(global_rows)
                if len(waiting) > 1:
                    self.global_rows = waiting.popleft()
                    yield next(prepared)
        except tf.errors.OpError as error:
            raise RunError(f"reading the data failed: {_cause(error)}") from error
        finally:
            for shares_queue in queues.values():
                shares_queue.put(None)
        if waiting:
            self.global_rows = waiting.popleft()
            yield next(prepared)
        if self._training:
            raise RunError("the data has run out; lower `steps`, or let it repeat")

    def _read_queue(self, replica: int) -> Iterator[Arrays]:
        return iter(self._queues[replica].get, None)


def training_feed(
    source: Source | Stream,
    pipeline: InputPipeline,
    strategy: Strategy,
    *,
    order: Order,
    first_step: int,
    micro_batches: int,
    seed: int,
) -> Feed:
    """Return an endless feed that gives `micro_batches` items for each step, from `first_step` on.

    Shares may differ in size by one, so no rows are added unless a step has fewer examples than shares, or the
    pipeline has length buckets.
    """
    padding = training_padding(source, pipeline, order, micro_batches * strategy.replicas)

    def positions_of(replica: int, batch_size: int) -> list[np.ndarray]:
        """For each micro-batch, the positions in the global batch that belong to the replica."""
        shares = np.array_split(np.arange(batch_size), micro_batches * strategy.replicas)
        return shares[replica :: strategy.replicas]

    def shares_of_step(replica: int, step: int, indices: np.ndarray, streamed_rows: Arrays) -> Iterator[Arrays]:
        for positions in positions_of(replica, len(indices)):
            real_rows = len(positions)
            if not real_rows:
                positions = np.zeros(1, np.int64)
            seeds = seed_pairs(seed, _EXAMPLE_SEED_STREAM, step, positions)
            if isinstance(source, Source):
                rows = pipeline.fetch(source, indices[positions], seeds, True)
            else:
                rows = _rows_at(streamed_rows, positions)
            share = _share(rows, indices[positions], positions, seeds, real_rows)
            yield padding.pad(share, indices) if padding else share

    def read_shares(replica: int) -> Iterator[Arrays]:
        for step in itertools.count(first_step):
            yield from shares_of_step(replica, step, order.examples(step), {})

    def read_stream() -> Iterator[_Round]:
        assert isinstance(source, Stream)
        batches = same_on_every_rank(_training_batches(source, order, first_step, seed), strategy)
        for step, rows in enumerate(batches, first_step):
            indices = np.arange(count_rows(rows))
            by_replica = [shares_of_step(replica, step, indices, rows) for replica in strategy.local_replicas]
            for shares in zip(*by_replica, strict=True):
                yield _Round(shares, len(indices))

    def share_size(replica: int) -> int | None:
        if order.batch_size is None:
            return padding.share_size if padding else None
        sizes = {len(positions) for positions in positions_of(replica, order.batch_size)}
        return sizes.pop() if len(sizes) == 1 else None

    if isinstance(source, Stream):
        return StreamFeed(source, pipeline, strategy, read_stream, share_size, training=True)
    return Feed(source, pipeline, strategy, read_shares, share_size, training=True)


def _training_batches(source: Stream, order: Order, first_step: int, seed: int) -> Iterator[Arrays]:
    """The global batches from `first_step` on."""
    if source.batches:
        return source.batches.read_epochs(first_step, seed)
    batch_size = order.batch_size or 1
    skipped = first_step * batch_size
    if source.length:
        skipped %= source.length
    return source.dataset.repeat().skip(skipped).batch(batch_size).prefetch(PREFETCHED_BATCHES).as_numpy_iterator()


def evaluation_feed(source: Source | Stream, batch_size: int, pipeline: InputPipeline, strategy: Strategy) -> Feed:
    """Return a feed of every example once. Rows of weight 0 pad it, so that all replicas get as many batches."""
    total = len(source)
    size = _evaluation_share(source, batch_size, strategy)
    global_rows = size * strategy.replicas
    padding = evaluation_padding(source, pipeline, global_rows)

    def read_source(replica: int) -> Iterator[Arrays]:
        assert isinstance(source, Source)
        # Examples of similar length go together, so that little is padded.
        by_length = None if source.lengths is None else np.argsort(source.lengths, kind="stable")
        for batch_number in range(count_evaluation_batches(source, batch_size, strategy)):
            start = (batch_number * strategy.replicas + replica) * size
            positions = np.minimum(start + np.arange(size), total - 1)
            indices = positions if by_length is None else by_length[positions]
            seeds = seed_pairs(indices)
            share = _share(pipeline.fetch(source, indices, seeds, False), indices, positions, seeds, total - start)
            if padding and by_length is not None:
                share = padding.pad(share, by_length[batch_number * global_rows :][:global_rows])
            yield share

    def read_stream() -> Iterator[_Round]:
        first_index = 0
        for rows in same_on_every_rank(read_through(source, global_rows), strategy):
            count = count_rows(rows)
            shares = []
            for replica in strategy.local_replicas:
                start = replica * size
                positions = np.minimum(start + np.arange(size), count - 1)
                indices = first_index + positions
                shares.append(_share(_rows_at(rows, positions), indices, positions, seed_pairs(indices), count - start))
            yield _Round(shares, count)
            first_index += count

    if isinstance(source, Stream):
        return StreamFeed(source, pipeline, strategy, read_stream, lambda _: size, training=False)
    return Feed(source, pipeline, strategy, read_source, lambda _: size, training=False)


def count_evaluation_batches(source: Source | Stream, batch_size: int, strategy: Strategy) -> int:
    """Return how many batches each replica gets from `evaluation_feed`, at the most."""
    if isinstance(source, Stream) and source.batches:
        return (source.batches.count or 0) * math.ceil(source.batches.size / (batch_size * strategy.replicas))
    return math.ceil(len(source) / (batch_size * strategy.replicas))


def _evaluation_share(source: Source | Stream, batch_size: int, strategy: Strategy) -> int:
    """The rows of each replica. A stream's own batches are never joined, since their shapes may differ."""
    most_rows = source.batches.size if isinstance(source, Stream) and source.batches else len(source)
    return min(batch_size, math.ceil(most_rows / strategy.replicas))


def one_example(
    source: Source | Stream, index: int, pipeline: InputPipeline, strategy: Strategy, training: bool = True
) -> Batch:
    """Return one example as a finished batch, without a word to any other rank. A stream gives its first."""
    share = _single_example(source, index, pipeline, training)
    (batches,) = Feed(source, pipeline, strategy, lambda _: iter([share]), lambda _: 1, training)
    return pipeline.finished(batches[0], training) if pipeline.finishes_in_step else batches[0]


def _single_example(source: Source | Stream, index: int, pipeline: InputPipeline, training: bool) -> Arrays:
    indices = np.array([index], np.int64)
    seeds = np.zeros((1, 2), np.int32)
    rows = pipeline.fetch(source, indices, seeds, training) if isinstance(source, Source) else first_rows(source)
    return _share(rows, indices, np.zeros(1, np.int64), seeds, real_rows=1)


def _rows_at(rows: Arrays, positions: np.ndarray) -> Arrays:
    return {key: column[positions] for key, column in rows.items()}


def _share(rows: Arrays, indices: np.ndarray, positions: np.ndarray, seeds: np.ndarray, real_rows: int) -> Arrays:
    """Add the engine's keys. The rows after the first `real_rows` are padding."""
    weight = (np.arange(len(indices)) < real_rows).astype(np.float32)
    return {**rows, "index": indices.astype(np.int64), "place": positions, "seed": seeds, "weight": weight}


def _cause(error: tf.errors.OpError) -> str:
    """The last line of a tf.data error that says something, without the names of graph nodes."""
    lines = [line.strip() for line in error.message.splitlines()]
    messages = [line for line in lines if line and not line.startswith("[[")]
    return messages[-1].rpartition("}} ")[2] if messages else type(error).__name__
