"""The layers around an encoder's blocks."""

from __future__ import annotations

from typing import Any

import keras
from keras import layers, ops

from ..layers.attention import HIDDEN, normal
from ..layers.indexing import rows_at
from ..registry import serializable


@serializable
class SequenceLayout(keras.Layer):
    """From a mask to each token's position and the attention bias. Sequences packed in one row are 1, 2, 3 in it."""

    def call(self, mask: Any) -> Any:
        same, places = mask[:, :, None] == mask[:, None], ops.arange(ops.shape(mask)[1], dtype="int32")
        positions = ops.sum(ops.cast(ops.logical_and(same, places < places[:, None]), "int32"), axis=2)
        return positions * ops.cast(mask > 0, "int32"), (1 - ops.cast(same, "float32"))[:, None] * HIDDEN

    def compute_output_spec(self, mask: Any) -> Any:
        return keras.KerasTensor(mask.shape, "int32"), keras.KerasTensor((None, 1, None, None))


@serializable
class TokenEmbeddings(keras.Layer):
    """Words, positions and types, summed and normalised. With `scoring`, it scores every word instead."""

    def __init__(
        self, vocab_size: int, width: int, positions: int, offset: int, types: int, epsilon: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        counts = {"word": vocab_size, "position": positions, "token_type": types}
        self.tables = {
            name: layers.Embedding(n, width, normal(0.02), dtype=self.dtype_policy) for name, n in counts.items() if n
        }
        self.norm, self.offset, self.width = (
            layers.LayerNormalization(epsilon=epsilon, dtype=self.dtype_policy),
            offset,
            width,
        )
        for layer in (*self.tables.values(), self.norm):
            layer.build((None, None, width))
        self.built = True

    def call(self, inputs: Any, scoring: bool = False) -> Any:
        if scoring:
            table = ops.cast(self.tables["word"].embeddings, inputs.dtype)
            return ops.cast(ops.einsum("bpw,vw->bpv", inputs, table), "float32")
        ids, positions, types = inputs
        x = self.tables["word"](ids) + self.tables["position"](positions + self.offset)
        if table := self.tables.get("token_type"):
            x += table(ops.minimum(types, table.input_dim - 1))
        return self.norm(x)

    def compute_output_spec(self, inputs: Any, scoring: bool = False) -> Any:
        if scoring:
            return keras.KerasTensor((*inputs.shape[:2], self.tables["word"].input_dim))
        return keras.KerasTensor((*inputs[0].shape, self.width), self.compute_dtype)


@serializable
class Bias(keras.Layer):
    def build(self, shape: Any) -> None:
        self.bias = self.add_weight(shape[-1:], "zeros", name="bias")

    def call(self, inputs: Any) -> Any:
        return inputs + self.bias


@serializable
class Pick(keras.Layer):
    """From `[sequence, places]`, the rows at those places. A place of -1 is padding."""

    def call(self, inputs: list[Any]) -> Any:
        x, places = inputs
        return rows_at(x, ops.maximum(places, 0))

    def compute_output_spec(self, inputs: list[Any]) -> Any:
        return keras.KerasTensor((*inputs[1].shape, inputs[0].shape[-1]), self.compute_dtype)


@serializable
class ReplaceBySamples(keras.Layer):
    """From `[ids, places, logits, draws]`, the ids with a sampled word at each place. Draws are uniform in [0, 1)."""

    def call(self, inputs: list[Any]) -> Any:
        ids, places, logits, draws = inputs
        below = ops.cumsum(ops.softmax(ops.stop_gradient(logits)), axis=-1)[..., :-1] < draws[..., None]
        words = ops.sum(ops.cast(below, "int32"), axis=-1)
        chosen = ops.cast(places[..., None] == ops.arange(ops.shape(ids)[1], dtype="int32"), "int32")
        return ops.where(ops.sum(chosen, axis=1) > 0, ops.max(chosen * words[..., None], axis=1), ids)

    def compute_output_spec(self, inputs: list[Any]) -> Any:
        return keras.KerasTensor(inputs[0].shape, "int32")
