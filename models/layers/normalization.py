"""Instance normalisation, for any number of spatial axes."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from ..registry import serializable


@serializable
class InstanceNorm(keras.Layer):
    def __init__(self, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, shape: Any) -> None:
        self.gamma = self.add_weight(shape[-1:], "ones", name="gamma", autocast=False)
        self.beta = self.add_weight(shape[-1:], "zeros", name="beta", autocast=False)

    def call(self, inputs: Any) -> Any:
        x, axes = ops.cast(inputs, "float32"), tuple(range(1, len(inputs.shape) - 1))
        x = x - ops.mean(x, axes, keepdims=True)
        scale = ops.rsqrt(ops.mean(x * x, axes, keepdims=True) + self.epsilon) * self.gamma
        return ops.cast(x * scale + self.beta, inputs.dtype)
