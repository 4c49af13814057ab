"""A global batch: how it is cut into the replicas' shares, compared between ranks, and sent to them."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.errors import UsageError

# A NumPy array, or a dense, ragged or sparse tensor.
Leaf = Any

_VALUES_COMPARED_IN_A_ROW = 256


class Layout:
    """How the tensors of a batch are nested, such as `({"image": ..., "age": ...}, labels)`."""

    def __init__(self, nested: Any) -> None:
        self._template = keras.tree.map_structure(lambda _: None, nested)
        self._is_given = [not _is_none(leaf) for leaf in keras.tree.flatten(nested)]

    def __repr__(self) -> str:
        return f"Layout({self._template}, {self._is_given})"

    def flatten(self, nested: Any) -> list[Leaf]:
        """Return the leaves that are not None."""
        return [leaf for leaf, is_given in zip(keras.tree.flatten(nested), self._is_given, strict=True) if is_given]

    def pack(self, leaves: Sequence[Leaf]) -> Any:
        """Undo `flatten`."""
        remaining = iter(leaves)
        flat = [next(remaining) if is_given else None for is_given in self._is_given]
        return keras.tree.pack_sequence_as(self._template, flat)


def _is_none(leaf: Any) -> bool:
    """tf.data has no None, so Keras puts an empty optional in its place."""
    return leaf is None or isinstance(leaf, tf.experimental.Optional | tf.OptionalSpec)


@dataclass(frozen=True)
class Batch:
    """The examples of one step, over all replicas.

    Attributes:
        leaves: The batch's tensors, or the whole arrays that `indices` picks from.
        indices: The rows of this batch, [rows]. A rank then copies only the rows that it trains on.
    """

    leaves: Sequence[Leaf]
    indices: np.ndarray | None = None

    @property
    def rows(self) -> int:
        """The number of examples."""
        return int(self.leaves[0].shape[0]) if self.indices is None else len(self.indices)

    def shapes(self) -> tuple[tuple[int | None, ...], ...]:
        """Return the shape of each tensor."""
        if self.indices is None:
            return tuple(tuple(leaf.shape) for leaf in self.leaves)
        return tuple((len(self.indices), *leaf.shape[1:]) for leaf in self.leaves)

    def whole(self) -> list[Leaf]:
        """Return the tensors with all their rows."""
        if self.indices is None:
            return list(self.leaves)
        return [tf.constant(leaf[self.indices]) for leaf in self.leaves]

    def share(self, replica: int, replicas: int) -> list[Leaf]:
        """Return a replica's rows. One that has none gets a copy of the first row, which the step gives no weight."""
        start = replica * (self.rows // replicas) + min(replica, self.rows % replicas)
        count = rows_of_replica(self.rows, replica, replicas)
        rows = slice(start, start + count) if count else slice(0, 1)
        if self.indices is not None:
            return Batch(self.leaves, self.indices[rows]).whole()
        if any(leaf.shape.rank and leaf.shape[0] != self.rows for leaf in self.leaves):
            shapes = ", ".join(str(list(shape)) for shape in self.shapes())
            raise UsageError(f"a batch cannot be shared, because its tensors differ in their first axis: {shapes}")
        return [_take(leaf, rows) for leaf in self.leaves]

    def fingerprint(self) -> int:
        """Return a checksum of the shapes and of a sample of each row, which is enough to tell examples apart."""
        value = zlib.crc32(repr(self.shapes()).encode())
        for leaf in self.leaves:
            for part in tf.nest.flatten(leaf, expand_composites=True):
                value = zlib.crc32(_sample_of(np.asarray(part), self.indices), value)
        return value


def rows_of_replica(rows: Any, replica: int, replicas: int) -> Any:
    """Return how many of a batch's `rows`, a number or a tensor, go to a replica. The first replicas get the rest."""
    return (rows + replicas - 1 - replica) // replicas


def stacked(batches: Sequence[Batch]) -> list[tf.Tensor]:
    """Return the tensors of batches that have the same shapes, each as [batches, rows, ...]."""
    if batches[0].indices is None:
        return [tf.stack(leaves) for leaves in zip(*(batch.leaves for batch in batches), strict=True)]
    return Batch(batches[0].leaves, np.array([batch.indices for batch in batches])).whole()


def sent_by_chief(batch: Batch | None, specs: Sequence[tf.TypeSpec], strategy: Strategy) -> Batch:
    """Return rank 0's batch on every rank. What the others pass is not used."""
    message = b""
    if strategy.is_chief and batch:
        parts = tf.nest.flatten(list(batch.leaves), expand_composites=True)
        message = tf.io.serialize_tensor([tf.io.serialize_tensor(part) for part in parts]).numpy()
    encoded = tf.io.parse_tensor(strategy.broadcast(message), tf.string)
    part_specs = tf.nest.flatten(list(specs), expand_composites=True)
    parts = [tf.io.parse_tensor(text, spec.dtype) for text, spec in zip(encoded, part_specs, strict=True)]
    return Batch(tf.nest.pack_sequence_as(list(specs), parts, expand_composites=True))


def _take(leaf: Leaf, rows: slice) -> Leaf:
    if isinstance(leaf, tf.SparseTensor):
        start = [rows.start] + [0] * (leaf.shape.rank - 1)
        return tf.sparse.slice(leaf, start, [rows.stop - rows.start, *leaf.shape[1:]])
    return leaf[rows] if leaf.shape.rank else leaf


def _sample_of(array: np.ndarray, indices: np.ndarray | None) -> bytes:
    rows = np.atleast_1d(array) if indices is None else array[indices]
    if not rows.size:
        return b""
    table = rows.reshape(len(rows), -1)
    sample = table[:, :: -(-table.shape[1] // _VALUES_COMPARED_IN_A_ROW)]
    return b"\0".join(sample.ravel()) if sample.dtype == object else sample.tobytes()
