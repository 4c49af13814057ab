"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, GradientPairs, Optimizer, apply_constraint
from tf_examples.optimizers.settings import AdamSettings
from tf_examples.private_apis import first_moments, second_moments


class _Coefficients(NamedTuple):
    """The scalars of one step, which all variables share."""

    rate: tf.Tensor
    beta_1: tf.Tensor
    beta_2: tf.Tensor
    epsilon: tf.Tensor
    beta_1_power: tf.Tensor
    beta_2_power: tf.Tensor


class Adam(Optimizer):
    """Keras's Adam, in one fused op for each variable where Keras takes a dozen."""

    decays_through_l2 = True

    def __init__(self, settings: AdamSettings, variables: Sequence[keras.Variable]) -> None:
        adam = keras.optimizers.Adam(beta_1=settings.beta_1, beta_2=settings.beta_2, epsilon=settings.epsilon)
        super().__init__(settings, adam, variables)
        self._first_moments = first_moments(adam)
        self._second_moments = second_moments(adam)
        self._native_ops: Any = None

    def use_native_ops(self, load_ops: Callable[[], Any]) -> str | None:
        self._native_ops = load_ops()
        return "native Adam" if self._native_ops else None

    def apply(self, gradients: GradientPairs, rate: tf.Tensor, clip_factor: tf.Tensor) -> None:
        coefficients = self._coefficients(rate)
        decay_factor = 1 - rate * self.settings.weight_decay
        with_decay = _native_arguments(coefficients, clip_factor, decay_factor)
        without_decay = _native_arguments(coefficients, clip_factor, 1.0)

        for variable, gradient in gradients:
            decays = not self.decays_through_l2 and self.settings.decay_for(variable) > 0
            if self._native_ops and variable.dtype == "float32":
                arguments = with_decay if decays else without_decay
                self._native_ops.examples_adam(*self._handles(variable), tf.convert_to_tensor(gradient), arguments)
            else:
                if decays:
                    variable.value.assign(variable.value * decay_factor)
                self._fused_update(variable, self.clipped(gradient, clip_factor), coefficients)
            apply_constraint(variable)

    def update(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor) -> None:
        self.keras_optimizer.update_step(gradient, variable, rate)

    def _coefficients(self, rate: tf.Tensor) -> _Coefficients:
        beta_1 = tf.constant(self.settings.beta_1, tf.float32)
        beta_2 = tf.constant(self.settings.beta_2, tf.float32)
        epsilon = tf.constant(self.settings.epsilon, tf.float32)
        step = tf.cast(self.keras_optimizer.iterations + 1, tf.float32)
        return _Coefficients(rate, beta_1, beta_2, epsilon, beta_1**step, beta_2**step)

    def _handles(self, variable: keras.Variable) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Of the variable, its first moment and its second moment."""
        index = self.index_of(variable)
        return variable.value.handle, self._first_moments[index].value.handle, self._second_moments[index].value.handle

    def _fused_update(self, variable: keras.Variable, gradient: Gradient, coefficients: _Coefficients) -> None:
        if variable.dtype != "float32":
            self.update(variable, gradient, coefficients.rate)
            return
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


def _native_arguments(
    coefficients: _Coefficients, clip_factor: tf.Tensor, decay_factor: tf.Tensor | float
) -> tf.Tensor:
    """The native op clips and decays too. It takes its scalars as one vector, in this order (kernels/csrc/dense.cc)."""
    corrected_rate = coefficients.rate * tf.sqrt(1 - coefficients.beta_2_power) / (1 - coefficients.beta_1_power)
    return tf.stack(
        [corrected_rate, coefficients.beta_1, coefficients.beta_2, coefficients.epsilon, clip_factor, decay_factor]
    )
