"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient
from tf_examples.optimizers.settings import SGDSettings
from tf_examples.optimizers.shardable import UNSHARDED, FusedRule, ShardableOptimizer, Shards


class SGD(ShardableOptimizer):
    """Keras's SGD. With momentum it takes one fused op for each variable, where Keras takes several."""

    decays_through_l2 = True

    def __init__(self, settings: SGDSettings, variables: Sequence[keras.Variable], shards: Shards = UNSHARDED) -> None:
        keras_optimizer = keras.optimizers.SGD(momentum=settings.momentum, nesterov=settings.nesterov)
        super().__init__(settings, keras_optimizer, variables, shards)
        self.momentum = settings.momentum or None
        if settings.momentum:
            nesterov = float(settings.nesterov)
            self.fused_rule = FusedRule("momentum", ["momentum"], lambda rate, momentum: [rate, momentum, nesterov])

    def direction(
        self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor
    ) -> tf.Tensor:
        step = rate * self.shards.own(gradient)
        if not self.momentum:
            return step
        return with_momentum(self.slot("momentum", variable), step, momentum, self.settings.nesterov)

    def update_whole(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor) -> None:
        if not self.momentum:
            self.keras_optimizer.update_step(gradient, variable, rate)  # a sparse gradient stays sparse
        elif variable.dtype == "float32":
            tf.raw_ops.ResourceApplyKerasMomentum(
                var=variable.value.handle,
                accum=self.slot("momentum", variable).value.handle,
                lr=rate,
                grad=tf.convert_to_tensor(gradient),
                momentum=momentum,
                use_nesterov=self.settings.nesterov,
            )
        else:
            super().update_whole(variable, gradient, rate, momentum)


def with_momentum(slot: keras.Variable, step: tf.Tensor, momentum: tf.Tensor, nesterov: bool) -> tf.Tensor:
    """Add a step to the velocity in `slot`, and return what to subtract from the weights."""
    velocity = momentum * tf.convert_to_tensor(slot) - step
    slot.value.assign(velocity)
    return step - momentum * velocity if nesterov else -velocity
