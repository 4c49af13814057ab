"""The layers around the blocks of a model that is a decoder alone."""

from __future__ import annotations

from typing import Any

import keras
from keras import layers, ops

from ..registry import serializable
from .attention import normal
from .embeddings import SequenceLayout, TiedLogits
from .encoder_decoder import causal_bias


@serializable
class CausalLayout(SequenceLayout):
    """A `SequenceLayout` whose attention bias also hides from each token the ones after it."""

    def call(self, mask: Any) -> Any:
        positions, bias = super().call(mask)
        columns = ops.arange(ops.shape(mask)[1], dtype="int32")
        return positions, ops.minimum(bias, causal_bias(columns, columns))


@serializable
class TokenTable(keras.Layer):
    """A vector for each token, which is used in both directions.

    It turns ids, [batch, length], into vectors. With `scoring=True` it is called on vectors instead, and gives their
    float32 product with every token's, [batch, length, vocabulary].

    Args:
        vocab_size: The number of tokens.
        width: The width of a vector.
    """

    def __init__(self, vocab_size: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vocab_size = vocab_size
        self.width = width
        self.table = layers.Embedding(vocab_size, width, normal(0.02), dtype=self.dtype_policy)
        self.table.build((None, None))
        self.tied_logits = TiedLogits(self.dtype_policy)
        self.built = True

    def call(self, inputs: Any, scoring: bool = False) -> Any:
        return self.tied_logits(inputs, self.table.embeddings) if scoring else self.table(inputs)

    def compute_output_spec(self, inputs: Any, scoring: bool = False) -> Any:
        if scoring:
            return keras.KerasTensor((*inputs.shape[:2], self.vocab_size))
        return keras.KerasTensor((*inputs.shape, self.width), self.compute_dtype)
