"""The layers between a text encoder's token ids and its blocks, and between its blocks and its predictions."""

from __future__ import annotations

from typing import Any

import keras
from keras import layers, ops

from ..registry import serializable
from .attention import MASKED_SCORE, normal
from .indexing import rows_at


@serializable
class SequenceLayout(keras.Layer):
    """Turns a mask into each token's position and the attention bias.

    The mask is [batch, length], and 0 at padding. Sequences that are packed into one row are numbered 1, 2, 3 in it.
    Each of them counts its positions from 0, and sees only itself.

    Returns:
        The positions, [batch, length], and the bias, [batch, 1, length, length].
    """

    def call(self, mask: Any) -> Any:
        in_same_sequence = mask[:, :, None] == mask[:, None]
        columns = ops.arange(ops.shape(mask)[1], dtype="int32")
        comes_earlier = ops.logical_and(in_same_sequence, columns < columns[:, None])
        positions = ops.sum(ops.cast(comes_earlier, "int32"), axis=2) * ops.cast(mask > 0, "int32")
        attention_bias = (1 - ops.cast(in_same_sequence, "float32"))[:, None] * MASKED_SCORE
        return positions, attention_bias

    def compute_output_spec(self, mask: Any) -> Any:
        return keras.KerasTensor(mask.shape, "int32"), keras.KerasTensor((None, 1, None, None))


class TiedLogits(keras.Layer):
    """Scores every token by its embedding. It has no weights of its own.

    It is called on vectors, [batch, length, width], and the embeddings, [vocabulary, width], and gives float32 logits,
    [batch, length, vocabulary].
    """

    def __init__(self, dtype: keras.DTypePolicy) -> None:
        super().__init__(dtype=dtype, autocast=False, name="tied_logits")
        self.built = True

    def call(self, x: Any, table: Any) -> Any:
        vocab_size, width = table.shape
        # A product for each example would read the whole table once for each.
        logits = ops.matmul(ops.reshape(x, (-1, width)), ops.transpose(ops.cast(table, x.dtype)))
        return ops.cast(ops.reshape(logits, (ops.shape(x)[0], ops.shape(x)[1], vocab_size)), "float32")


@serializable
class TokenEmbeddings(keras.Layer):
    """Adds up the embeddings of each token, its position and its type, and normalizes the sum.

    It is called on `[token_ids, positions, token_types]`, each [batch, length]. With `scoring=True` it is called on
    vectors instead, and gives their product with every token's embedding: the tied output layer of a language model.

    Args:
        vocab_size: The number of tokens.
        width: The width of an embedding.
        positions: The number of rows in the table of positions.
        offset: The row of that table which position 0 uses.
        types: The number of token types. It may be 0.
        epsilon: The normalization's epsilon.

    Attributes:
        tables: The embedding layers `word`, `position` and, if there are types, `token_type`.
    """

    def __init__(
        self, vocab_size: int, width: int, positions: int, offset: int, types: int, epsilon: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.vocab_size = vocab_size
        self.width = width
        self.offset = offset
        self.max_length = positions - offset
        rows = {"word": vocab_size, "position": positions, "token_type": types}
        self.tables = {
            name: layers.Embedding(count, width, normal(0.02), dtype=self.dtype_policy)
            for name, count in rows.items()
            if count
        }
        self.norm = layers.LayerNormalization(epsilon=epsilon, dtype=self.dtype_policy)
        for layer in (*self.tables.values(), self.norm):
            layer.build((None, None, width))
        self.tied_logits = TiedLogits(self.dtype_policy)
        self.built = True

    def call(self, inputs: Any, scoring: bool = False) -> Any:
        if scoring:
            return self.tied_logits(inputs, self.tables["word"].embeddings)
        token_ids, positions, token_types = inputs
        x = self.tables["word"](token_ids) + self.tables["position"](positions + self.offset)
        if "token_type" in self.tables:
            type_table = self.tables["token_type"]
            # A model with a single type uses it for both texts of a pair.
            x += type_table(ops.minimum(token_types, type_table.input_dim - 1))
        return self.norm(x)

    def compute_output_spec(self, inputs: Any, scoring: bool = False) -> Any:
        if scoring:
            return keras.KerasTensor((*inputs.shape[:2], self.vocab_size))
        return keras.KerasTensor((*inputs[0].shape, self.width), self.compute_dtype)


@serializable
class Bias(keras.Layer):
    """Adds a learned vector to the last axis."""

    def build(self, shape: Any) -> None:
        self.bias = self.add_weight(shape[-1:], "zeros", name="bias")

    def call(self, inputs: Any) -> Any:
        return inputs + self.bias


@serializable
class Pick(keras.Layer):
    """Takes the vectors at some positions of each sequence.

    It is called on `[sequence, positions]`, which are [batch, length, width] and [batch, count], and gives
    [batch, count, width]. A position of -1 is padding.
    """

    def call(self, inputs: list[Any]) -> Any:
        sequence, positions = inputs
        return rows_at(sequence, ops.maximum(positions, 0))

    def compute_output_spec(self, inputs: list[Any]) -> Any:
        sequence, positions = inputs
        return keras.KerasTensor((*positions.shape, sequence.shape[-1]), self.compute_dtype)


@serializable
class LastToken(keras.Layer):
    """Takes the vector of each sequence's last token before its padding.

    It is called on `[sequence, mask]`, which are [batch, length, width] and [batch, length], and gives [batch, width].
    """

    def call(self, inputs: list[Any]) -> Any:
        sequence, mask = inputs
        positions = ops.arange(ops.shape(mask)[1], dtype="int32")
        last_positions = ops.max(ops.cast(mask > 0, "int32") * positions, axis=1, keepdims=True)
        return rows_at(sequence, last_positions)[:, 0]

    def compute_output_spec(self, inputs: list[Any]) -> Any:
        sequence, _ = inputs
        return keras.KerasTensor((None, sequence.shape[-1]), self.compute_dtype)
