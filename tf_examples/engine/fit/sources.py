"""Where batches come from. Keras's own adapters interpret the arguments, so `fit` takes whatever Keras takes."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.engine.checkpoint.files import checksum
from tf_examples.engine.fit.batches import Batch, Layout
from tf_examples.errors import UsageError

_ROWS_COMPARED = 512
_BYTES_COMPARED = 32 << 20


class Source(abc.ABC):
    """Data that can be read in batches, pass after pass.

    Attributes:
        layout: How a batch's tensors are nested.
        specs: The type of each of those tensors.
        length: The number of batches in a pass, where that is known.
        identity: JSON values that tell this data from other data, as far as is known without reading it.
        may_differ_between_ranks: Whether the ranks have to compare each batch.
    """

    layout: Layout
    specs: list[tf.TypeSpec]
    length: int | None
    identity: dict[str, Any]
    may_differ_between_ranks: bool

    @abc.abstractmethod
    def read(self, pass_number: int, start: int) -> Iterator[Batch]:
        """Return the batches of a pass, from the one numbered `start`."""

    def on_epoch_begin(self) -> None:  # noqa: B027
        """Tell the data that an epoch begins."""

    def on_epoch_end(self) -> None:  # noqa: B027
        """Tell the data that an epoch has ended."""


class Arrays(Source):
    """Dense arrays. The order of a pass follows from the seed and the pass's number, so resuming replays nothing."""

    may_differ_between_ranks = False

    def __init__(self, nested: Any, batch_size: int, shuffle: bool | str, seed: int) -> None:
        self.layout = Layout(nested)
        self._arrays = [np.asarray(leaf) for leaf in self.layout.flatten(nested)]
        self._examples = len(self._arrays[0])
        self._batch_size = batch_size
        self._shuffle = shuffle
        self._seed = seed
        self.length = math.ceil(self._examples / batch_size)
        self.specs = [tf.type_spec_from_value(leaf) for leaf in Batch(self._arrays, np.arange(1)).whole()]
        compared = np.linspace(0, self._examples - 1, min(self._examples, _ROWS_COMPARED)).astype(int)
        # Labels are small enough to be compared whole.
        small = [array for array in self._arrays if array.dtype != object and array.nbytes <= _BYTES_COMPARED]
        self.identity = {
            "examples": self._examples,
            "fingerprint": Batch(self._arrays, compared).fingerprint(),
            "checksum": checksum({str(number): array for number, array in enumerate(small)}),
            "batch_size": int(batch_size),
            "shuffle": shuffle,
        }

    def read(self, pass_number: int, start: int) -> Iterator[Batch]:
        generator = np.random.default_rng([self._seed, pass_number])
        # Keras's "batch" shuffles within each batch, which changes no gradient.
        is_shuffled = self._shuffle and self._shuffle != "batch"
        order = generator.permutation(self._examples) if is_shuffled else np.arange(self._examples)
        for first in range(start * self._batch_size, self._examples, self._batch_size):
            yield Batch(self._arrays, order[first : first + self._batch_size])


class Stream(Source):
    """A `tf.data.Dataset`, a `PyDataset`, a generator, or anything else that Keras reads from start to end."""

    may_differ_between_ranks = True

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self._dataset = adapter.get_tf_dataset()
        self._passes_opened = 0
        self.layout = Layout(self._dataset.element_spec)
        self.specs = self.layout.flatten(self._dataset.element_spec)
        self.length = adapter.num_batches
        _, targets, _ = keras.utils.unpack_x_y_sample_weight(self._dataset.element_spec)
        if any(spec.shape.rank == 0 for spec in [self.specs[0], *Layout(targets).flatten(targets)]):
            raise UsageError("the data set gives single examples, and `fit` takes batches; add `.batch(batch_size)`")
        self.identity = {"batches": self.length, "batch_size": private_apis.batch_size_of(self._dataset)}

    def read(self, pass_number: int, start: int) -> Iterator[Batch]:
        # A data set that reshuffles has a new order for each iterator, so a resumed run opens the earlier ones too.
        for _ in range(self._passes_opened, pass_number):
            iter(self._dataset)
        self._passes_opened = pass_number + 1
        for number, nested in enumerate(self._dataset):
            if number >= start:
                yield Batch(self.layout.flatten(nested))

    def on_epoch_begin(self) -> None:
        self._adapter.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self._adapter.on_epoch_end()


def open_source(
    data: tuple[Any, Any, Any],
    ranks: int,
    *,
    batch_size: int | None,
    steps: int | None,
    shuffle: bool | str = False,
    class_weight: Mapping[int, float] | None = None,
    seed: int = 0,
) -> Source:
    """Return the source of `data`, which is `(x, y, sample_weight)`. The keywords are those of Keras's `fit`."""
    x, y, sample_weight = _with_text_as_tensors(data)
    is_arrays = private_apis.are_keras_arrays((x, y, sample_weight))
    # Other data comes in its own order, and Keras would warn of its own default.
    shuffle = shuffle if is_arrays or _is_finite_py_dataset(x) else False
    try:
        adapter = private_apis.keras_data_adapter(x, y, sample_weight, batch_size, steps, shuffle, class_weight)
    except (ValueError, TypeError) as error:
        raise UsageError(str(error)) from error
    if isinstance(x, tf.data.Dataset) and private_apis.is_sharded(x) and ranks > 1:
        raise UsageError("the data set is sharded, but `fit` shares out each batch itself; take out `.shard(...)`")
    if adapter.num_batches == 0:
        raise UsageError("the data has no examples")
    if is_arrays:
        nested = private_apis.arrays_of_adapter(adapter)
        if all(leaf is None or isinstance(leaf, np.ndarray | tf.Tensor) for leaf in keras.tree.flatten(nested)):
            return Arrays(nested, adapter.batch_size, shuffle or False, seed)
    return Stream(adapter)


def split_off_validation(data: tuple[Any, Any, Any], share: float) -> tuple[Any, Any]:
    """Return `(x, y, sample_weight)` without its last `share` of examples, and those examples, as Keras cuts them."""
    try:
        return private_apis.keras_validation_split(_with_text_as_tensors(data), share)
    except ValueError as error:
        raise UsageError(f"validation_split: {error}") from error


def _is_finite_py_dataset(x: Any) -> bool:
    return isinstance(x, keras.utils.PyDataset) and x.num_batches is not None


def _with_text_as_tensors(data: tuple[Any, Any, Any]) -> Any:
    """Keras takes strings as tensors, but not as the fixed-width arrays that `np.array(["some", "text"])` makes."""

    def convert(leaf: Any) -> Any:
        is_text = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "US"
        return tf.constant(leaf.astype(object), tf.string) if is_text else leaf

    return tuple(keras.tree.map_structure(convert, part) for part in data)
