"""T5 (Raffel et al., 2020): an encoder-decoder whose attention is told how far apart two tokens are.

It also differs from the Transformer in its normalization, and in having no bias vectors and unscaled attention scores.
Version 1.1, which Flan-T5 is built on, has gated feed-forward networks and an output layer of its own.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..convert.stored_arguments import checkpoint_decides
from ..convert.stored_layers import T5_LAYER
from ..convert.t5 import load_t5, stored_architecture
from ..layers.attention import RootMeanSquareNorm, TransformerBlock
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
from .seq2seq import Seq2SeqConfig, check_task, record_size, seq2seq_model

EPSILON = 1e-6
BUCKETS = 32
MAX_DISTANCE = 128


@keras.saving.register_keras_serializable("tf_examples", name=T5_LAYER)
class EncoderDecoder(BaseEncoderDecoder):
    """T5's layers. `T5` describes the arguments.

    Weights files refer to this class and to its attributes by name, so those names cannot change.

    Attributes:
        words: The token embeddings, which the source and the target share.
        output_words: The output layer's vector for each token, or None where it uses `words`.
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
        decoder_depth: int | None = None,
        activation: str = "relu",
        gated: bool = False,
        tie_output: bool = True,
        scale_output: bool = True,
        buckets: int = BUCKETS,
        max_distance: int = MAX_DISTANCE,
        epsilon: float = EPSILON,
        decoder_start_id: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(vocab_size, width, decoder_start_id, **kwargs)
        if buckets < 4 or max_distance <= buckets // 2:
            raise ValueError("there should be at least 4 buckets, and max_distance should exceed half their number")

        def new_block(name: str, cross: bool) -> TransformerBlock:
            return TransformerBlock(
                heads,
                hidden,
                activation=activation,
                dropout=dropout,
                attention_dropout=inner_dropout,
                hidden_dropout=inner_dropout,
                norm_first=True,
                epsilon=epsilon,
                deviation=None,
                head_size=head_size,
                cross=cross,
                rms_norm=True,
                use_bias=False,
                scale_scores=False,
                gated=gated,
                dtype=self.dtype_policy,
                name=name,
            )

        self.max_distance = max_distance
        self.output_scale = width**-0.5 if scale_output else 1.0
        initializer = keras.initializers.RandomNormal(stddev=1)
        self.words = layers.Embedding(vocab_size, width, initializer, dtype=self.dtype_policy, name=names.EMBEDDINGS)
        self.dropout = layers.Dropout(dropout, dtype=self.dtype_policy)
        self.encoder = [new_block(f"encoder_block{number}", cross=False) for number in range(depth)]
        self.decoder = [new_block(f"decoder_block{number}", cross=True) for number in range(decoder_depth or depth)]
        self.norms = [RootMeanSquareNorm(epsilon=epsilon, dtype=self.dtype_policy) for _ in range(2)]
        self.offsets = [layers.Embedding(buckets, heads, dtype="float32") for _ in range(2)]
        for layer in (self.words, *self.encoder, *self.decoder, *self.norms, *self.offsets):
            layer.build((None, None, width))
        self.output_words = None
        if not tie_output:
            output_initializer = keras.initializers.RandomNormal(stddev=1 if scale_output else width**-0.5)
            self.output_words = layers.Embedding(vocab_size, width, output_initializer, dtype=self.dtype_policy)
            self.output_words.build(None)
        self.built = True

    def encode(self, source_ids: Any, source_mask: Any, training: bool | None = False) -> EncodedSource:
        x = self.features(source_ids, source_mask, training)
        return EncodedSource([block.project_context(x) for block in self.decoder], padding_bias(source_mask))

    def features(self, token_ids: Any, mask: Any, training: bool | None = False) -> Any:
        """Return the encoder's output."""
        positions = ops.arange(ops.shape(token_ids)[1], dtype="int32")
        x = self.dropout(self.words(token_ids), training=training)
        bias = padding_bias(mask) + self._relative_bias(self.offsets[0], positions, positions, bidirectional=True)
        for block in self.encoder:
            x = block(x, bias, training=training)
        return self.dropout(self.norms[0](x), training=training)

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
        relative_bias = self._relative_bias(self.offsets[1], new_positions, all_positions, bidirectional=False)
        bias = causal_bias(new_positions, all_positions) + relative_bias
        x, cache = run_decoder_blocks(self.decoder, x, bias, cache, source, training)
        x = self.dropout(self.norms[1](x), training=training)
        output_words = self.words if self.output_words is None else self.output_words
        return self.tied_logits(x * self.output_scale, output_words.embeddings), cache

    def _relative_bias(
        self, table: layers.Embedding, query_positions: Any, key_positions: Any, bidirectional: bool
    ) -> Any:
        """Look up the attention bias for each key's offset from each query. Returns [1, heads, queries, keys]."""
        offsets = key_positions[None] - query_positions[:, None]
        clipped_offsets = ops.maximum(ops.minimum(offsets, self.max_distance), -self.max_distance)
        bucket_of_offset = _bucket_of_each_offset(table.input_dim, self.max_distance, bidirectional)
        buckets = ops.take(ops.convert_to_tensor(bucket_of_offset), clipped_offsets + self.max_distance)
        return ops.transpose(table(buckets), (2, 0, 1))[None]


