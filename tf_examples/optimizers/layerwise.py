"""LARS and LAMB, which give each layer its own rate so that very large batches train. Vectors keep the plain rate."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, Slots
from tf_examples.optimizers.settings import LambSettings, LarsSettings, is_vector
from tf_examples.optimizers.sgd import with_momentum
from tf_examples.optimizers.shardable import UNSHARDED, FusedRule, ShardableOptimizer, Shards


class Lars(ShardableOptimizer):
    """You, Gitman and Ginsburg, 2017, with the rate inside the momentum, as MLPerf has it."""

    def __init__(self, settings: LarsSettings, variables: Sequence[keras.Variable], shards: Shards = UNSHARDED) -> None:
        super().__init__(settings, Slots("momentum"), variables, shards)
        self.momentum = settings.momentum

    def direction(
        self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor
    ) -> tf.Tensor:
        settings = self.settings
        decay = settings.decay_for(variable)
        gradient = tf.convert_to_tensor(gradient)
        weight = tf.convert_to_tensor(variable)
        if not is_vector(variable):
            weight_norm = tf.norm(weight)
            gradient_norm = tf.norm(gradient)
            denominator = (gradient_norm + decay * weight_norm + settings.epsilon) / settings.trust_coefficient
            rate *= _trust_ratio(weight_norm, gradient_norm, denominator)

        step = rate * (self.shards.own(gradient) + decay * self.shards.own(weight))
        return with_momentum(self.slot("momentum", variable), step, momentum, settings.nesterov)


class Lamb(ShardableOptimizer):
    """You et al., 2019. Keras's own Lamb leaves the weight decay out of the trust ratio."""

    def __init__(self, settings: LambSettings, variables: Sequence[keras.Variable], shards: Shards = UNSHARDED) -> None:
        super().__init__(settings, Slots("momentum", "velocity"), variables, shards)
        self.momentum = settings.beta_1
        self.fused_rule = FusedRule("lamb", ["momentum", "velocity"], self._fused_scalars)

    def _fused_scalars(self, rate: tf.Tensor, beta_1: tf.Tensor) -> list[tf.Tensor | float]:
        beta_2 = tf.constant(self.settings.beta_2, tf.float32)
        step = tf.cast(self.keras_optimizer.iterations + 1, tf.float32)
        return [rate, beta_1, beta_2, float(self.settings.epsilon), 1 - beta_1**step, 1 - beta_2**step]

    def direction(
        self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor
    ) -> tf.Tensor:
        settings = self.settings
        gradient = self.shards.own(gradient)
        beta_2 = tf.constant(settings.beta_2, variable.dtype)
        step = tf.cast(self.keras_optimizer.iterations + 1, variable.dtype)
        # Both moments are corrected for having started at zero.
        mean = self.moving_average("momentum", variable, gradient, momentum) / (1 - momentum**step)
        mean_square = self.moving_average("velocity", variable, gradient**2, beta_2) / (1 - beta_2**step)
        decay = settings.decay_for(variable) * self.shards.own(variable)
        return mean / (tf.sqrt(mean_square) + settings.epsilon) + decay

    def move(self, variable: keras.Variable, direction: tf.Tensor, rate: tf.Tensor) -> None:
        if not is_vector(variable):
            direction_norm = tf.norm(direction)
            rate *= _trust_ratio(tf.norm(variable.value), direction_norm, direction_norm)
        variable.value.assign_sub(rate * direction)


def _trust_ratio(weight_norm: tf.Tensor, update_norm: tf.Tensor, denominator: tf.Tensor) -> tf.Tensor:
    """It is 1 for a layer whose weights or update are all zero."""
    return tf.where((weight_norm > 0) & (update_norm > 0), weight_norm / denominator, 1.0)
