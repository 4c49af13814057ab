"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, GradientPairs
from tf_examples.optimizers.settings import AdamSettings
from tf_examples.optimizers.shardable import UNSHARDED, FusedRule, ShardableOptimizer, Shards


class _Coefficients(NamedTuple):
    """The scalars of one step, which all variables share."""

    rate: tf.Tensor
    beta_1: tf.Tensor
    beta_2: tf.Tensor
    epsilon: tf.Tensor
    beta_1_power: tf.Tensor
    beta_2_power: tf.Tensor

    def corrected_rate(self) -> tf.Tensor:
        """The rate, corrected for the moments' having started at zero."""
        return self.rate * tf.sqrt(1 - self.beta_2_power) / (1 - self.beta_1_power)


class Adam(ShardableOptimizer):
    """Keras's Adam. Where it can, it takes one fused op for each variable, where Keras takes a dozen."""

    decays_through_l2 = True

    def __init__(self, settings: AdamSettings, variables: Sequence[keras.Variable], shards: Shards = UNSHARDED) -> None:
        adam = keras.optimizers.Adam(
            beta_1=settings.beta_1, beta_2=settings.beta_2, epsilon=settings.epsilon, amsgrad=settings.amsgrad
        )
        super().__init__(settings, adam, variables, shards)
        self.momentum = settings.beta_1
        self._has_fused_op = shards.count == 1 and not settings.amsgrad
        if not settings.amsgrad:
            self.fused_rule = FusedRule("adam", ["momentum", "velocity"], self._fused_scalars)

    def direction(
        self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor
    ) -> tf.Tensor:
        coefficients = self._coefficients(rate, momentum)
        gradient = self.shards.own(gradient)
        mean = self.moving_average("momentum", variable, gradient, coefficients.beta_1)
        mean_square = self.moving_average("velocity", variable, gradient**2, coefficients.beta_2)
        if self.settings.amsgrad:
            largest = self.slot("hat", variable)  # Keras calls it `velocity_hat`
            mean_square = tf.maximum(largest, mean_square)
            largest.value.assign(mean_square)
        return coefficients.corrected_rate() * mean / (tf.sqrt(mean_square) + coefficients.epsilon)

    def move(self, variable: keras.Variable, direction: tf.Tensor, rate: tf.Tensor) -> None:
        self._decay(variable, rate)
        variable.value.assign_sub(direction)

    def update_each(self, gradients: GradientPairs, rate: tf.Tensor, momentum: tf.Tensor) -> None:
        coefficients = self._coefficients(rate, momentum)
        for variable, gradient in gradients:
            if self._has_fused_op and variable.dtype == "float32":
                self._decay(variable, rate)
                self._fused_update(variable, gradient, coefficients)
            else:
                self.update_whole(variable, gradient, rate, momentum)

    def _fused_scalars(self, rate: tf.Tensor, beta_1: tf.Tensor) -> list[tf.Tensor]:
        coefficients = self._coefficients(rate, beta_1)
        return [rate, beta_1, coefficients.beta_2, coefficients.epsilon, coefficients.corrected_rate()]

    def _decays(self, variable: keras.Variable) -> bool:
        return not self.decays_through_l2 and self.settings.decay_for(variable) > 0

    def _decay(self, variable: keras.Variable, rate: tf.Tensor) -> None:
        if self._decays(variable):
            variable.value.assign(variable.value * (1 - rate * self.settings.weight_decay))

    def _coefficients(self, rate: tf.Tensor, beta_1: tf.Tensor) -> _Coefficients:
        beta_2 = tf.constant(self.settings.beta_2, rate.dtype)
        epsilon = tf.constant(self.settings.epsilon, rate.dtype)
        step = tf.cast(self.keras_optimizer.iterations + 1, rate.dtype)
        return _Coefficients(rate, beta_1, beta_2, epsilon, beta_1**step, beta_2**step)

    def _handles(self, variable: keras.Variable) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Of the variable, its first moment and its second moment."""
        first_moment = self.slot("momentum", variable)
        second_moment = self.slot("velocity", variable)
        return variable.value.handle, first_moment.value.handle, second_moment.value.handle

    def _fused_update(self, variable: keras.Variable, gradient: Gradient, coefficients: _Coefficients) -> None:
        weight, first_moment, second_moment = self._handles(variable)
        tf.raw_ops.ResourceApplyAdam(
            var=weight,
            m=first_moment,
            v=second_moment,
            beta1_power=coefficients.beta_1_power,
            beta2_power=coefficients.beta_2_power,
            lr=coefficients.rate,
            beta1=coefficients.beta_1,
            beta2=coefficients.beta_2,
            epsilon=coefficients.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    decays_through_l2 = False
