"""Attention at linear cost, which is how elements see each other in `ParticleTransformer`."""

from __future__ import annotations

from typing import Any

import keras
from keras import layers, ops

from ..registry import serializable

_EPSILON = 1e-6


@serializable
class KernelAttention(keras.Layer):
    """Attention in which a product of random features takes the place of the softmax.

    It is called on `[values, mask, queries]`, each [events, elements, ...], and returns the shape of `values`. `mask`
    is 1 for a real element and 0 for padding. Called on `[values, mask]`, it learns a single query and returns
    [events, 1, width], which sums up each event.

    Args:
        heads: The number of attention heads. Each has the full width of `values`.
        features: The number of random features.
    """

    def __init__(self, heads: int, features: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.features = features

    def build(self, shapes: Any) -> None:
        values_shape, _, *queries_shapes = shapes
        width = values_shape[-1]
        # Stored weights are found by these two attribute names. `inward` projects the queries, keys and values.
        self.inward = [layers.Dense(self.heads * width, dtype=self.dtype_policy) for _ in range(3)]
        self.outward = layers.Dense(width, dtype=self.dtype_policy)
        for layer in self.inward:
            layer.build((None, None, width))
        self.outward.build((None, None, self.heads * width))

        standard_normal = keras.initializers.RandomNormal(stddev=1)
        self.projection = self.add_weight(
            (width, self.features), standard_normal, name="projection", trainable=False, autocast=False
        )
        if not queries_shapes:
            self.query = self.add_weight((1, 1, width), "random_normal", name="query")

    def call(self, inputs: list[Any]) -> Any:
        sources, mask, *given_queries = inputs
        targets = given_queries[0] if given_queries else ops.ones_like(sources[:, :1]) * self.query

        query_layer, key_layer, value_layer = self.inward
        queries = self._split_heads(query_layer(targets))
        keys = self._split_heads(key_layer(sources))
        values = self._split_heads(value_layer(sources))

        queries = self._random_features(queries)
        keys = self._random_features(keys) * ops.cast(mask[:, None], "float32")
        keys = ops.transpose(keys, (0, 1, 3, 2))
        # Multiplying the keys by the values first avoids a matrix of elements by elements.
        weighted_values = ops.matmul(queries, ops.matmul(keys, values))
        total_weights = ops.matmul(queries, ops.sum(keys, axis=-1, keepdims=True))
        return self.outward(self._join_heads(weighted_values / (total_weights + _EPSILON)))

    def _split_heads(self, x: Any) -> Any:
        """Rearrange [events, elements, heads * width] as float32 [events, heads, elements, width]."""
        width = x.shape[-1] // self.heads
        x = ops.reshape(x, (ops.shape(x)[0], ops.shape(x)[1], self.heads, width))
        return ops.cast(ops.transpose(x, (0, 2, 1, 3)), "float32")

    def _join_heads(self, x: Any) -> Any:
        width = x.shape[-1]
        x = ops.transpose(x, (0, 2, 1, 3))
        return ops.reshape(x, (ops.shape(x)[0], ops.shape(x)[1], self.heads * width))

    def _random_features(self, x: Any) -> Any:
        """Map [..., width] to positive values [..., features]."""
        projected = ops.matmul(x * x.shape[-1] ** -0.25, self.projection)
        return (ops.elu(projected) + 1) * self.features**-0.5

    def compute_output_shape(self, shapes: Any) -> Any:
        values_shape, _, *queries_shapes = shapes
        if queries_shapes:
            return values_shape
        events, _, width = values_shape
        return (events, 1, width)
