"""MLPF's two ways for elements to see each other. Both take `[values, mask, ...]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..registry import serializable
from .bins import Bins, squared_distances

# An angle of 0.1 starts as a distance of 10, which is the kernel's usual range.
_DIRECTION_SCALE = 70.0


def feed_forward(
    x: KerasTensor, widths: Sequence[int], name: str, activation: str, dropout: float = 0.0, last: str | None = None
) -> KerasTensor:
    for number, width in enumerate(widths[:-1]):
        x = layers.Dense(width, activation, name=f"{name}_{number}")(x)
        x = layers.Dropout(dropout, name=f"{name}_{number}_dropout")(x) if dropout else x
    return layers.Dense(widths[-1], last, name=f"{name}_out")(x)


@serializable
class GraphMessages(keras.Layer):
    """Hashes `[values, mask, points]` into bins, and applies GHConv layers over a kernel of the points' distances.

    A fourth input, unit vectors, joins the points at a learned scale, which makes the graph local from the start.
    """

    def __init__(
        self,
        width: int,
        messages: int = 2,
        bin_size: int = 256,
        max_bins: int = 200,
        distance_scale: float = 0.1,
        distance_norm: str = "l2",
        clip_low: float = 0.0,
        normalize_degrees: bool = False,
        activation: str = "elu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if distance_norm not in ("l1", "l2") or bin_size < 1 or max_bins < 2:
            raise ValueError("distance_norm is l1 or l2, bin_size at least 1, and max_bins at least 2")
        self.width, self.messages, self.bin_size, self.max_bins = width, messages, bin_size, max_bins
        self.distance_scale, self.distance_norm, self.clip_low = distance_scale, distance_norm, clip_low
        self.normalize_degrees, self.activation = normalize_degrees, keras.activations.get(activation)

    def build(self, shapes: Any) -> None:
        def normal(name: str, *shape: int, **options: Any) -> keras.Variable:
            return self.add_weight(shape, "random_normal", name=name, **options)

        axes = sum(shape[-1] for shape in shapes[2:])
        self.projection = normal("projection", axes, self.max_bins // 2, trainable=False, autocast=False)
        if len(shapes) > 3:
            self.log_scale = self.add_weight((), "zeros", name="log_scale", autocast=False)
        self.convolutions = [
            [
                *(normal(f"{name}_{n}", inputs, self.width) for name in ("gate", "near", "own")),
                normal(f"bias_{n}", self.width),
            ]
            for n, inputs in enumerate([shapes[0][-1], *[self.width] * (self.messages - 1)])
        ]

    def call(self, inputs: list[Any]) -> Any:
        values, mask, *points = inputs
        points = [ops.cast(part, "float32") for part in points]
        if len(points) > 1:
            points[1] = points[1] * (_DIRECTION_SCALE * ops.exp(self.log_scale))
        joined = ops.concatenate(points, axis=-1)
        bins = Bins(joined, mask[..., 0] > 0, self.projection, self.bin_size)
        values, real = bins.split(values), bins.split(mask)
        # Masking what is sent and what comes out equals zeroing the kernel's rows and columns, and costs less.
        kernel, weights = ops.cast(self._kernel(bins.split(joined)), values.dtype), real
        if self.normalize_degrees:
            weights = real * ops.rsqrt(ops.matmul(kernel, real) + 1e-6)
        for gate_kernel, near_kernel, own_kernel, bias in self.convolutions:
            near = ops.matmul(kernel, ops.matmul(values, near_kernel) * weights)
            near = near * weights if self.normalize_degrees else near
            own, gate = ops.matmul(values, own_kernel), ops.sigmoid(ops.matmul(values, gate_kernel) + bias)
            values = self.activation(own + gate * (near - own))
        return bins.join(values) * mask

    def _kernel(self, points: Any) -> Any:
        if self.distance_norm == "l1":
            distances = sum(ops.abs(axis[:, :, None] - axis[:, None]) for axis in ops.unstack(points, axis=-1))
        else:
            distances = ops.sqrt(ops.relu(squared_distances(points) - 1e-6) + 1e-6)
        kernel = ops.exp(-self.distance_scale * distances)
        return ops.maximum(kernel, self.clip_low) if self.clip_low else kernel

    def compute_output_shape(self, shapes: Any) -> Any:
        return (*shapes[0][:-1], self.width)


@serializable
class KernelAttention(keras.Layer):
    """Attention through random features, at linear cost, on `[values, mask, queries]`. Each head has the full width.

    Without queries it learns one, and every element gets that one's result.
    """

    def __init__(self, heads: int, features: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.features = heads, features

    def build(self, shapes: Any) -> None:
        width = shapes[0][-1]
        self.inward = [layers.Dense(self.heads * width, dtype=self.dtype_policy) for _ in range(3)]
        self.outward = layers.Dense(width, dtype=self.dtype_policy)
        for layer in self.inward:
            layer.build((None, None, width))
        self.outward.build((None, None, self.heads * width))
        normal = keras.initializers.RandomNormal(stddev=1)
        self.projection = self.add_weight(
            (width, self.features), normal, trainable=False, name="projection", autocast=False
        )
        self.query = self.add_weight((1, 1, width), "random_normal", name="query") if len(shapes) == 2 else None

    def call(self, inputs: list[Any]) -> Any:
        values, mask, *queries = inputs
        width = values.shape[-1]
        sources = (queries[0] if queries else ops.ones_like(values[:, :1]) * self.query, values, values)

        def by_head(x: Any) -> Any:
            split = ops.reshape(x, (ops.shape(x)[0], ops.shape(x)[1], self.heads, width))
            return ops.cast(ops.transpose(split, (0, 2, 1, 3)), "float32")

        q, k, v = (by_head(layer(source)) for layer, source in zip(self.inward, sources, strict=True))
        q, k = ((ops.elu(ops.matmul(x * width**-0.25, self.projection)) + 1) * self.features**-0.5 for x in (q, k))
        k = ops.transpose(k * ops.cast(mask[:, None], "float32"), (0, 1, 3, 2))
        mixed = ops.matmul(q, ops.matmul(k, v)) / (ops.matmul(q, ops.sum(k, axis=-1, keepdims=True)) + 1e-6)
        mixed = ops.transpose(mixed, (0, 2, 1, 3))
        return self.outward(ops.reshape(mixed, (ops.shape(mixed)[0], ops.shape(mixed)[1], self.heads * width)))

    def compute_output_shape(self, shapes: Any) -> Any:
        return shapes[0] if len(shapes) > 2 else (shapes[0][0], 1, shapes[0][-1])
