"""Follow the regularised leader."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, Slots, read_rows, write_rows
from tf_examples.optimizers.settings import FtrlSettings
from tf_examples.optimizers.shardable import UNSHARDED, ShardableOptimizer, Shards


class Ftrl(ShardableOptimizer):
    """McMahan et al., 2013, without the L1 term. Unlike Keras's, a sparse gradient touches only its own rows."""

    decays_through_l2 = True

    def __init__(self, settings: FtrlSettings, variables: Sequence[keras.Variable], shards: Shards = UNSHARDED) -> None:
        super().__init__(settings, Slots("accumulator"), variables, shards)

    def direction(
        self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor
    ) -> tf.Tensor:
        gradient = self.shards.own(gradient)
        accumulator = self.slot("accumulator", variable)
        sum_of_squares = tf.convert_to_tensor(accumulator) + gradient**2
        accumulator.value.assign(sum_of_squares)
        return self._change(gradient, sum_of_squares, rate)

    def update_whole(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor) -> None:
        if not isinstance(gradient, tf.IndexedSlices):
            super().update_whole(variable, gradient, rate, momentum)
            return
        accumulator = self.slot("accumulator", variable)
        sum_of_squares = read_rows(accumulator, gradient.indices) + gradient.values**2
        write_rows(accumulator, gradient.indices, sum_of_squares)
        change = self._change(gradient.values, sum_of_squares, rate)
        write_rows(variable, gradient.indices, read_rows(variable, gradient.indices) - change)

    def _change(self, gradient: tf.Tensor, sum_of_squares: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        """Without the L1 term, the proximal step comes to this."""
        return rate * gradient * tf.math.rsqrt(sum_of_squares + self.settings.initial_accumulator)
