"""Keras's update rules, and those that it lacks.

The engine calls only `update_step`. A Keras optimizer's `apply` would reduce the gradients a second time, and clip
them before they are reduced.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_examples.config.recipe import OptimizerSection

# These add `weight_decay` times the weight to the gradient, like an L2 term in the loss. The rest decay by themselves.
L2_DECAYED = ("sgd", "adam", "rmsprop", "ftrl")
ADAMS = ("adam", "adamw")


def decay_of(settings: OptimizerSection, variable: keras.Variable) -> float:
    return settings.weight_decay if len(variable.shape) > 1 or settings.decay_vectors else 0.0


def _ratio_of_norms(weight_norm: tf.Tensor, update_norm: tf.Tensor, denominator: tf.Tensor) -> tf.Tensor:
    return tf.where((weight_norm > 0) & (update_norm > 0), weight_norm / denominator, 1.0)


class _WithSlots(keras.optimizers.Optimizer):
    slot_names: tuple[str, ...]

    def __init__(self, settings: OptimizerSection) -> None:
        super().__init__(learning_rate=0.0)
        self.settings = settings

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.slots = [[self.add_variable_from_reference(v, name) for name in self.slot_names] for v in variables]


class Lars(_WithSlots):
    """You, Gitman and Ginsburg, 2017, with the rate inside the momentum, as MLPerf has it. Vectors are not scaled."""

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


class Lamb(_WithSlots):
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


class Ftrl(_WithSlots):
    """McMahan et al., 2013, without L1. A sparse gradient touches only its own rows, unlike with Keras's."""

    slot_names = ("accumulator",)

    def update_step(
        self, gradient: tf.Tensor | tf.IndexedSlices, variable: keras.Variable, learning_rate: tf.Tensor
    ) -> None:
        # Without the L1 term, the proximal step is this one.
        (squares,) = self.slots[self._get_variable_index(variable)]
        is_sparse = isinstance(gradient, tf.IndexedSlices)
        rows, values = (gradient.indices, gradient.values) if is_sparse else (tf.range(variable.shape[0]), gradient)
        total = _rows_of(squares, rows) + values**2
        _write_rows(squares, rows, total)
        _write_rows(
            variable,
            rows,
            _rows_of(variable, rows)
            - learning_rate * values * tf.math.rsqrt(total + self.settings.initial_accumulator),
        )


def _rows_of(variable: keras.Variable, rows: tf.Tensor) -> tf.Tensor:
    return tf.gather(variable.value, rows)


def _write_rows(variable: keras.Variable, rows: tf.Tensor, values: tf.Tensor) -> None:
    tf.raw_ops.ResourceScatterUpdate(resource=variable.value.handle, indices=rows, updates=values)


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
        case "ftrl":
            optimizer = Ftrl(settings)
        case "lamb":
            optimizer = Lamb(settings)
    optimizer.build(list(variables))
    return optimizer


class Update:
    """Applies one step's gradients. SGD and Adam take one op for each variable, where Keras's take a dozen."""

    def __init__(
        self, optimizer: Any, settings: OptimizerSection, rate: tf.Tensor, clip: tf.Tensor, native_ops: Any = None
    ) -> None:
        self.optimizer, self.settings, self.native_ops = optimizer, settings, native_ops
        self.rate, self.clip = rate, clip
        self.kept = 1 - rate * settings.weight_decay
        self.momentum = tf.constant(settings.momentum, tf.float32)
        if settings.name in ADAMS:
            constants = tf.constant([settings.beta_1, settings.beta_2, settings.epsilon], tf.float32)
            *self.betas, self.epsilon = tf.unstack(constants)
            self.powers = [beta ** tf.cast(optimizer.iterations + 1, tf.float32) for beta in self.betas]
            unbiased = rate * tf.sqrt(1 - self.powers[1]) / (1 - self.powers[0])
            self.numbers = [tf.stack([unbiased, *self.betas, self.epsilon, clip, kept]) for kept in (1.0, self.kept)]

    def __call__(self, variable: keras.Variable, gradient: tf.Tensor | tf.IndexedSlices) -> None:
        settings = self.settings
        decays = settings.name == "adamw" and bool(decay_of(settings, variable))
        if self.native_ops and settings.name in ADAMS and variable.dtype == "float32":
            self.native_ops.examples_adam(
                *self._handles(variable), tf.convert_to_tensor(gradient), self.numbers[decays]
            )
        else:
            if decays:
                variable.value.assign(variable.value * self.kept)
            if settings.clip_norm:
                gradient = tf.math.scalar_mul(self.clip, gradient)
            self._with_standard_ops(variable, gradient)
        if variable.constraint is not None:
            variable.assign(variable.constraint(variable))

    def _handles(self, variable: keras.Variable) -> list[tf.Tensor]:
        optimizer, index = self.optimizer, self.optimizer._get_variable_index(variable)
        slots = (optimizer._momentums, optimizer._velocities) if self.settings.name in ADAMS else (optimizer.momentums,)
        return [each.value.handle for each in (variable, *(slot[index] for slot in slots))]

    def _with_standard_ops(self, variable: keras.Variable, gradient: tf.Tensor | tf.IndexedSlices) -> None:
        settings, name = self.settings, self.settings.name if variable.dtype == "float32" else ""
        if name in ADAMS:
            weight, mean, square = self._handles(variable)
            tf.raw_ops.ResourceApplyAdam(
                var=weight,
                m=mean,
                v=square,
                beta1_power=self.powers[0],
                beta2_power=self.powers[1],
                lr=self.rate,
                beta1=self.betas[0],
                beta2=self.betas[1],
                epsilon=self.epsilon,
                grad=tf.convert_to_tensor(gradient),
            )
        elif name == "sgd" and settings.momentum:
            (weight, velocity), dense = self._handles(variable), tf.convert_to_tensor(gradient)
            tf.raw_ops.ResourceApplyKerasMomentum(
                var=weight,
                accum=velocity,
                lr=self.rate,
                grad=dense,
                momentum=self.momentum,
                use_nesterov=settings.nesterov,
            )
        elif (
            name == "rmsprop"
            and isinstance(gradient, tf.IndexedSlices)
            and not (settings.momentum or settings.centered)
        ):
            _rmsprop_on_rows(self.optimizer, variable, gradient, self.rate)
        else:
            self.optimizer.update_step(gradient, variable, self.rate)


def _rmsprop_on_rows(optimizer: Any, variable: keras.Variable, gradient: tf.IndexedSlices, rate: tf.Tensor) -> None:
    """Keras would decay the averages of the whole table at every step."""
    rows, average = gradient.indices, optimizer._velocities[optimizer._get_variable_index(variable)]
    squares = optimizer.rho * _rows_of(average, rows) + (1 - optimizer.rho) * gradient.values**2
    _write_rows(average, rows, squares)
    _write_rows(
        variable, rows, _rows_of(variable, rows) - rate * gradient.values * tf.math.rsqrt(squares + optimizer.epsilon)
    )
