"""Attention, and the transformer block that ViT and every language model share.

Keras stores a sublayer's weights under the name of its attribute and, within a list, under the name of its class. It
draws a seed whenever an initializer or a dropout layer is created. Renaming the attributes and classes here would
therefore break stored models, and reordering the sublayers would change what a seed gives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import layers, ops

from ..convert.stored_layers import upgrade_transformer_block
from ..registry import serializable

# Added to the score of a key that may not be seen. It is finite, so that a row of padding gives no NaN.
MASKED_SCORE = -1e9

# By the names that Hugging Face's configuration files give them.
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "gelu": functools.partial(ops.gelu, approximate=False),
    "gelu_new": functools.partial(ops.gelu, approximate=True),
    "relu": ops.relu,
}


def normal(deviation: float | None) -> keras.initializers.Initializer:
    """Return a truncated normal initializer with this standard deviation, or Glorot's uniform one for None."""
    if deviation:
        return keras.initializers.TruncatedNormal(stddev=deviation)
    return keras.initializers.GlorotUniform()


class KeysAndValues(NamedTuple):
    """What attention looks at. Each is [batch, heads, length, head size]."""

    keys: Any
    values: Any

    def with_room(self, tokens: int) -> KeysAndValues:
        """Return a cache that has empty places for this many further tokens."""
        padding = ((0, 0), (0, 0), (0, tokens), (0, 0))
        return KeysAndValues(ops.pad(self.keys, padding), ops.pad(self.values, padding))


