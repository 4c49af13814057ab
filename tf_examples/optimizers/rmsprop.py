"""RMSprop."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, Optimizer, read_rows, write_rows
from tf_examples.optimizers.settings import RMSpropSettings
from tf_examples.private_apis import second_moments


class RMSprop(Optimizer):
    """Keras's RMSprop, except that without momentum a sparse gradient touches only its own rows."""

    decays_through_l2 = True

    def __init__(self, settings: RMSpropSettings, variables: Sequence[keras.Variable]) -> None:
        keras_optimizer = keras.optimizers.RMSprop(
            rho=settings.rho,
            momentum=settings.momentum,
            epsilon=settings.epsilon,
            centered=settings.centered,
        )
        super().__init__(settings, keras_optimizer, variables)
        self._mean_squares = second_moments(keras_optimizer)

    def update(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor) -> None:
        is_plain = not (self.settings.momentum or self.settings.centered)
        if is_plain and isinstance(gradient, tf.IndexedSlices) and variable.dtype == "float32":
            self._update_rows(variable, gradient, rate)
        else:
            self.keras_optimizer.update_step(gradient, variable, rate)

    def _update_rows(self, variable: keras.Variable, gradient: tf.IndexedSlices, rate: tf.Tensor) -> None:
        """Keras would decay the averages of a whole embedding table at every step."""
        rho = self.settings.rho
        slot = self._mean_squares[self.index_of(variable)]
        mean_squares = rho * read_rows(slot, gradient.indices) + (1 - rho) * gradient.values**2
        write_rows(slot, gradient.indices, mean_squares)
        change = rate * gradient.values * tf.math.rsqrt(mean_squares + self.settings.epsilon)
        write_rows(variable, gradient.indices, read_rows(variable, gradient.indices) - change)
