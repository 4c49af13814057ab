"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, Optimizer
from tf_examples.optimizers.settings import SGDSettings


class SGD(Optimizer):
    """Keras's SGD. With momentum it takes one fused op for each variable, where Keras takes several."""

    decays_through_l2 = True

    def __init__(self, settings: SGDSettings, variables: Sequence[keras.Variable]) -> None:
        keras_optimizer = keras.optimizers.SGD(momentum=settings.momentum, nesterov=settings.nesterov)
        super().__init__(settings, keras_optimizer, variables)

    def update(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor) -> None:
        if not self.settings.momentum or variable.dtype != "float32":
            self.keras_optimizer.update_step(gradient, variable, rate)
            return
        velocity = self.keras_optimizer.momentums[self.index_of(variable)]
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=variable.value.handle,
            accum=velocity.value.handle,
            lr=rate,
            grad=tf.convert_to_tensor(gradient),
            momentum=self.settings.momentum,
            use_nesterov=self.settings.nesterov,
        )
