"""The layers of the attention network that treat each element by itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers, ops

from ..registry import serializable

# By the names that particleflow gives them, and as PyTorch computes them.
ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "elu": keras.activations.elu,
    "relu": keras.activations.relu,
    "relu6": keras.activations.relu6,
    "leakyrelu": functools.partial(keras.activations.leaky_relu, negative_slope=0.01),
    "gelu": keras.activations.gelu,
}
NORM_EPSILON = 1e-5


class ElementDense(layers.Dense):
    """A dense layer over many short rows. It is a class of its own so that it can have a fast path."""


def dense(units: int, dtype: Any, name: str, activation: str | None = None) -> ElementDense:
    """Return a dense layer whose kernel starts as PyTorch's does."""
    initializer = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    function = ACTIVATIONS[activation] if activation else None
    return ElementDense(units, function, kernel_initializer=initializer, dtype=dtype, name=name)


def layer_norm(dtype: Any, name: str) -> layers.LayerNormalization:
    """Return a layer norm with PyTorch's epsilon."""
    return layers.LayerNormalization(epsilon=NORM_EPSILON, dtype=dtype, name=name)


@serializable
class HiddenLayer(keras.Layer):
    """A dense layer, its activation, a layer norm and dropout. The encoder and every head start with one.

    Args:
        width: The width of the result.
        activation: One of `ACTIVATIONS`.
        dropout: The dropout rate.
    """

    def __init__(self, width: int, activation: str, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.dense = dense(width, self.dtype_policy, "dense", activation)
        self.norm = layer_norm(self.dtype_policy, "norm")
        self.dropout = layers.Dropout(dropout, dtype=self.dtype_policy)

    def build(self, shape: Any) -> None:
        self.dense.build(any_rows(shape[-1]))
        self.norm.build(any_rows(self.width))

    def call(self, x: Any, training: bool | None = None) -> Any:
        return self.dropout(self.norm(self.dense(x)), training=training)

    def compute_output_shape(self, shape: Any) -> Any:
        return (*shape[:-1], self.width)


@serializable
class Head(keras.Layer):
    """A `HiddenLayer` as wide as its input, and then float32 outputs.

    Args:
        outputs: The number of outputs.
        activation: One of `ACTIVATIONS`.
        dropout: The dropout rate.
        start: What the outputs are before any training. None leaves them random.
    """

    def __init__(
        self, outputs: int, activation: str, dropout: float, start: Sequence[float] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.outputs = outputs
        self.activation = activation
        self.dropout = dropout
        self.start = start

    def build(self, shape: Any) -> None:
        self.hidden = HiddenLayer(shape[-1], self.activation, self.dropout, dtype=self.dtype_policy, name="hidden")
        self.out = dense(self.outputs, "float32", "out")
        if self.start is not None:
            self.out.kernel_initializer = keras.initializers.Zeros()
            self.out.bias_initializer = keras.initializers.Constant(list(self.start))
        self.hidden.build(shape)
        self.out.build(any_rows(shape[-1]))

    def call(self, x: Any, training: bool | None = None) -> Any:
        return self.out(self.hidden(x, training=training))

    def compute_output_spec(self, x: Any, training: bool | None = None) -> keras.KerasTensor:
        return keras.KerasTensor((*x.shape[:-1], self.outputs), "float32")


class PerType(keras.Layer):
    """Has a layer for each element type, and gives each element the result of its own. Other types get zeros.

    It is called on `x`, [events, elements, width], and `element_types`, [events, elements, 1]. Here every layer sees
    every element, which keeps all shapes fixed. The fast path gives each layer only its own elements.

    Attributes:
        types: The element types.
        branches: The layer of each.
    """

    def __init__(self, types: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.types = tuple(types)
        self.branches: list[keras.Layer] = []

    def build(self, x_shape: Any) -> None:
        for branch in self.branches:
            branch.build(any_rows(x_shape[-1]))

    def call(self, x: Any, element_types: Any, training: bool | None = None) -> Any:
        results = [branch(x, training=training) for branch in self.branches]
        chosen = ops.zeros_like(results[0])
        for element_type, result in zip(self.types, results, strict=True):
            chosen = ops.where(ops.equal(element_types, element_type), result, chosen)
        return chosen

    def compute_output_spec(self, x: Any, element_types: Any, training: bool | None = None) -> keras.KerasTensor:
        return self.branches[0].compute_output_spec(x)


@serializable
class DensePerType(PerType):
    """A linear layer of `width` units for each of `types`."""

    def __init__(self, types: Sequence[int], width: int, **kwargs: Any) -> None:
        super().__init__(types, **kwargs)
        self.branches = [dense(width, self.dtype_policy, f"type_{number}") for number in types]


@serializable
class HeadPerType(PerType):
    """A `Head` for each of `types`. It has one output, which is `start` before any training."""

    def __init__(self, types: Sequence[int], activation: str, dropout: float, start: float, **kwargs: Any) -> None:
        super().__init__(types, **kwargs)
        self.branches = [
            Head(1, activation, dropout, [start], dtype=self.dtype_policy, name=f"type_{number}") for number in types
        ]


def any_rows(width: int) -> tuple[None, None, int]:
    """Return the shape to build a layer with: any number of events and of elements."""
    return (None, None, width)
