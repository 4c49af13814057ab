"""Pads each share of a batch to the shape of its length bucket, so that a device compiles only a few shapes.

The examples of a step stay the same. Only padding is added: zeros along the length, and rows of weight 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tf_examples.config.recipe import Recipe
from tf_examples.data.buckets import bucket_limits
from tf_examples.data.order import LengthOrder, Order, padded_length
from tf_examples.data.source import Arrays, Source, Stream
from tf_examples.errors import UsageError
from tf_examples.tasks.pipeline import InputPipeline

DEFAULT_BUCKETS = 6


def wanted_buckets(recipe: Recipe, split: Source | Stream, compiles: bool) -> int | Sequence[int]:
    """Return the value for `InputPipeline.length_buckets`. `compiles` says whether each new shape is compiled."""
    if not (isinstance(split, Source) and split.ragged and split.lengths is not None):
        if recipe.length_buckets:
            raise UsageError(f"length_buckets is set, but the examples of {recipe.task} have no lengths to pad")
        return 0
    if recipe.length_buckets is None:
        return DEFAULT_BUCKETS if compiles else 0
    return recipe.length_buckets


class Padding:
    """The buckets of one split.

    Args:
        source: The split. It has `lengths`.
        pipeline: Says how long each key may get, and what it is padded with.
        wanted: As for `bucket_limits`.
        lengths: The length of each batch that may occur, [batches].
        rows: The rows of the largest share of each, [batches]. With None, shares keep their rows.
        training: Whether the batches are for training.
    """

    def __init__(
        self,
        source: Source,
        pipeline: InputPipeline,
        wanted: int | Sequence[int],
        lengths: np.ndarray,
        rows: np.ndarray | None,
        training: bool,
    ) -> None:
        assert source.lengths is not None
        self._lengths = source.lengths
        self._values = pipeline.padding_values
        self._limits = bucket_limits(lengths, np.ones_like(lengths) if rows is None else rows, wanted)
        bucket_of_batch = np.searchsorted(self._limits, lengths)
        self._rows = []
        self._key_lengths = []
        for bucket, limit in enumerate(self._limits):
            self._rows.append(0 if rows is None else int(rows[bucket_of_batch == bucket].max()))
            longest = pipeline.longest(source, np.flatnonzero(self._lengths <= limit), training)
            self._key_lengths.append({key: int(padded_length(np.array(size))) for key, size in longest.items()})

    @property
    def share_size(self) -> int | None:
        """The rows of every padded share, or None if that varies."""
        sizes = set(self._rows)
        return sizes.pop() if len(sizes) == 1 and 0 not in sizes else None

    def pad(self, share: Arrays, global_batch: np.ndarray) -> Arrays:
        """Pad a share. The bucket follows from the examples of the global batch, so all replicas get the same shape."""
        bucket = np.searchsorted(self._limits, self._lengths[global_batch].max())
        count = len(share["weight"])
        positions = np.arange(max(count, self._rows[bucket]))
        # The last example fills the further rows, since a row of zeros might give NaN.
        padded = {key: values[np.minimum(positions, count - 1)] for key, values in share.items()}
        padded["weight"][count:] = 0
        # A source may name a ragged key that only some data sets have.
        for key in self._key_lengths[bucket].keys() & padded.keys():
            length = self._key_lengths[bucket][key]
            widths = [(0, 0)] * padded[key].ndim
            widths[1] = (0, max(0, length - padded[key].shape[1]))
            padded[key] = np.pad(padded[key], widths, constant_values=self._values.get(key, 0))
        return padded


def training_padding(source: Source | Stream, pipeline: InputPipeline, order: Order, shares: int) -> Padding | None:
    """Return the buckets of training, if there are any. Each step is divided into `shares` parts."""
    if not (pipeline.length_buckets and isinstance(source, Source) and source.lengths is not None):
        return None
    if not isinstance(order, LengthOrder):
        # Its batches are all equally large, and any example may be the longest of one.
        return Padding(source, pipeline, pipeline.length_buckets, padded_length(source.lengths), None, training=True)
    lengths, examples = order.batch_shapes()
    rows = (examples + shares - 1) // shares
    return Padding(source, pipeline, pipeline.length_buckets, lengths, rows, training=True)


def evaluation_padding(source: Source | Stream, pipeline: InputPipeline, global_rows: int) -> Padding | None:
    """Return the buckets of an evaluation, whose batches take `global_rows` examples each from the shortest up."""
    wanted = pipeline.length_buckets
    if not (wanted and isinstance(source, Source) and source.lengths is not None):
        return None
    if isinstance(wanted, int):
        wanted = math.ceil(wanted / 2)  # an evaluation is short, so it repays fewer compilations
    lengths = np.maximum.reduceat(np.sort(source.lengths), np.arange(0, len(source), global_rows))
    return Padding(source, pipeline, wanted, padded_length(lengths), None, training=False)
