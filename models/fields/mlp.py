"""The narrow MLP of tiny-cuda-nn and tiny-dpcpp-nn."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from ..registry import serializable

WIDTHS = (16, 32, 64, 128)
# The native kernel knows these by their position, so a new one goes last. The constants are tiny-cuda-nn's.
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


@serializable
class FusedMLP(keras.Layer):
    """A whole narrow MLP as one layer, from [..., inputs] to [..., units].

    It is written in plain Keras ops. On a CPU, `train` and `tf_examples.accelerate` swap in one native op that carries
    a few rows at a time through all the layers. Only the first layer has a bias, which stands for the way in which the
    originals pad their inputs with ones.

    Args:
        units: The number of outputs.
        width: The width of each hidden layer: 16, 32, 64 or 128.
        hidden_layers: The number of hidden layers.
        activation: What follows each hidden layer: `none`, `relu`, `leaky_relu`, `sigmoid`, `silu`, `exponential`,
            `sine`, `tanh`, `softplus` or `squareplus`. tiny-cuda-nn's spellings, such as `LeakyReLU`, work too.
        output_activation: The same, for the outputs.

    Example:
        >>> FusedMLP(3, width=64, hidden_layers=2)(np.zeros((100, 32))).shape
        (100, 3)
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
        self.units = units
        self.width = width
        self.hidden_layers = hidden_layers
        self.activation = _activation_name(activation)
        self.output_activation = _activation_name(output_activation)

    def build(self, input_shape: Sequence[int]) -> None:
        """Create the first layer's bias, and a kernel for each layer."""
        hidden_sizes = [self.width] * self.hidden_layers
        sizes = [input_shape[-1], *hidden_sizes, self.units]
        self.bias = self.add_weight((self.width,), "zeros", name="bias")
        self.kernels = []
        for number, shape in enumerate(itertools.pairwise(sizes)):
            self.kernels.append(self.add_weight(shape, "glorot_uniform", name=f"kernel_{number}"))
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def call(self, inputs: Any) -> Any:
        """Apply the MLP along the last axis."""
        return mlp(inputs, self.bias, self.kernels, self.activation, self.output_activation)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        """Return `input_shape` with `units` as its last size."""
        return (*input_shape[:-1], self.units)


def mlp(x: Any, bias: Any, kernels: Sequence[Any], activation: str, output_activation: str) -> Any:
    """Compute what `FusedMLP` does, from its weights. The activations are keys of `ACTIVATIONS`."""
    x = ops.matmul(x, kernels[0]) + bias
    for kernel in kernels[1:]:
        x = ops.matmul(ACTIVATIONS[activation](x), kernel)
    return ACTIVATIONS[output_activation](x)


def _activation_name(name: str | None) -> str:
    """Returns the key of `ACTIVATIONS` that `name` spells, in any letter case and with or without underscores."""
    by_spelling = {known.replace("_", ""): known for known in ACTIVATIONS}
    by_spelling["linear"] = "none"
    spelling = str(name).lower().replace("_", "")
    if spelling not in by_spelling:
        raise ValueError(f"unknown activation {name!r}; choose from {', '.join(ACTIVATIONS)}")
    return by_spelling[spelling]
