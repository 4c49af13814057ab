"""The inputs of Wide & Deep: an id for each category, for each number's bucket, and for each cross of those."""

from __future__ import annotations

import itertools

import numpy as np
import tensorflow as tf

from tf_examples.data.delimited import column_key
from tf_examples.data.tables.schema import Schema
from tf_examples.errors import UsageError, suggest
from tf_examples.tasks.base import Batch
from tf_examples.tasks.click_prediction.config import ClickPredictionRecipe
from tf_examples.tasks.shared.tables.features import scale_numbers

# Two primes for a polynomial hash, small enough that no product leaves int64.
_HASH_MULTIPLIER = 1_000_003
_HASH_MODULUS = 2**31 - 1


class WideDeepFeatures:
    """Turns encoded rows into the three inputs of `models.WideDeep`.

    Attributes:
        id_counts: The number of ids of each categorical column, and then of each numeric column that has buckets.
        number_count: The width of the model's `numbers`.
        wide_size: The number of ids of the wide part, in which each column and each cross has a range of its own.
    """

    def __init__(self, recipe: ClickPredictionRecipe, schema: Schema) -> None:
        self._schema = schema
        self.id_counts = _id_counts(schema)
        if not self.id_counts:
            raise UsageError("the table has no categories, so the wide part needs buckets: set data.quantiles")
        self._cross_buckets = recipe.cross_buckets
        if recipe.crosses is None:
            self._crosses = _smallest_pairs(schema, recipe.automatic_crosses)
        else:
            self._crosses = _named_crosses(recipe.crosses, self.id_counts)

        # A constant 1, and for each column its value and whether that is missing.
        self.number_count = 1 + 2 * len(schema.numeric)
        range_sizes = list(self.id_counts.values())
        range_sizes += [recipe.cross_buckets for _ in self._crosses]
        self.wide_size = sum(range_sizes)
        self._range_starts = np.cumsum([0, *range_sizes[:-1]]).astype(np.int32)

    def __call__(self, batch: Batch) -> Batch:
        """Return `numbers`, [n, number_count], `deep_ids`, [n, columns], and `wide_ids`, [n, columns + crosses]."""
        ids = self._ids_by_column(batch)
        column_ids = list(ids.values())
        cross_ids = []
        for cross in self._crosses:
            cross_ids.append(_hash_together([ids[name] for name in cross], self._cross_buckets))
        scaled = scale_numbers(batch["numbers"], self._schema)
        return {
            # The constant 1 in front gives the wide part its bias.
            "numbers": tf.pad(scaled, [[0, 0], [1, 0]], constant_values=1),
            "deep_ids": tf.stack(column_ids, axis=1),
            "wide_ids": tf.stack(column_ids + cross_ids, axis=1) + self._range_starts,
        }

    def _ids_by_column(self, batch: Batch) -> dict[str, tf.Tensor]:
        ids = {}
        for index, name in enumerate(self._schema.categorical):
            ids[name] = batch["categories"][:, index]
        for index, (name, column) in enumerate(self._schema.numeric.items()):
            if column.edges:
                ids[name] = _bucket_ids(batch["numbers"][:, index, None], column.edges)
        return ids


def _id_counts(schema: Schema) -> dict[str, int]:
    counts = {name: column.size for name, column in schema.categorical.items()}
    for name, column in schema.numeric.items():
        if column.edges:
            # One bucket from each edge up, one below the first edge, and one for missing.
            counts[name] = len(column.edges) + 2
    return counts


def _smallest_pairs(schema: Schema, count: int) -> list[list[str]]:
    """Return the `count` pairs of categorical columns that have the fewest combinations of values."""

    def combinations(pair: tuple[str, str]) -> int:
        first, second = pair
        return schema.categorical[first].size * schema.categorical[second].size

    pairs = sorted(itertools.combinations(schema.categorical, 2), key=combinations)
    return [list(pair) for pair in pairs[:count]]


def _named_crosses(crosses: list[list[str]], id_counts: dict[str, int]) -> list[list[str]]:
    checked = []
    for cross in crosses:
        keys = [column_key(name) for name in cross]
        unknown = [key for key in keys if key not in id_counts]
        if unknown:
            hint = suggest(unknown[0], id_counts)
            raise UsageError(f"crosses: {unknown[0]} is no category, and no number with data.quantiles; {hint}")
        if keys:
            checked.append(keys)
    return checked


def _bucket_ids(values: tf.Tensor, edges: list[float]) -> tf.Tensor:
    """Count the edges that each of `values`, [n, 1], reaches. NaN reaches not even minus infinity, and gets id 0."""
    reached = values >= np.array([-np.inf, *edges], np.float32)
    return tf.reduce_sum(tf.cast(reached, tf.int32), axis=1)


def _hash_together(columns: list[tf.Tensor], buckets: int) -> tf.Tensor:
    """Return a bucket, [n], for each row's combination of ids. Stored models depend on this arithmetic."""
    hashed = 0
    for ids in columns:
        hashed = (hashed * _HASH_MULTIPLIER + tf.cast(ids, tf.int64)) % _HASH_MODULUS
    hashed = hashed * _HASH_MULTIPLIER % _HASH_MODULUS
    return tf.cast(hashed % buckets, tf.int32)
