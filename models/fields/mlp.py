"""The narrow MLP of tiny-cuda-nn and tiny-dpcpp-nn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from ..registry import serializable

WIDTHS = (16, 32, 64, 128)
# The native kernel numbers these by position.
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "none": lambda x: x,
    "relu": ops.relu,
    "leaky_relu": lambda x: ops.leaky_relu(x, 0.01),
    "sigmoid": ops.sigmoid,
    "silu": ops.silu,
    "exponential": ops.exp,
    "sine": ops.sin,
    "tanh": ops.tanh,
    "softplus": lambda x: ops.softplus(10 * x) / 10,
    "squareplus": lambda x: (x + ops.sqrt(x * x + 0.04)) / 2,
}


def activation_name(name: str | None) -> str:
    """Accepts tiny-cuda-nn's spelling too, such as `LeakyReLU`."""
    spellings = {known.replace("_", ""): known for known in ACTIVATIONS} | {"linear": "none"}
    if (key := str(name).lower().replace("_", "")) not in spellings:
        raise ValueError(f"unknown activation {name!r}; choose from {', '.join(ACTIVATIONS)}")
    return spellings[key]


def mlp(x: Any, bias: Any, kernels: Sequence[Any], activation: str, output_activation: str) -> Any:
    x = ops.matmul(x, kernels[0]) + bias
    for kernel in kernels[1:]:
        x = ops.matmul(ACTIVATIONS[activation](x), kernel)
    return ACTIVATIONS[output_activation](x)


@serializable
class FusedMLP(keras.Layer):
    """`hidden_layers` layers of `width`, then `units` outputs, over the last axis.

    Only the first layer has a bias, which stands for the originals' padding of the input with ones.
    """

    def __init__(
        self,
        units: int,
        width: int = 64,
        hidden_layers: int = 2,
        activation: str | None = "relu",
        output_activation: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if width not in WIDTHS:
            raise ValueError(f"width should be one of {WIDTHS}, not {width}")
        if units < 1 or hidden_layers < 1:
            raise ValueError(f"units and hidden_layers should be at least 1, not {units} and {hidden_layers}")
        self.units, self.width, self.hidden_layers = units, width, hidden_layers
        self.activation, self.output_activation = activation_name(activation), activation_name(output_activation)

    def build(self, input_shape: Sequence[int]) -> None:
        sizes = [input_shape[-1], *[self.width] * self.hidden_layers, self.units]
        self.bias = self.add_weight((self.width,), "zeros", name="bias")
        self.kernels = [
            self.add_weight((sizes[number], sizes[number + 1]), "glorot_uniform", name=f"kernel_{number}")
            for number in range(len(sizes) - 1)
        ]
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: sizes[0]})

    def call(self, inputs: Any) -> Any:
        return mlp(inputs, self.bias, self.kernels, self.activation, self.output_activation)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.units)
