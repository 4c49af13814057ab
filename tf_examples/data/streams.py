"""A caller's data that has no random access to its examples: `tf.data`, `keras.utils.PyDataset` and generators."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_examples.data.nested import as_array, keyed_example, lists_as_tuples
from tf_examples.data.order import permutation
from tf_examples.data.source import Arrays, Batches, Shape, Stream, digest
from tf_examples.errors import UsageError
from tf_examples.private_apis import was_batched

# A `tf.data.Dataset` of unknown length is counted, and taken to be endless if it reaches this.
MAX_COUNTED_EXAMPLES = 10_000_000
# How much of an endless stream is read to learn what it holds.
ENDLESS_BATCHES = 40
_PREFETCHED_BATCHES = 2
_SHAPES_AT_ONCE = 256

# For each key, the shape of one batch.
_BatchShapes = Mapping[str, Sequence[int]]


class _Survey(NamedTuple):
    """What one pass over the batches shows. In `shapes`, which are an example's, an axis that varied is None."""

    examples: int
    batches: int
    largest_batch: int
    shapes: dict[str, Shape]


def stream_of_dataset(dataset: tf.data.Dataset) -> Stream:
    """Wrap a data set of examples or of batches."""

    def keyed(*example: Any) -> dict[str, Any]:
        fields = keyed_example(example[0] if len(example) == 1 else example)
        return {key: _without_float64(value) for key, value in fields.items()}

    _check_structure(dataset.element_spec)
    dataset = dataset.map(tf.autograph.experimental.do_not_convert(keyed))
    if not _has_batches(dataset):
        length = _length_of(dataset)
        return Stream(dataset, length, _fingerprint(dataset, length))

    is_endless = dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    survey = _survey(_shapes_of_batches(dataset.take(ENDLESS_BATCHES) if is_endless else dataset))
    is_endless = bool(is_endless) or survey.examples >= MAX_COUNTED_EXAMPLES
    length = None if is_endless else survey.examples
    shapes = {key: _with_open_length(shape, dataset.element_spec[key]) for key, shape in survey.shapes.items()}
    batches = _DatasetBatches(dataset, None if is_endless else survey.batches, survey.largest_batch, shapes)
    examples = dataset.unbatch()
    return Stream(examples, length, _fingerprint(examples, length), batches)


def stream_of_py_dataset(dataset: keras.utils.PyDataset) -> Stream:
    """Wrap a `PyDataset`. It is read once, to count its examples."""
    count = dataset.num_batches
    surveyed = _read_ahead(dataset, range(ENDLESS_BATCHES if count is None else count))
    survey = _survey(map(_shapes_of, surveyed))
    length = None if count is None else survey.examples
    batches = _PyDatasetBatches(dataset, count, survey.largest_batch, survey.shapes)
    return Stream(None, length, digest(length, list(survey.shapes)), batches)


def stream_of_generator(generator: Iterator[Any]) -> Stream:
    """Wrap an iterator of batches. It cannot start again, so it is taken to be endless, unless it is short."""
    rest = map(_as_rows, generator)
    head = list(itertools.islice(rest, ENDLESS_BATCHES))
    survey = _survey(map(_shapes_of, head))
    has_ended = len(head) < ENDLESS_BATCHES
    length = survey.examples if has_ended else None
    batches = _GeneratedBatches(head, itertools.cycle(head) if has_ended else rest, survey, has_ended)
    return Stream(None, length, digest(length, list(survey.shapes)), batches)


class _DatasetBatches(Batches):
    def __init__(self, dataset: tf.data.Dataset, count: int | None, size: int, shapes: dict[str, Shape]) -> None:
        super().__init__(count, size, shapes)
        self._dataset = dataset

    def read_once(self) -> Iterator[Arrays]:
        return self._dataset.as_numpy_iterator()

    def read_epochs(self, first_step: int, seed: int) -> Iterator[Arrays]:
        skipped = first_step % self.count if self.count else first_step
        return self._dataset.repeat().skip(skipped).prefetch(_PREFETCHED_BATCHES).as_numpy_iterator()


class _PyDatasetBatches(Batches):
    def __init__(self, dataset: keras.utils.PyDataset, count: int | None, size: int, shapes: dict[str, Shape]) -> None:
        super().__init__(count, size, shapes)
        self._dataset = dataset

    def read_once(self) -> Iterator[Arrays]:
        return _read_ahead(self._dataset, itertools.count() if self.count is None else range(self.count))

    def read_epochs(self, first_step: int, seed: int) -> Iterator[Arrays]:
        """As in `fit`, the batches of each epoch come in a new order."""
        if self.count is None:
            yield from _read_ahead(self._dataset, itertools.count(first_step))
            return
        first_epoch, skipped = divmod(first_step, self.count)
        for epoch in itertools.count(first_epoch):
            self._dataset.on_epoch_begin()
            yield from _read_ahead(self._dataset, permutation(self.count, seed, epoch)[skipped:].tolist())
            self._dataset.on_epoch_end()
            skipped = 0


