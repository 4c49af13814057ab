"""LARS and LAMB, which give each layer its own rate so that very large batches train. Vectors keep the plain rate."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, Optimizer, Slots
from tf_examples.optimizers.settings import AdamSettings, LarsSettings, is_vector


class Lars(Optimizer):
    """You, Gitman and Ginsburg, 2017, with the rate inside the momentum, as MLPerf has it."""

    def __init__(self, settings: LarsSettings, variables: Sequence[keras.Variable]) -> None:
        super().__init__(settings, Slots("momentum"), variables)

    def update(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor) -> None:
        settings = self.settings
        decay = settings.decay_for(variable)
        gradient = tf.convert_to_tensor(gradient)
        weight = tf.convert_to_tensor(variable)
        if not is_vector(variable):
            weight_norm = tf.norm(weight)
            gradient_norm = tf.norm(gradient)
            denominator = (gradient_norm + decay * weight_norm + settings.epsilon) / settings.trust_coefficient
            rate *= _trust_ratio(weight_norm, gradient_norm, denominator)

        slot = self.keras_optimizer.slots["momentum"][self.index_of(variable)]
        step = rate * (gradient + decay * weight)
        velocity = settings.momentum * tf.convert_to_tensor(slot) - step
        self.keras_optimizer.assign(slot, velocity)
        change = settings.momentum * velocity - step if settings.nesterov else velocity
        self.keras_optimizer.assign_add(variable, change)


class Lamb(Optimizer):
    """You et al., 2019. Keras's own Lamb leaves the weight decay out of the trust ratio."""

    def __init__(self, settings: AdamSettings, variables: Sequence[keras.Variable]) -> None:
        super().__init__(settings, Slots("momentum", "velocity"), variables)

    def update(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor) -> None:
        settings = self.settings
        gradient = tf.convert_to_tensor(gradient)
        weight = tf.convert_to_tensor(variable)
        mean = self._moving_average("momentum", variable, gradient, settings.beta_1)
        mean_square = self._moving_average("velocity", variable, gradient**2, settings.beta_2)
        direction = mean / (tf.sqrt(mean_square) + settings.epsilon) + settings.decay_for(variable) * weight
        if not is_vector(variable):
            direction_norm = tf.norm(direction)
            rate *= _trust_ratio(tf.norm(weight), direction_norm, direction_norm)
        self.keras_optimizer.assign_sub(variable, rate * direction)

    def _moving_average(self, slot_name: str, variable: keras.Variable, value: tf.Tensor, beta: float) -> tf.Tensor:
        """Update one of Adam's two moments, and return it corrected for having started at zero."""
        slot = self.keras_optimizer.slots[slot_name][self.index_of(variable)]
        average = beta * tf.convert_to_tensor(slot) + (1 - beta) * value
        self.keras_optimizer.assign(slot, average)
        step = tf.cast(self.keras_optimizer.iterations + 1, average.dtype)
        return average / (1 - beta**step)


def _trust_ratio(weight_norm: tf.Tensor, update_norm: tf.Tensor, denominator: tf.Tensor) -> tf.Tensor:
    """It is 1 for a layer whose weights or update are all zero."""
    return tf.where((weight_norm > 0) & (update_norm > 0), weight_norm / denominator, 1.0)
