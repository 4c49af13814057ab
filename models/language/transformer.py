"""The Transformer (Vaswani et al., 2017) as Tensor2Tensor has it, with the normalization before each branch."""

from __future__ import annotations

import functools
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..convert.stored_arguments import checkpoint_decides
from ..convert.stored_layers import TRANSFORMER_LAYER
from ..convert.transformer import stored_architecture
from ..layers.attention import TransformerBlock
from ..layers.encoder_decoder import (
    BaseEncoderDecoder,
    DecoderCache,
    EncodedSource,
    causal_bias,
    padding_bias,
    run_decoder_blocks,
)
from ..registry import Weights, register, with_weights
from . import names
from .seq2seq import Seq2SeqConfig, check_task, record_size, seq2seq_model

EPSILON = 1e-6
# The slowest of the position signals turns by one radian in this many positions.
LONGEST_TIMESCALE = 1e4


@keras.saving.register_keras_serializable("tf_examples", name=TRANSFORMER_LAYER)
class EncoderDecoder(BaseEncoderDecoder):
    """The Transformer's layers. `Transformer` describes the arguments.

    Weights files refer to this class and to its attributes by name, so those names cannot change.

    Attributes:
        words: The token embeddings, which the source, the target and the output layer share.
        norms: The last normalization of the encoder, and that of the decoder.
    """

    def __init__(
        self,
        vocab_size: int,
        width: int,
        depth: int,
        heads: int,
        hidden: int,
        dropout: float,
        inner_dropout: float,
        head_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(vocab_size, width, **kwargs)

        def new_block(name: str, cross: bool) -> TransformerBlock:
            return TransformerBlock(
                heads,
                hidden,
                activation="relu",
                dropout=dropout,
                attention_dropout=inner_dropout,
                hidden_dropout=inner_dropout,
                norm_first=True,
                epsilon=EPSILON,
                deviation=None,
                head_size=head_size,
                cross=cross,
                dtype=self.dtype_policy,
                name=name,
            )

        initializer = keras.initializers.RandomNormal(stddev=width**-0.5)
        self.words = layers.Embedding(vocab_size, width, initializer, dtype=self.dtype_policy, name=names.EMBEDDINGS)
        self.dropout = layers.Dropout(dropout, dtype=self.dtype_policy)
        self.encoder = [new_block(f"encoder_block{number}", cross=False) for number in range(depth)]
        self.decoder = [new_block(f"decoder_block{number}", cross=True) for number in range(depth)]
        self.norms = [layers.LayerNormalization(epsilon=EPSILON, dtype=self.dtype_policy) for _ in range(2)]
        for layer in (self.words, *self.encoder, *self.decoder, *self.norms):
            layer.build((None, None, width))
        self.built = True

    def encode(self, source_ids: Any, source_mask: Any, training: bool | None = False) -> EncodedSource:
        x = self.features(source_ids, source_mask, training)
        return EncodedSource([block.project_context(x) for block in self.decoder], padding_bias(source_mask))

    def features(self, token_ids: Any, mask: Any, training: bool | None = False) -> Any:
        """Return the encoder's output."""
        positions = ops.arange(ops.shape(token_ids)[1], dtype="int32")
        bias = padding_bias(mask)
        x = self._embed(token_ids, positions, training)
        for block in self.encoder:
            x = block(x, bias, training=training)
        return self.norms[0](x)

    def decode(
        self,
        target_ids: Any,
        start: Any,
        cache: DecoderCache | None,
        source: EncodedSource,
        training: bool | None = False,
    ) -> tuple[Any, DecoderCache]:
        all_positions = ops.arange(start + ops.shape(target_ids)[1], dtype="int32")
        new_positions = all_positions[start:]
        x = self._embed(target_ids, new_positions, training)
        bias = causal_bias(new_positions, all_positions)
        x, cache = run_decoder_blocks(self.decoder, x, bias, cache, source, training)
        return self.tied_logits(self.norms[1](x), self.words.embeddings), cache

    def _embed(self, token_ids: Any, positions: Any, training: bool | None) -> Any:
        x = self.words(token_ids) * self.width**0.5
        x = x + ops.cast(sinusoidal_positions(positions, self.width), x.dtype)
        return self.dropout(x, training=training)


def sinusoidal_positions(positions: Any, width: int) -> Any:
    """Encode positions, [length], as sines and then cosines of falling frequency, [length, width]."""
    count = width // 2
    frequencies = np.exp(-np.log(LONGEST_TIMESCALE) * np.arange(count) / (count - 1)).astype(np.float32)
    angles = ops.cast(positions, "float32")[:, None] * frequencies
    return ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=-1)


@register("transformer", "transformer_base")
@checkpoint_decides(stored_architecture)
def Transformer(
    weights: Weights = None,
    *,
    task: str = "text_to_text",
    vocab_size: int = 32_768,
    width: int = 512,
    depth: int = 6,
    heads: int = 8,
    hidden: int = 2048,
    head_size: int | None = None,
    dropout: float = 0.1,
    inner_dropout: float = 0.1,
    name: str = "transformer",
) -> keras.Model:
    """Build the Transformer. The defaults are the paper's base model.

    Args:
        weights: A run folder or a weights file. A run decides the arguments from `vocab_size` to `head_size`.
        task: `text_to_text`, or `features` for the encoder alone.
        vocab_size: The number of tokens, which the source and the target share.
        width: The width of the embeddings and the blocks.
        depth: The number of blocks in the encoder, and again in the decoder.
        heads: The number of attention heads.
        hidden: The width inside a block's feed-forward network.
        head_size: The width of one head. By default the heads divide `width`.
        dropout: The dropout rate of the embeddings and of each branch of a block.
        inner_dropout: The dropout rate of the attention weights, and inside the feed-forward networks.
        name: The model's name.

    Returns:
        A model that takes a dictionary of `source_ids`, `source_mask` and `target_ids`, each [batch, length], and
        gives the logits of the token after each target id, [batch, length, vocabulary]. Targets start with a 0.
        For `features` it takes `token_ids` and `mask`, and gives the encoder's output, [batch, length, width].

    Example:
        >>> model = Transformer(vocab_size=8000, width=256, depth=3)
    """
    check_task(task)
    config = Seq2SeqConfig(
        vocab_size=vocab_size,
        width=width,
        depth=depth,
        heads=heads,
        hidden=hidden,
        head_size=head_size,
        dropout=dropout,
        inner_dropout=inner_dropout,
    )
    layer = EncoderDecoder(**config.arguments(), name=names.ENCODER_DECODER)
    model = seq2seq_model(layer, task, name)
    record_size(model, config)
    return with_weights(model, weights)


register("transformer_tiny")(functools.partial(Transformer, width=128, depth=2, heads=4, hidden=512))
register("transformer_big")(functools.partial(Transformer, width=1024, heads=16, hidden=4096, dropout=0.3))