class _GeneratedBatches(Batches):
    def __init__(self, head: list[Arrays], rest: Iterator[Arrays], survey: _Survey, has_ended: bool) -> None:
        super().__init__(survey.batches if has_ended else None, survey.largest_batch, survey.shapes)
        self._head = head
        self._rest = rest

    def read_once(self) -> Iterator[Arrays]:
        """Only the first batches, so that looking at the data takes none away from training."""
        return iter(self._head)

    def read_epochs(self, first_step: int, seed: int) -> Iterator[Arrays]:
        return itertools.islice(itertools.chain(self._head, self._rest), first_step, None)


def _read_ahead(dataset: keras.utils.PyDataset, numbers: Iterable[int]) -> Iterator[Arrays]:
    """The batches with these numbers, in their order, read by the data set's `workers` as threads."""
    workers = max(1, dataset.workers)
    pending: collections.deque[Future[Any]] = collections.deque()
    with ThreadPoolExecutor(workers) as pool:
        for number in numbers:
            pending.append(pool.submit(dataset.__getitem__, number))
            if len(pending) > workers:
                yield _as_rows(pending.popleft().result())
        while pending:
            yield _as_rows(pending.popleft().result())


def _as_rows(batch: Any) -> Arrays:
    return {key: as_array(value, key) for key, value in keyed_example(lists_as_tuples(batch)).items()}


def _shapes_of(rows: Arrays) -> _BatchShapes:
    return {key: values.shape for key, values in rows.items()}


def _shapes_of_batches(dataset: tf.data.Dataset) -> Iterator[_BatchShapes]:
    """Only the shapes leave the graph, and many at a time."""
    shapes = dataset.map(lambda batch: tf.nest.map_structure(tf.shape, batch))
    for block in shapes.batch(_SHAPES_AT_ONCE).as_numpy_iterator():
        for values in zip(*(rows.tolist() for rows in block.values()), strict=True):
            yield dict(zip(block, values, strict=True))


def _survey(batches: Iterable[_BatchShapes]) -> _Survey:
    sizes: list[int] = []
    examples = 0
    shapes: dict[str, Shape] = {}
    for batch in batches:
        lengths = {key: shape[0] if shape else None for key, shape in batch.items()}
        size, *others = set(lengths.values())
        if others or size is None:
            raise UsageError(f"data: the arrays of batch {len(sizes)} should have one length, and have {lengths}")
        for key, shape in batch.items():
            earlier = shapes.get(key, shape[1:])
            shapes[key] = tuple(new if new == old else None for new, old in zip(shape[1:], earlier, strict=True))
        sizes.append(size)
        examples += size
        if examples >= MAX_COUNTED_EXAMPLES:
            break
    return _Survey(examples, len(sizes), max(sizes, default=0), shapes)


def _with_open_length(shape: Shape, spec: tf.TensorSpec) -> Shape:
    """Padded tokens may all reach one length in this pass, and fall short of it after the next shuffle."""
    are_padded_tokens = spec.shape.rank == 2 and spec.shape[1] is None and not spec.dtype.is_floating
    return (None,) if are_padded_tokens and shape != (1,) else shape


def _check_structure(element_spec: Any) -> None:
    """Inside `map`, TensorFlow would wrap these errors in one of its own."""
    for key, spec in keyed_example(element_spec).items():
        if not isinstance(spec, tf.TensorSpec):
            raise UsageError(
                f"data: `{key}` should be a dense tensor, and is a {type(spec).__name__}; "
                "use `padded_batch`, `to_tensor()` or `tf.sparse.to_dense`"
            )


def _has_batches(dataset: tf.data.Dataset) -> bool:
    """With `drop_remainder` the first axis is fixed, and only the data set's history tells a batch from an example."""
    shapes = [spec.shape for spec in dataset.element_spec.values()]
    if all(shape.rank and shape[0] is None for shape in shapes):
        return True
    return was_batched(dataset) and all(shape.rank != 0 for shape in shapes)


def _fingerprint(examples: tf.data.Dataset, length: int | None) -> str:
    shapes = {key: spec.shape for key, spec in examples.element_spec.items()}
    return digest(length, str(shapes))


def _without_float64(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor, tf.float32) if tensor.dtype == tf.float64 else tensor


def _length_of(dataset: tf.data.Dataset) -> int | None:
    """None if it has no end."""
    length = int(dataset.cardinality())
    if length == tf.data.UNKNOWN_CARDINALITY:
        length = int(dataset.take(MAX_COUNTED_EXAMPLES).reduce(0, lambda count, _: count + 1))
    return None if length in (tf.data.INFINITE_CARDINALITY, MAX_COUNTED_EXAMPLES) else length
