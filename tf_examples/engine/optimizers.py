"""Keras's update rules, and the two layer-wise ones that it lacks.

The engine calls only `update_step`. A Keras optimizer's `apply` would reduce the gradients a second time, and clip
them before they are reduced.
"""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from ..recipes.base import OptimizerSection

# These add `weight_decay` times the weight to the gradient, like an L2 term in the loss. The rest decay by themselves.
L2_DECAYED = ("sgd", "adam", "rmsprop")


def decay_of(settings: OptimizerSection, variable: keras.Variable) -> float:
    return settings.weight_decay if len(variable.shape) > 1 or settings.decay_vectors else 0.0


def _ratio_of_norms(weight_norm: tf.Tensor, update_norm: tf.Tensor, denominator: tf.Tensor) -> tf.Tensor:
    return tf.where((weight_norm > 0) & (update_norm > 0), weight_norm / denominator, 1.0)


class _LayerWise(keras.optimizers.Optimizer):
    """Scales each weight matrix's update by its norm. Biases and normalisation parameters are not scaled."""

    slot_names: tuple[str, ...]

    def __init__(self, settings: OptimizerSection) -> None:
        super().__init__(learning_rate=0.0)
        self.settings = settings

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.slots = [[self.add_variable_from_reference(v, name) for name in self.slot_names] for v in variables]


class Lars(_LayerWise):
    """You, Gitman and Ginsburg, 2017, with the rate inside the momentum, as MLPerf has it."""

    slot_names = ("momentum",)

    def update_step(self, gradient: tf.Tensor, variable: keras.Variable, learning_rate: tf.Tensor) -> None:
        settings, decay = self.settings, decay_of(self.settings, variable)
        (velocity,) = self.slots[self._get_variable_index(variable)]
        gradient, weight = tf.convert_to_tensor(gradient), tf.convert_to_tensor(variable)
        if weight.shape.rank > 1:
            weight_norm, gradient_norm = tf.norm(weight), tf.norm(gradient)
            denominator = (gradient_norm + decay * weight_norm + settings.epsilon) / settings.trust_coefficient
            learning_rate *= _ratio_of_norms(weight_norm, gradient_norm, denominator)
        update = learning_rate * (gradient + decay * weight)
        moved = settings.momentum * tf.convert_to_tensor(velocity) - update
        self.assign(velocity, moved)
        self.assign_add(variable, settings.momentum * moved - update if settings.nesterov else moved)


class Lamb(_LayerWise):
    """You et al., 2019. Keras's own Lamb leaves the weight decay out of the trust ratio."""

    slot_names = ("momentum", "velocity")

    def update_step(self, gradient: tf.Tensor, variable: keras.Variable, learning_rate: tf.Tensor) -> None:
        settings = self.settings
        gradient, weight = tf.convert_to_tensor(gradient), tf.convert_to_tensor(variable)
        count = tf.cast(self.iterations + 1, weight.dtype)
        unbiased = []
        slots = self.slots[self._get_variable_index(variable)]
        for slot, beta, value in zip(slots, (settings.beta_1, settings.beta_2), (gradient, gradient**2), strict=True):
            average = beta * tf.convert_to_tensor(slot) + (1 - beta) * value
            self.assign(slot, average)
            unbiased.append(average / (1 - beta**count))
        update = unbiased[0] / (tf.sqrt(unbiased[1]) + settings.epsilon) + decay_of(settings, variable) * weight
        if weight.shape.rank > 1:
            update_norm = tf.norm(update)
            learning_rate *= _ratio_of_norms(tf.norm(weight), update_norm, update_norm)
        self.assign_sub(variable, learning_rate * update)


def create_optimizer(settings: OptimizerSection, variables: Sequence[keras.Variable]) -> keras.optimizers.Optimizer:
    match settings.name:
        case "sgd":
            optimizer = keras.optimizers.SGD(momentum=settings.momentum, nesterov=settings.nesterov)
        case "adam" | "adamw":
            optimizer = keras.optimizers.Adam(beta_1=settings.beta_1, beta_2=settings.beta_2, epsilon=settings.epsilon)
        case "rmsprop":
            optimizer = keras.optimizers.RMSprop(
                rho=settings.rho, momentum=settings.momentum, epsilon=settings.epsilon, centered=settings.centered
            )
        case "lars":
            optimizer = Lars(settings)
        case "lamb":
            optimizer = Lamb(settings)
    optimizer.build(list(variables))
    return optimizer


def update(
    optimizer: keras.optimizers.Optimizer,
    settings: OptimizerSection,
    variable: keras.Variable,
    gradient: tf.Tensor | tf.IndexedSlices,
    rate: tf.Tensor,
) -> None:
    if settings.name == "adamw" and (decay := decay_of(settings, variable)):
        variable.value.assign_sub(variable.value * (rate * decay))
    optimizer.update_step(gradient, variable, rate)
    if variable.constraint is not None:
        variable.assign(variable.constraint(variable))
