"""The layers of the attention network through which the elements of an event see each other.

Each is given `is_real`, [events, elements], which is False for padding. No element ever attends to padding.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..layers.attention import MASKED_SCORE
from ..registry import serializable
from .element_layers import ElementDense, any_rows, dense, layer_norm
from .geometry import ANCHOR_SIZE


class KeyProjection(ElementDense):
    """Makes the keys. Their bias would add the same to every score of a query, which the softmax ignores.

    The bias's gradient would be rounding error alone, and Adam turns that into whole steps, which differ from device
    to device. So the bias counts 0 times. It is kept in order that the weights are those of particleflow.
    """

    def used_kernel(self) -> Any:
        """Return the matrix that makes the keys. Through it, the bias has a gradient of exactly 0."""
        return self.kernel + 0 * self.bias

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return ops.matmul(inputs, self.used_kernel())


class SoftmaxAttention(keras.Layer):
    """Mixes the values of an event's real elements by how well their keys fit each query. It has no weights.

    Queries, keys, values and the result are all [events, elements, width], with the heads side by side. The result is
    0 for padding.

    Args:
        head_size: The width of one head.
        dropout: The dropout rate of the attention weights.
    """

    def __init__(self, head_size: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.head_size = head_size
        self.dropout = layers.Dropout(dropout, dtype=self.dtype_policy)
        self.built = True

    def call(self, queries: Any, keys: Any, values: Any, is_real: Any, training: bool | None = None) -> Any:
        dropout = functools.partial(self.dropout, training=training)
        return attend(queries, keys, values, is_real, self.head_size, dropout)


def attend(
    queries: Any, keys: Any, values: Any, is_real: Any, head_size: int, dropout: Callable[[Any], Any] = ops.copy
) -> Any:
    """Compute what `SoftmaxAttention` gives. `dropout` is applied to the attention weights."""
    events = ops.shape(queries)[0]
    elements = ops.shape(queries)[1]
    width = queries.shape[-1]

    def heads_first(x: Any) -> Any:
        by_head = ops.reshape(x, (events, elements, width // head_size, head_size))
        return ops.transpose(by_head, (0, 2, 1, 3))

    scores = ops.matmul(heads_first(queries * head_size**-0.5), ops.transpose(heads_first(keys), (0, 1, 3, 2)))
    weights = dropout(_softmax_over_real(scores, is_real[:, None, None, :]))
    mixed = ops.transpose(ops.matmul(weights, heads_first(values)), (0, 2, 1, 3))
    return ops.reshape(mixed, (events, elements, width)) * ops.cast(is_real[..., None], mixed.dtype)


class _Block(keras.Layer):
    """The weights that both kinds of block have: those of attention, and of a residual feed-forward network."""

    def __init__(self, width: int, head_size: int, activation: str, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = width
        self.head_size = head_size
        policy = self.dtype_policy
        self.attention_norm = layer_norm(policy, "attention_norm")
        self.query = ElementDense(width, kernel_initializer=_glorot_of_three(), dtype=policy, name="query")
        self.key = KeyProjection(width, kernel_initializer=_glorot_of_three(), dtype=policy, name="key")
        self.value = ElementDense(width, kernel_initializer=_glorot_of_three(), dtype=policy, name="value")
        self.out = dense(width, policy, "out")
        self.dense_norm = layer_norm(policy, "dense_norm")
        self.first = dense(width, policy, "first", activation)
        self.second = dense(width, policy, "second", activation)
        self.dropout = layers.Dropout(dropout, dtype=policy)

    def build(self, x_shape: Any) -> None:
        attention = (self.attention_norm, self.query, self.key, self.value, self.out)
        for layer in (*attention, self.dense_norm, self.first, self.second):
            layer.build(any_rows(self.width))

    def compute_output_spec(self, x: Any, *_: Any, **__: Any) -> keras.KerasTensor:
        return keras.KerasTensor(x.shape, self.compute_dtype)

    def _feed_forward(self, x: Any, training: bool | None) -> Any:
        change = self.second(self.first(self.dense_norm(x)))
        return x + self.dropout(change, training=training)


@serializable
class AttentionBlock(_Block):
    """Attention among the elements, and then two dense layers. Each part normalises its input, and has a shortcut.

    Args:
        width: The width of the input and the output.
        head_size: The width of one attention head.
        activation: Follows both dense layers.
        dropout: The dropout rate after them.
        attention_dropout: The dropout rate of the attention weights.
        anchored: Whether it is called with the result of `DirectionAnchors`. That needs attention in float32.
    """

    def __init__(
        self,
        width: int,
        head_size: int,
        activation: str,
        dropout: float,
        attention_dropout: float,
        anchored: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(width, head_size, activation, dropout, **{**kwargs, "autocast": False})
        precision = "float32" if anchored else self.dtype_policy
        self.attention = SoftmaxAttention(head_size, attention_dropout, dtype=precision)

    def call(self, x: Any, is_real: Any, asking: Any = None, anchors: Any = None, training: bool | None = None) -> Any:
        """Transform `x`, [events, elements, width]. The queries are made from `asking`, if that is given."""
        normalised = self.attention_norm(x)
        queries = self.query(normalised if asking is None else asking)
        keys = self.key(normalised)
        if anchors is not None:
            is_learned = (np.arange(self.width) % self.head_size >= ANCHOR_SIZE).astype("float32")
            queries = ops.cast(queries, "float32") * is_learned + anchors
            keys = ops.cast(keys, "float32") * is_learned + anchors
        attended = self.attention(queries, keys, self.value(normalised), is_real, training=training)
        return self._feed_forward(x + self.out(attended), training)


@serializable
class Readout(_Block):
    """One learned query attends to the event, and what it finds is added to every element. Two dense layers follow.

    The arguments are the first five of `AttentionBlock`.
    """

    def __init__(
        self, width: int, head_size: int, activation: str, dropout: float, attention_dropout: float, **kwargs: Any
    ) -> None:
        super().__init__(width, head_size, activation, dropout, **kwargs)
        self.question_norm = layer_norm(self.dtype_policy, "question_norm")
        self.attention_dropout = layers.Dropout(attention_dropout, dtype=self.dtype_policy)

    def build(self, x_shape: Any) -> None:
        super().build(x_shape)
        initializer = keras.initializers.TruncatedNormal(stddev=0.02)
        self.question = self.add_weight((1, 1, self.width), initializer, name="question")
        self.question_norm.build(any_rows(self.width))

    def call(self, x: Any, is_real: Any, training: bool | None = None) -> Any:
        """Transform `x`, [events, elements, width]."""
        # With one query, no element needs a key or a value. The query goes backwards through the keys' projection,
        # and the values' projection is applied once to the weighted mean.
        by_head = (-1, self.width // self.head_size, self.head_size)
        query = self.query(self.question_norm(ops.convert_to_tensor(self.question))) * self.head_size**-0.5
        probes = ops.sum(ops.reshape(self.key.used_kernel() * query[0], by_head), axis=-1)  # [width, heads]

        normalised = self.attention_norm(x)
        scores = ops.swapaxes(ops.matmul(normalised, probes), 1, 2)  # [events, heads, elements]
        weights = self.attention_dropout(_softmax_over_real(scores, is_real[:, None, :]), training=training)
        means = ops.matmul(weights, normalised)  # [events, heads, width]

        value_kernel = ops.transpose(ops.reshape(self.value.kernel, by_head), (1, 0, 2))  # [heads, width, head size]
        values = ops.sum(means[..., None] * value_kernel, axis=2)
        values = values + ops.sum(weights, axis=-1, keepdims=True) * ops.reshape(self.value.bias, by_head)
        return self._feed_forward(x + self.out(ops.reshape(values, (-1, 1, self.width))), training)


def _softmax_over_real(scores: Any, is_real: Any) -> Any:
    """The softmax over the last axis, computed in float32, in which padding has no weight."""
    hidden = ops.where(is_real, 0.0, MASKED_SCORE)
    return ops.cast(ops.nn.softmax(ops.cast(scores, "float32") + hidden), scores.dtype)


def _glorot_of_three() -> keras.initializers.Initializer:
    """Glorot's rule for one matrix that holds the three projections, which is how PyTorch draws them."""
    return keras.initializers.VarianceScaling(1 / 2, "fan_in", "uniform")
