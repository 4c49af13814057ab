"""The transformer block that ViT and every language model share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from ..registry import serializable

# Added to the score of what may not be seen. It is finite, so that a row of padding gives no NaN.
HIDDEN = -1e9
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": lambda x: ops.gelu(x, approximate=False),
    "gelu_new": lambda x: ops.gelu(x, approximate=True),
    "relu": ops.relu,
}


def normal(deviation: float | None) -> keras.initializers.Initializer:
    return keras.initializers.TruncatedNormal(stddev=deviation) if deviation else keras.initializers.GlorotUniform()


@serializable
class Nonlinearity(keras.Layer):
    def __init__(self, function: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if function not in ACTIVATIONS:
            raise ValueError(f"the activation should be one of {', '.join(ACTIVATIONS)}, not {function}")
        self.function, self.built = function, True

    def call(self, inputs: Any) -> Any:
        return ACTIVATIONS[self.function](inputs)


class Attention(keras.Layer):
    def __init__(
        self, heads: int, size: int, dense: Callable[[int], layers.Dense], width: int, dropout: float, scaled: bool
    ) -> None:
        super().__init__(autocast=False, dtype=(out := dense(width)).dtype_policy)
        self.heads, self.size, self.scale = heads, size, size**-0.5 if scaled else 1.0
        self.query, self.key, self.value = (dense(heads * size) for _ in range(3))
        self.out, self.dropout = out, layers.Dropout(dropout, dtype=self.dtype_policy)

    def build(self, shape: Any) -> None:
        for layer in (self.query, self.key, self.value):
            layer.build(shape)
        self.out.build((*shape[:-1], self.heads * self.size))

    def _by_head(self, x: Any) -> Any:
        return ops.transpose(ops.reshape(x, (ops.shape(x)[0], ops.shape(x)[1], self.heads, self.size)), (0, 2, 1, 3))

    def keys_and_values(self, context: Any) -> tuple[Any, Any]:
        """Each [batch, heads, length, size]."""
        return self._by_head(self.key(context)), self._by_head(self.value(context))

    def call(self, x: Any, keys: Any, values: Any, bias: Any = None, training: bool | None = None) -> Any:
        scores = ops.matmul(self._by_head(self.query(x) * self.scale), ops.transpose(keys, (0, 1, 3, 2)))
        scores = ops.cast(scores, "float32") if bias is None else ops.cast(scores, "float32") + bias
        # The first step of decoding has one key, and Keras warns of a softmax over one value.
        weights = ops.cast(scores * 0 + 1 if scores.shape[-1] == 1 else ops.softmax(scores), values.dtype)
        mixed = ops.transpose(ops.matmul(self.dropout(weights, training=training), values), (0, 2, 1, 3))
        return self.out(ops.reshape(mixed, (ops.shape(x)[0], ops.shape(x)[1], self.heads * self.size)))


@serializable
class TransformerBlock(keras.Layer):
    """Self-attention, with `cross` attention to a context, and a feed-forward pair.

    Biases are float32, and broadcast to [batch, heads, queries, keys]. `t5` means RMS norms, no bias vectors, and
    unscaled scores.
    """

    def __init__(
        self,
        heads: int,
        hidden: int,
        activation: str = "gelu",
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        hidden_dropout: float = 0.0,
        norm_first: bool = False,
        epsilon: float = 1e-12,
        deviation: float | None = 0.02,
        head_size: int | None = None,
        cross: bool = False,
        t5: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.heads, self.hidden, self.head_size, self.deviation = heads, hidden, head_size, deviation
        self.attention_dropout, self.norm_first, self.cross, self.t5 = attention_dropout, norm_first, cross, t5
        self.epsilon, self.activation = epsilon, Nonlinearity(activation, dtype=self.dtype_policy)
        self.dropout = layers.Dropout(dropout, dtype=self.dtype_policy)
        self.hidden_dropout = layers.Dropout(hidden_dropout, dtype=self.dtype_policy)

    def build(self, x_shape: Any) -> None:
        width, policy = x_shape[-1], self.dtype_policy
        if not self.head_size and width % self.heads:
            raise ValueError(f"a width of {width} does not divide over {self.heads} heads")

        def dense(units: int) -> layers.Dense:
            return layers.Dense(units, use_bias=not self.t5, kernel_initializer=normal(self.deviation), dtype=policy)

        how = (self.heads, self.head_size or width // self.heads, dense, width, self.attention_dropout, not self.t5)
        self.attentions = [Attention(*how) for _ in range(1 + self.cross)]
        norm = RootMeanSquareNorm if self.t5 else layers.LayerNormalization
        self.norms = [norm(epsilon=self.epsilon, dtype=policy) for _ in range(2 + self.cross)]
        self.expand, self.contract = dense(self.hidden), dense(width)
        for layer in (*self.attentions, *self.norms, self.expand):
            layer.build(x_shape)
        self.contract.build((*x_shape[:-1], self.hidden))

    def call(
        self, x: Any, bias: Any = None, context: Any = None, context_bias: Any = None, training: bool | None = None
    ) -> Any:
        seen = None if context is None else self.attentions[1].keys_and_values(context)
        return self.advance(x, bias, None, seen, context_bias, training)[0]

    def advance(self, x: Any, bias: Any, past: Any, seen: Any, context_bias: Any, training: bool | None = False) -> Any:
        """For decoding: `past` and `seen` are keys and values. Returns the output, and `past` with those of `x`."""
        norms = iter(self.norms)

        def residual(x: Any, work: Callable[[Any], Any]) -> Any:
            norm = next(norms)
            x = x + self.dropout(work(norm(x) if self.norm_first else x), training=training)
            return x if self.norm_first else norm(x)

        def attend(y: Any) -> Any:
            nonlocal past
            own = self.attentions[0].keys_and_values(y)
            past = own if past is None else tuple(ops.concatenate(pair, 2) for pair in zip(past, own, strict=True))
            return self.attentions[0](y, *past, bias, training=training)

        x = residual(ops.cast(x, self.compute_dtype), attend)
        if seen is not None:
            x = residual(x, lambda y: self.attentions[1](y, *seen, context_bias, training=training))
        x = residual(
            x, lambda y: self.contract(self.hidden_dropout(self.activation(self.expand(y)), training=training))
        )
        return x, past

    def compute_output_spec(self, x: Any, *_: Any, **__: Any) -> keras.KerasTensor:
        return keras.KerasTensor(x.shape, self.compute_dtype)


@serializable
class RootMeanSquareNorm(keras.Layer):
    def __init__(self, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, shape: Any) -> None:
        self.scale = self.add_weight(shape[-1:], "ones", name="scale", autocast=False)

    def call(self, inputs: Any) -> Any:
        x = ops.cast(inputs, "float32")
        return ops.cast(x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True) + self.epsilon) * self.scale, inputs.dtype)
