"""Instance normalisation, for any number of spatial axes, and local response normalisation."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from ..registry import serializable


@serializable
class InstanceNorm(keras.Layer):
    """Standardises each channel of each example over its spatial axes, then applies a learned scale and offset.

    It takes and returns [batch, ..., channels], and computes in float32.

    Args:
        epsilon: Is added to the variance.
    """

    def __init__(self, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, shape: Any) -> None:
        """Create a scale and an offset for each channel."""
        self.gamma = self.add_weight(shape[-1:], "ones", name="gamma", autocast=False)
        self.beta = self.add_weight(shape[-1:], "zeros", name="beta", autocast=False)

    def call(self, inputs: Any) -> Any:
        """Normalise `inputs`."""
        spatial_axes = tuple(range(1, len(inputs.shape) - 1))
        x = ops.cast(inputs, "float32")
        centred = x - ops.mean(x, spatial_axes, keepdims=True)
        variance = ops.mean(centred * centred, spatial_axes, keepdims=True)
        scale = ops.rsqrt(variance + self.epsilon) * self.gamma
        return ops.cast(centred * scale + self.beta, inputs.dtype)


@serializable
class LocalResponseNorm(keras.Layer):
    """Damps each channel by the squares of the five channels around it, with Caffe's constants for GoogLeNet.

    It takes and returns [batch, height, width, channels], and computes in float32.
    """

    _WINDOW = 5
    _ALPHA = 1e-4
    _BETA = 0.75

    def call(self, inputs: Any) -> Any:
        """Normalise `inputs`."""
        x = ops.cast(inputs, "float32")
        channels = x.shape[-1]
        margin = self._WINDOW // 2
        squares = ops.pad(x * x, [[0, 0], [0, 0], [0, 0], [margin, margin]])
        mean_square = sum(squares[..., start : start + channels] for start in range(self._WINDOW)) / self._WINDOW
        return ops.cast(x * ops.power(1 + self._ALPHA * mean_square, -self._BETA), inputs.dtype)
