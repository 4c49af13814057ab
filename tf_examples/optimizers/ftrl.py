"""Follow the regularised leader."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, Optimizer, Slots, read_rows, write_rows
from tf_examples.optimizers.settings import FtrlSettings


class Ftrl(Optimizer):
    """McMahan et al., 2013, without the L1 term. Unlike Keras's, a sparse gradient touches only its own rows."""

    decays_through_l2 = True

    def __init__(self, settings: FtrlSettings, variables: Sequence[keras.Variable]) -> None:
        super().__init__(settings, Slots("accumulator"), variables)

    def update(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor) -> None:
        if not isinstance(gradient, tf.IndexedSlices):
            gradient = tf.IndexedSlices(gradient, indices=tf.range(variable.shape[0]))
        accumulator = self.keras_optimizer.slots["accumulator"][self.index_of(variable)]
        sum_of_squares = read_rows(accumulator, gradient.indices) + gradient.values**2
        write_rows(accumulator, gradient.indices, sum_of_squares)
        # Without the L1 term, the proximal step comes to this.
        change = rate * gradient.values * tf.math.rsqrt(sum_of_squares + self.settings.initial_accumulator)
        write_rows(variable, gradient.indices, read_rows(variable, gradient.indices) - change)
