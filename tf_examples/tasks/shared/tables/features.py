"""Turns encoded rows into a model's inputs. This is traced, so it is part of an exported model too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_examples.data.tables.schema import Schema
from tf_examples.tasks.base import Batch

# From a batch with `numbers` and `categories` to what a model is called with.
Features = Callable[[Batch], Any]


def scale_numbers(numbers: tf.Tensor, schema: Schema) -> tf.Tensor:
    """Standardise the numeric columns.

    Args:
        numbers: The raw values, with NaN for missing, [n, columns].
        schema: Has each column's scale.

    Returns:
        [n, 2 * columns]: the scaled values, with 0 for missing, and then a flag for each value that is missing.
    """
    columns = schema.numeric.values()
    takes_log = np.array([column.log for column in columns], bool)
    means = np.array([column.mean for column in columns])
    deviations = np.array([column.deviation for column in columns])

    signed_logs = tf.sign(numbers) * tf.math.log(1 + tf.abs(numbers))
    numbers = tf.where(takes_log, signed_logs, numbers)
    is_missing = tf.math.is_nan(numbers)
    scaled = tf.where(is_missing, 0.0, (numbers - means) / deviations)
    return tf.concat([scaled, tf.cast(is_missing, tf.float32)], axis=1)


class DenseFeatures:
    """One vector for each row: the scaled numbers, and then each category one-hot.

    Attributes:
        width: The length of the vector.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._category_sizes = [column.size for column in schema.categorical.values()]
        self.width = 2 * len(schema.numeric) + sum(self._category_sizes)

    def __call__(self, batch: Batch) -> tf.Tensor:
        """Return the vectors of a batch, [n, width]."""
        parts = [scale_numbers(batch["numbers"], self._schema)]
        for index, size in enumerate(self._category_sizes):
            parts.append(tf.one_hot(batch["categories"][:, index], size))
        return tf.concat(parts, axis=1)