def _bucket_of_each_offset(count: int, max_distance: int, bidirectional: bool) -> np.ndarray:
    """Return the buckets of the offsets from -max_distance to max_distance."""
    offsets = np.arange(-max_distance, max_distance + 1)
    if not bidirectional:
        return _bucket_of_distance(np.maximum(-offsets, 0), count, max_distance)
    # Keys before the query have the first half of the buckets, and keys after it the second.
    half = count // 2
    buckets = _bucket_of_distance(np.abs(offsets), half, max_distance)
    return np.where(offsets > 0, buckets + half, buckets)


def _bucket_of_distance(distances: np.ndarray, count: int, max_distance: int) -> np.ndarray:
    """Half of the buckets hold one short distance each. The others widen logarithmically up to `max_distance`."""
    exact = count // 2
    share_of_range = np.log(np.maximum(distances, 1) / exact) / math.log(max_distance / exact)
    # The small addend keeps a distance that lies on a boundary from being rounded down.
    wide_buckets = exact + (share_of_range * (count - exact) + 1e-6).astype(int)
    return np.where(distances < exact, distances, np.minimum(wide_buckets, count - 1)).astype(np.int32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class T5Config(Seq2SeqConfig):
    """The arguments of T5's layer. `T5` describes them, and the defaults are the original T5's."""

    decoder_depth: int | None = None
    activation: str = "relu"
    gated: bool = False
    tie_output: bool = True
    scale_output: bool = True
    buckets: int = BUCKETS
    max_distance: int = MAX_DISTANCE
    epsilon: float = EPSILON
    decoder_start_id: int = 0


@register("t5", "t5_base")
@checkpoint_decides(stored_architecture, adjustable=["dropout", "inner_dropout"])
def T5(
    weights: Weights = None,
    *,
    task: str = "text_to_text",
    vocab_size: int = 32_128,
    width: int = 768,
    depth: int = 12,
    heads: int = 12,
    hidden: int = 3072,
    head_size: int | None = None,
    decoder_depth: int | None = None,
    activation: str = "relu",
    gated: bool = False,
    tie_output: bool = True,
    scale_output: bool = True,
    buckets: int = BUCKETS,
    max_distance: int = MAX_DISTANCE,
    epsilon: float = EPSILON,
    decoder_start_id: int = 0,
    dropout: float = 0.1,
    inner_dropout: float = 0.1,
    name: str = "t5",
) -> keras.Model:
    """Build T5. The defaults are the original T5-Base.

    Args:
        weights: A Hugging Face name or folder of T5, T5 1.1 or Flan-T5, a run folder or a weights file. A checkpoint
            decides the arguments from `vocab_size` to `decoder_start_id`.
        task: `text_to_text`, or `features` for the encoder alone.
        vocab_size: The number of tokens, which the source and the target share.
        width: The width of the embeddings and the blocks.
        depth: The number of blocks in the encoder.
        heads: The number of attention heads.
        hidden: The width inside a block's feed-forward network.
        head_size: The width of one head. By default the heads divide `width`.
        decoder_depth: The number of blocks in the decoder. By default it is `depth`.
        activation: The feed-forward networks' activation. Version 1.1 has `gelu_new`.
        gated: Whether the activations are multiplied by a second projection, as in version 1.1.
        tie_output: Whether the output layer is the token embeddings. Version 1.1 has one of its own.
        scale_output: Whether the output layer's input is divided by the square root of `width`. In 1.1 it is not.
        buckets: The number of buckets that the distances between tokens are sorted into.
        max_distance: All distances from this one on share the last bucket.
        epsilon: The normalization's epsilon.
        decoder_start_id: The token that the decoder reads first.
        dropout: The dropout rate of the embeddings and of each branch. A checkpoint's replaces the default.
        inner_dropout: The same, for the attention weights and inside the feed-forward networks.
        name: The model's name.

    Returns:
        A model that takes a dictionary of `source_ids`, `source_mask` and `target_ids`, each [batch, length], and
        gives the logits of the token after each target id, [batch, length, vocabulary]. Targets start with
        `decoder_start_id`. For `features` it takes `token_ids` and `mask`, and gives the encoder's output,
        [batch, length, width].

    Example:
        >>> model = T5("google/flan-t5-small")
    """
    check_task(task)
    config = T5Config(
        vocab_size=vocab_size,
        width=width,
        depth=depth,
        heads=heads,
        hidden=hidden,
        head_size=head_size,
        decoder_depth=None if decoder_depth == depth else decoder_depth,
        activation=activation,
        gated=gated,
        tie_output=tie_output,
        scale_output=scale_output,
        buckets=buckets,
        max_distance=max_distance,
        epsilon=epsilon,
        decoder_start_id=decoder_start_id,
        dropout=dropout,
        inner_dropout=inner_dropout,
    )
    layer = EncoderDecoder(**config.arguments(), name=names.ENCODER_DECODER)
    model = seq2seq_model(layer, task, name)
    record_size(model, config)
    if weights is not None:
        load_t5(model, weights)
    return model


register("t5_small")(functools.partial(T5, width=512, depth=6, heads=8, hidden=2048))
