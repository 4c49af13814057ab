"""T5 (Raffel et al., 2020): an encoder-decoder whose attention is told how far apart two tokens are.

It also differs from the Transformer in its normalization, and in having no bias vectors and unscaled attention scores.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..convert.stored_layers import T5_LAYER
from ..convert.t5 import load_t5, stored_architecture
from ..layers.attention import RootMeanSquareNorm, TransformerBlock
from ..layers.embeddings import tied_logits
from ..layers.encoder_decoder import (
    BaseEncoderDecoder,
    DecoderCache,
    EncodedSource,
    causal_bias,
    padding_bias,
    run_decoder_blocks,
)
from ..registry import Weights, register
from . import names
from .seq2seq import Seq2SeqConfig, seq2seq_model

EPSILON = 1e-6
# Distances between tokens are sorted into this many buckets. All from MAX_DISTANCE on share the last one.
BUCKETS = 32
MAX_DISTANCE = 128


@keras.saving.register_keras_serializable("tf_examples", name=T5_LAYER)
class EncoderDecoder(BaseEncoderDecoder):
    """T5's layers. `T5` describes the arguments.

    Weights files refer to this class and to its attributes by name, so those names cannot change.

    Attributes:
        words: The token embeddings, which the source, the target and the output layer share.
        norms: The last normalization of the encoder, and that of the decoder.
        offsets: The relative position bias of each bucket and head, for the encoder and for the decoder.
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
        super().__init__(vocab_size, **kwargs)

        def new_block(cross: bool) -> TransformerBlock:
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
                rms_norm=True,
                use_bias=False,
                scale_scores=False,
                dtype=self.dtype_policy,
            )

        self.width = width
        initializer = keras.initializers.RandomNormal(stddev=1)
        self.words = layers.Embedding(vocab_size, width, initializer, dtype=self.dtype_policy)
        self.dropout = layers.Dropout(dropout, dtype=self.dtype_policy)
        self.encoder = [new_block(cross=False) for _ in range(depth)]
        self.decoder = [new_block(cross=True) for _ in range(depth)]
        self.norms = [RootMeanSquareNorm(epsilon=EPSILON, dtype=self.dtype_policy) for _ in range(2)]
        self.offsets = [layers.Embedding(BUCKETS, heads, dtype="float32") for _ in range(2)]
        for layer in (self.words, *self.encoder, *self.decoder, *self.norms, *self.offsets):
            layer.build((None, None, width))
        self.built = True

    def encode(self, source_ids: Any, source_mask: Any, training: bool | None = False) -> EncodedSource:
        positions = ops.arange(ops.shape(source_ids)[1], dtype="int32")
        padding = padding_bias(source_mask)
        x = self.dropout(self.words(source_ids), training=training)
        bias = padding + relative_position_bias(self.offsets[0], positions, positions, bidirectional=True)
        for block in self.encoder:
            x = block(x, bias, training=training)
        x = self.dropout(self.norms[0](x), training=training)
        return EncodedSource([block.project_context(x) for block in self.decoder], padding)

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
        x = self.dropout(self.words(target_ids), training=training)
        relative_bias = relative_position_bias(self.offsets[1], new_positions, all_positions, bidirectional=False)
        bias = causal_bias(new_positions, all_positions) + relative_bias
        x, cache = run_decoder_blocks(self.decoder, x, bias, cache, source, training)
        x = self.dropout(self.norms[1](x), training=training)
        return tied_logits(x * self.width**-0.5, self.words), cache


def relative_position_bias(
    table: layers.Embedding, query_positions: Any, key_positions: Any, bidirectional: bool
) -> Any:
    """Look up the attention bias for each key's offset from each query. Returns [1, heads, queries, keys]."""
    offsets = key_positions[None] - query_positions[:, None]
    clipped_offsets = ops.maximum(ops.minimum(offsets, MAX_DISTANCE), -MAX_DISTANCE)
    bucket_of_offset = ops.convert_to_tensor(_bucket_of_each_offset(bidirectional))
    buckets = ops.take(bucket_of_offset, clipped_offsets + MAX_DISTANCE)
    return ops.transpose(table(buckets), (2, 0, 1))[None]


def _bucket_of_each_offset(bidirectional: bool) -> np.ndarray:
    """Return the buckets of the offsets from -MAX_DISTANCE to MAX_DISTANCE."""
    offsets = np.arange(-MAX_DISTANCE, MAX_DISTANCE + 1)
    if not bidirectional:
        return _bucket_of_distance(np.maximum(-offsets, 0), BUCKETS)
    # Keys before the query have the first half of the buckets, and keys after it the second.
    half = BUCKETS // 2
    buckets = _bucket_of_distance(np.abs(offsets), half)
    return np.where(offsets > 0, buckets + half, buckets)


def _bucket_of_distance(distances: np.ndarray, count: int) -> np.ndarray:
    """Half of the buckets hold one short distance each. The others widen logarithmically up to MAX_DISTANCE."""
    exact = count // 2
    share_of_range = np.log(np.maximum(distances, 1) / exact) / math.log(MAX_DISTANCE / exact)
    # The small addend keeps a distance that lies on a boundary from being rounded down.
    wide_buckets = exact + (share_of_range * (count - exact) + 1e-6).astype(int)
    return np.where(distances < exact, distances, np.minimum(wide_buckets, count - 1)).astype(np.int32)


@register("t5", "t5_base")
def T5(
    weights: Weights = None,
    *,
    vocab_size: int = 32_128,
    width: int = 768,
    depth: int = 12,
    heads: int = 12,
    hidden: int = 3072,
    head_size: int | None = None,
    dropout: float = 0.1,
    inner_dropout: float = 0.1,
) -> keras.Model:
    """Build T5. The defaults are T5-Base.

    Args:
        weights: A Hugging Face name or folder of the original T5, a run folder or a weights file. A checkpoint's
            own size replaces the arguments up to `head_size`.
        vocab_size: The number of tokens, which the source and the target share.
        width: The width of the embeddings and the blocks.
        depth: The number of blocks in the encoder, and again in the decoder.
        heads: The number of attention heads.
        hidden: The width inside a block's feed-forward network.
        head_size: The width of one head. By default the heads divide `width`.
        dropout: The dropout rate of the embeddings and of each branch of a block.
        inner_dropout: The dropout rate of the attention weights, and inside the feed-forward networks.

    Returns:
        A model that takes a dictionary of `source_ids`, `source_mask` and `target_ids`, each [batch, length], and
        gives the logits of the token after each target id, [batch, length, vocabulary]. Targets start with a 0.

    Example:
        >>> model = T5("google-t5/t5-small")
    """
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
    config = dataclasses.replace(config, **stored_architecture(weights))
    layer = EncoderDecoder(**config.arguments(), name=names.ENCODER_DECODER)
    model = seq2seq_model(layer, config, "t5")
    if weights is not None:
        load_t5(model, weights)
    return model


register("t5_small")(functools.partial(T5, width=512, depth=6, heads=8, hidden=2048))
