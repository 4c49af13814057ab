"""RMSprop."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, TableGradient, read_rows, write_rows
from tf_examples.optimizers.settings import RMSpropSettings
from tf_examples.optimizers.shardable import UNSHARDED, FusedRule, ShardableOptimizer, Shards


class RMSprop(ShardableOptimizer):
    """Keras's RMSprop, except that without momentum a sparse gradient touches only its own rows."""

    decays_through_l2 = True

    def __init__(
        self, settings: RMSpropSettings, variables: Sequence[keras.Variable], shards: Shards = UNSHARDED
    ) -> None:
        keras_optimizer = keras.optimizers.RMSprop(
            rho=settings.rho,
            momentum=settings.momentum,
            epsilon=settings.epsilon,
            centered=settings.centered,
        )
        super().__init__(settings, keras_optimizer, variables, shards)
        self.momentum = settings.momentum or None
        self.skips_unused_rows = not (settings.momentum or settings.centered)
        if settings.momentum and not settings.centered:
            self.fused_rule = FusedRule("rmsprop", ["momentum", "velocity"], self._fused_scalars)

    def _fused_scalars(self, rate: tf.Tensor, momentum: tf.Tensor) -> list[tf.Tensor | float]:
        return [rate, momentum, float(self.settings.rho), float(self.settings.epsilon)]

    def direction(
        self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor
    ) -> tf.Tensor:
        rho = tf.constant(self.settings.rho, variable.dtype)
        if isinstance(gradient, TableGradient):
            is_used = tf.reshape(gradient.is_used, [-1] + [1] * (len(variable.shape) - 1))
            rho = self.shards.own(tf.broadcast_to(tf.where(is_used, rho, 1), variable.shape))
            gradient = gradient.values
        gradient = self.shards.own(gradient)

        mean_square = self.moving_average("velocity", variable, gradient**2, rho)
        if self.settings.centered:
            mean_square -= self.moving_average("gradient", variable, gradient, rho) ** 2
        step = tf.math.divide_no_nan(rate * gradient, tf.sqrt(mean_square + self.settings.epsilon))
        if self.momentum:
            slot = self.slot("momentum", variable)
            step += momentum * tf.convert_to_tensor(slot)
            slot.value.assign(step)
        return step

    def update_whole(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor) -> None:
        if self.skips_unused_rows and isinstance(gradient, tf.IndexedSlices):
            self._update_rows(variable, gradient, tf.cast(rate, variable.dtype))
        else:
            super().update_whole(variable, gradient, rate, momentum)

    def _update_rows(self, variable: keras.Variable, gradient: tf.IndexedSlices, rate: tf.Tensor) -> None:
        """Keras would decay the averages of a whole embedding table at every step."""
        rho = self.settings.rho
        slot = self.slot("velocity", variable)
        mean_squares = rho * read_rows(slot, gradient.indices) + (1 - rho) * gradient.values**2
        write_rows(slot, gradient.indices, mean_squares)
        change = rate * gradient.values * tf.math.rsqrt(mean_squares + self.settings.epsilon)
        write_rows(variable, gradient.indices, read_rows(variable, gradient.indices) - change)