@serializable
class Nonlinearity(keras.Layer):
    """An activation function.

    Args:
        function: `gelu`, `gelu_new` (its approximation through tanh) or `relu`.
    """

    def __init__(self, function: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if function not in ACTIVATIONS:
            raise ValueError(f"the activation should be one of {', '.join(ACTIVATIONS)}, not {function}")
        self.function = function
        self.built = True

    def call(self, inputs: Any) -> Any:
        return ACTIVATIONS[self.function](inputs)


@serializable
class RootMeanSquareNorm(keras.Layer):
    """Scales the last axis to a root mean square of 1, in float32, and then by a learned factor."""

    def __init__(self, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon

    def build(self, shape: Any) -> None:
        self.scale = self.add_weight(shape[-1:], "ones", name="scale", autocast=False)

    def call(self, inputs: Any) -> Any:
        x = ops.cast(inputs, "float32")
        mean_square = ops.mean(x * x, axis=-1, keepdims=True)
        normalized = x * ops.rsqrt(mean_square + self.epsilon)
        return ops.cast(normalized * self.scale, inputs.dtype)


class Attention(keras.Layer):
    """Multi-head attention. Keys and values are computed apart from `call`, so that a decoder can keep them.

    Args:
        heads: The number of heads.
        size: The width of one head.
        width: The width of the output.
        dropout: The dropout rate of the attention weights.
        scale_scores: Whether scores are divided by the square root of `size`.
        use_bias: Whether the four projections add a bias.
        deviation: The standard deviation of the initial weights. None means Glorot's uniform initializer.

    Example:
        >>> attention = Attention(heads=4, size=16, width=64)
        >>> attention.build(x.shape)
        >>> y = attention(x, *attention.keys_and_values(x))
    """

    def __init__(
        self,
        heads: int,
        size: int,
        width: int,
        dropout: float = 0.0,
        scale_scores: bool = True,
        use_bias: bool = True,
        deviation: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.heads = heads
        self.size = size
        self.scale = size**-0.5 if scale_scores else 1.0
        # The output's projection draws its seed first, and comes last among the weights.
        out = _dense(width, use_bias, deviation, self.dtype_policy, "out")
        self.query = _dense(heads * size, use_bias, deviation, self.dtype_policy, "query")
        self.key = _dense(heads * size, use_bias, deviation, self.dtype_policy, "key")
        self.value = _dense(heads * size, use_bias, deviation, self.dtype_policy, "value")
        self.out = out
        self.dropout = layers.Dropout(dropout, dtype=self.dtype_policy)

    def build(self, shape: Any) -> None:
        self.query.build(shape)
        self.key.build(shape)
        self.value.build(shape)
        self.out.build((*shape[:-1], self.heads * self.size))

    def keys_and_values(self, context: Any) -> KeysAndValues:
        """Project the sequence that is attended to, [batch, length, width]."""
        return KeysAndValues(self._split_heads(self.key(context)), self._split_heads(self.value(context)))

    def call(self, x: Any, keys: Any, values: Any, bias: Any = None, training: bool | None = None) -> Any:
        """Attend from `x`, [batch, queries, width]. `bias` is added to the scores, [batch, heads, queries, keys]."""
        queries = self._split_heads(self.query(x) * self.scale)
        scores = ops.cast(ops.matmul(queries, ops.transpose(keys, (0, 1, 3, 2))), "float32")
        if bias is not None:
            scores = scores + bias
        # The first step of decoding has one key, and Keras warns of a softmax over one value.
        weights = scores * 0 + 1 if scores.shape[-1] == 1 else ops.softmax(scores)
        weights = self.dropout(ops.cast(weights, values.dtype), training=training)
        mixed = ops.transpose(ops.matmul(weights, values), (0, 2, 1, 3))
        merged_shape = (ops.shape(x)[0], ops.shape(x)[1], self.heads * self.size)
        return self.out(ops.reshape(mixed, merged_shape))

    def _split_heads(self, x: Any) -> Any:
        split_shape = (ops.shape(x)[0], ops.shape(x)[1], self.heads, self.size)
        return ops.transpose(ops.reshape(x, split_shape), (0, 2, 1, 3))


@serializable
class TransformerBlock(keras.Layer):
    """Self-attention, optional cross-attention and a feed-forward network, each with a shortcut and a normalization.

    Args:
        heads: The number of attention heads.
        hidden: The width inside the feed-forward network.
        activation: Its activation; see `Nonlinearity`.
        dropout: The dropout rate of each branch, before it is added to the shortcut.
        attention_dropout: The dropout rate of the attention weights.
        hidden_dropout: The dropout rate inside the feed-forward network.
        norm_first: Whether a branch's input is normalized, or else the sum of the branch and its shortcut.
        epsilon: The normalization's epsilon.
        deviation: The standard deviation of the initial weights. None means Glorot's uniform initializer.
        head_size: The width of one head. By default the heads divide the block's width.
        cross: Whether the block also attends to a context, as a decoder does to its encoder.
        rms_norm: Whether to use `RootMeanSquareNorm` in place of layer normalization.
        use_bias: Whether the dense layers add a bias.
        scale_scores: Whether attention scores are divided by the square root of the head size.
        gated: Whether the feed-forward network multiplies its activations by a second projection of its input.

    Attributes:
        attentions: The self-attention, then the cross-attention if there is one.
        norms: One normalization for each attention, then that of the feed-forward network.
        expand: The first dense layer of the feed-forward network.
        contract: The second.
        multiplier: The second projection of a gated network, or None.

    Example:
        >>> TransformerBlock(heads=4, hidden=256)(keras.Input((10, 64))).shape
        (None, 10, 64)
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
        rms_norm: bool = False,
        use_bias: bool = True,
        scale_scores: bool = True,
        gated: bool = False,
        **kwargs: Any,
    ) -> None:
        # Attention biases stay in float32 under mixed precision.
        super().__init__(**{**kwargs, "autocast": False})
        self.heads = heads
        self.hidden = hidden
        self.attention_dropout = attention_dropout
        self.norm_first = norm_first
        self.epsilon = epsilon
        self.deviation = deviation
        self.head_size = head_size
        self.cross = cross
        self.rms_norm = rms_norm
        self.use_bias = use_bias
        self.scale_scores = scale_scores
        self.gated = gated
        self.activation = Nonlinearity(activation, dtype=self.dtype_policy)
        self.dropout = layers.Dropout(dropout, dtype=self.dtype_policy)
        self.hidden_dropout = layers.Dropout(hidden_dropout, dtype=self.dtype_policy)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> TransformerBlock:
        return super().from_config(upgrade_transformer_block(config))

    def build(self, x_shape: Any) -> None:
        width = x_shape[-1]
        if not self.head_size and width % self.heads:
            raise ValueError(f"a width of {width} does not divide over {self.heads} heads")
        attention_count = 2 if self.cross else 1
        norm_class = RootMeanSquareNorm if self.rms_norm else layers.LayerNormalization

        self.attentions = [self._new_attention(width) for _ in range(attention_count)]
        self.norms = [norm_class(epsilon=self.epsilon, dtype=self.dtype_policy) for _ in range(attention_count + 1)]
        self.expand = _dense(self.hidden, self.use_bias, self.deviation, self.dtype_policy, "expand")
        self.contract = _dense(width, self.use_bias, self.deviation, self.dtype_policy, "contract")
        for layer in (*self.attentions, *self.norms, self.expand):
            layer.build(x_shape)
        self.contract.build((*x_shape[:-1], self.hidden))
        self.multiplier = None
        if self.gated:
            self.multiplier = _dense(self.hidden, self.use_bias, self.deviation, self.dtype_policy, "multiplier")
            self.multiplier.build(x_shape)

    def call(
        self, x: Any, bias: Any = None, context: Any = None, context_bias: Any = None, training: bool | None = None
    ) -> Any:
        """Transform `x`, [batch, length, width]. The biases are float32, and are added to the attention scores."""
        projected_context = None if context is None else self.project_context(context)
        output, _ = self.call_with_cache(x, bias, None, projected_context, context_bias, training)
        return output

    def project_context(self, context: Any) -> KeysAndValues:
        """Return the cross-attention's keys and values, which stay the same throughout decoding."""
        return self.attentions[1].keys_and_values(context)

    def call_with_cache(
        self,
        x: Any,
        bias: Any,
        cache: KeysAndValues | None,
        context: KeysAndValues | None = None,
        context_bias: Any = None,
        training: bool | None = False,
        write: Callable[[Any, Any], Any] | None = None,
    ) -> tuple[Any, KeysAndValues]:
        """Transform further tokens of a sequence, without computing the earlier ones again.

        Args:
            x: The new tokens, [batch, length, width].
            bias: For the self-attention's scores. It broadcasts to [batch, heads, length, earlier + length].
            cache: What the last call returned, or None at the start.
            context: What `project_context` returned, or None for no cross-attention.
            context_bias: For the cross-attention's scores.
            training: Whether dropout is applied.
            write: For a cache from `with_room`, `write(cached, new)` puts the new keys, or values, into their places.
                The cache then keeps its length, and `bias` must hide its empty places.

        Returns:
            The output, and the cache with the new tokens in it.
        """
        x = ops.cast(x, self.compute_dtype)

        branch = self._open_branch(x, self.norms[0])
        cache = _extend_cache(cache, self.attentions[0].keys_and_values(branch), write)
        branch = self.attentions[0](branch, cache.keys, cache.values, bias, training=training)
        x = self._close_branch(x, branch, self.norms[0], training)

        if context is not None:
            branch = self._open_branch(x, self.norms[1])
            branch = self.attentions[1](branch, context.keys, context.values, context_bias, training=training)
            x = self._close_branch(x, branch, self.norms[1], training)

        branch = self._open_branch(x, self.norms[-1])
        hidden = self.activation(self.expand(branch))
        if self.multiplier is not None:
            hidden = hidden * self.multiplier(branch)
        branch = self.contract(self.hidden_dropout(hidden, training=training))
        return self._close_branch(x, branch, self.norms[-1], training), cache

    def compute_output_spec(self, x: Any, *_: Any, **__: Any) -> keras.KerasTensor:
        return keras.KerasTensor(x.shape, self.compute_dtype)

    def _new_attention(self, width: int) -> Attention:
        return Attention(
            heads=self.heads,
            size=self.head_size or width // self.heads,
            width=width,
            dropout=self.attention_dropout,
            scale_scores=self.scale_scores,
            use_bias=self.use_bias,
            deviation=self.deviation,
            dtype=self.dtype_policy,
        )

    def _open_branch(self, x: Any, norm: keras.Layer) -> Any:
        return norm(x) if self.norm_first else x

    def _close_branch(self, shortcut: Any, branch: Any, norm: keras.Layer, training: bool | None) -> Any:
        total = shortcut + self.dropout(branch, training=training)
        return total if self.norm_first else norm(total)


def _dense(units: int, use_bias: bool, deviation: float | None, policy: keras.DTypePolicy, name: str) -> layers.Dense:
    """LoRA finds a projection by its name."""
    return layers.Dense(units, use_bias=use_bias, kernel_initializer=normal(deviation), dtype=policy, name=name)


def _extend_cache(
    cache: KeysAndValues | None, new: KeysAndValues, write: Callable[[Any, Any], Any] | None
) -> KeysAndValues:
    if cache is None:
        return new
    if write is not None:
        return KeysAndValues(write(cache.keys, new.keys), write(cache.values, new.values))
    keys = ops.concatenate([cache.keys, new.keys], axis=2)
    values = ops.concatenate([cache.values, new.values], axis=2)
    return KeysAndValues(keys, values)
