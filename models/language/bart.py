"""BART (Lewis et al., 2019): an encoder like BERT's and a decoder like GPT's, pre-trained to repair damaged text.

It differs from the Transformer in learning its positions, in normalizing its embeddings and the end of each branch,
and in using GELU.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..convert.bart import load_bart, stored_architecture
from ..convert.stored_arguments import checkpoint_decides
from ..layers.attention import TransformerBlock, normal
from ..layers.embeddings import LastToken
from ..layers.encoder_decoder import (
    BaseEncoderDecoder,
    DecoderCache,
    EncodedSource,
    causal_bias,
    padding_bias,
    run_decoder_blocks,
    shift_right,
)
from ..registry import Weights, register
from . import names
from .encoder import dense
from .seq2seq import Seq2SeqConfig, check_task, record_size, seq2seq_model, text_inputs

TASKS = ("text_to_text", "classification", "features")
EPSILON = 1e-5
# The first rows of each table of positions are not used.
POSITION_OFFSET = 2
# The standard deviation of the initial weights from BART-Base's width on.
DEVIATION = 0.02
BASE_WIDTH = 768


@keras.saving.register_keras_serializable("tf_examples", name="BartEncoderDecoder")
class EncoderDecoder(BaseEncoderDecoder):
    """BART's layers. `Bart` describes the arguments.

    Weights files refer to this class and to its attributes by name, so those names cannot change.

    Attributes:
        words: The token embeddings, which the source, the target and the output layer share.
        positions: The position embeddings of the encoder, and those of the decoder.
        norms: The normalization of the encoder's embeddings, and that of the decoder's.
        logits_bias: Is added to the logits. A checkpoint may set it, and training leaves it as it is.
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
        attention_dropout: float,
        max_positions: int,
        activation: str,
        scale_embeddings: bool,
        decoder_start_id: int,
        decoder_depth: int | None = None,
        decoder_heads: int | None = None,
        decoder_hidden: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(vocab_size, width, decoder_start_id, max_length=max_positions, **kwargs)
        policy = self.dtype_policy
        # With BART-Base's deviation, a narrow model's branches start so weak that it learns to ignore the source.
        deviation = DEVIATION * max(1, BASE_WIDTH / width) ** 0.5
        new_block = functools.partial(
            TransformerBlock,
            activation=activation,
            dropout=dropout,
            attention_dropout=attention_dropout,
            hidden_dropout=inner_dropout,
            epsilon=EPSILON,
            deviation=deviation,
            dtype=policy,
        )
        new_decoder_block = functools.partial(new_block, decoder_heads or heads, decoder_hidden or hidden, cross=True)
        position_rows = max_positions + POSITION_OFFSET

        self.embedding_scale = width**0.5 if scale_embeddings else 1.0
        self.words = layers.Embedding(vocab_size, width, normal(deviation), dtype=policy, name=names.EMBEDDINGS)
        self.positions = [layers.Embedding(position_rows, width, normal(deviation), dtype=policy) for _ in range(2)]
        self.norms = [layers.LayerNormalization(epsilon=EPSILON, dtype=policy) for _ in range(2)]
        self.dropout = layers.Dropout(dropout, dtype=policy)
        self.encoder = [new_block(heads, hidden, name=f"encoder_block{number}") for number in range(depth)]
        self.decoder = [new_decoder_block(name=f"decoder_block{number}") for number in range(decoder_depth or depth)]
        self.logits_bias = self.add_weight([vocab_size], "zeros", name="logits_bias", trainable=False, autocast=False)
        for layer in (self.words, *self.positions, *self.norms, *self.encoder, *self.decoder):
            layer.build((None, None, width))
        self.built = True

    def encode(self, source_ids: Any, source_mask: Any, training: bool | None = False) -> EncodedSource:
        positions = ops.arange(ops.shape(source_ids)[1], dtype="int32")
        bias = padding_bias(source_mask)
        x = self.norms[0](self._embed(source_ids, positions, self.positions[0]))
        x = self.dropout(x, training=training)
        for block in self.encoder:
            x = block(x, bias, training=training)
        return EncodedSource([block.project_context(x) for block in self.decoder], bias)

    def decode(
        self,
        target_ids: Any,
        start: Any,
        cache: DecoderCache | None,
        source: EncodedSource,
        training: bool | None = False,
    ) -> tuple[Any, DecoderCache]:
        x, cache = self._run_decoder(target_ids, start, cache, source, training)
        return self.tied_logits(x, self.words.embeddings) + self.logits_bias, cache

    def features(self, token_ids: Any, mask: Any, training: bool | None = False) -> Any:
        """The encoder and the decoder both read the text, and the decoder's last output stands for each token."""
        source = self.encode(token_ids, mask, training)
        x, _ = self._run_decoder(shift_right(token_ids, self.decoder_start_id), 0, None, source, training)
        return x

    def _run_decoder(
        self, target_ids: Any, start: Any, cache: DecoderCache | None, source: EncodedSource, training: bool | None
    ) -> tuple[Any, DecoderCache]:
        all_positions = ops.arange(start + ops.shape(target_ids)[1], dtype="int32")
        new_positions = all_positions[start:]
        x = self.norms[1](self._embed(target_ids, new_positions, self.positions[1]))
        x = self.dropout(x, training=training)
        bias = causal_bias(new_positions, all_positions)
        return run_decoder_blocks(self.decoder, x, bias, cache, source, training)

    def _embed(self, token_ids: Any, positions: Any, position_table: layers.Embedding) -> Any:
        return self.words(token_ids) * self.embedding_scale + position_table(positions + POSITION_OFFSET)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BartConfig(Seq2SeqConfig):
    """The arguments of BART's layer. `Bart` describes them."""

    decoder_depth: int | None
    decoder_heads: int | None
    decoder_hidden: int | None
    max_positions: int
    activation: str
    scale_embeddings: bool
    decoder_start_id: int
    attention_dropout: float
    head_dropout: float


@register("bart", "bart_base")
@checkpoint_decides(stored_architecture, adjustable=["dropout", "attention_dropout", "inner_dropout", "head_dropout"])
def Bart(
    weights: Weights = None,
    *,
    task: str = "text_to_text",
    num_classes: int = 2,
    vocab_size: int = 50_265,
    width: int = 768,
    depth: int = 6,
    heads: int = 12,
    hidden: int = 3072,
    decoder_depth: int | None = None,
    decoder_heads: int | None = None,
    decoder_hidden: int | None = None,
    max_positions: int = 1024,
    activation: str = "gelu",
    scale_embeddings: bool = False,
    decoder_start_id: int = 2,
    dropout: float = 0.1,
    attention_dropout: float = 0.0,
    inner_dropout: float = 0.0,
    head_dropout: float = 0.0,
    name: str = "bart",
) -> keras.Model:
    """Build BART. The defaults are BART-Base.

    Args:
        weights: A Hugging Face name or folder, a run folder or a weights file. A checkpoint decides the arguments from
            `vocab_size` to `decoder_start_id`.
        task: Which head the model has: `text_to_text`, `classification`, or `features` for none.
        num_classes: The number of classes, in classification.
        vocab_size: The number of tokens, which the source and the target share.
        width: The width of the embeddings and the blocks.
        depth: The number of blocks in the encoder.
        heads: The number of attention heads in the encoder.
        hidden: The width inside the encoder's feed-forward networks.
        decoder_depth: The number of blocks in the decoder. By default it is the encoder's, as are the next two.
        decoder_heads: The number of attention heads in the decoder.
        decoder_hidden: The width inside the decoder's feed-forward networks.
        max_positions: The most tokens in a source, and in a target.
        activation: The feed-forward networks' activation, such as `gelu` or `relu`.
        scale_embeddings: Whether token embeddings are multiplied by the square root of `width`.
        decoder_start_id: The token that the decoder reads first. In BART's vocabulary it is the end mark.
        dropout: The dropout rate of the embeddings and of each branch. A checkpoint's rates replace the defaults.
        attention_dropout: The dropout rate of the attention weights.
        inner_dropout: The dropout rate inside the feed-forward networks.
        head_dropout: The dropout rate in the classification head.
        name: The model's name.

    Returns:
        For `text_to_text`, a model that takes a dictionary of `source_ids`, `source_mask` and `target_ids`, each
        [batch, length], and gives the logits of the token after each target id, [batch, length, vocabulary]. Targets
        start with `decoder_start_id`.

        Otherwise a model that takes `token_ids` and `mask`, and gives class logits, [batch, classes], or the decoder's
        last output, [batch, length, width].

    Example:
        >>> model = Bart("facebook/bart-large-mnli", task="classification", num_classes=3)
    """
    check_task(task, TASKS)
    config = BartConfig(
        vocab_size=vocab_size,
        width=width,
        depth=depth,
        heads=heads,
        hidden=hidden,
        decoder_depth=decoder_depth,
        decoder_heads=decoder_heads,
        decoder_hidden=decoder_hidden,
        max_positions=max_positions,
        activation=activation,
        scale_embeddings=scale_embeddings,
        decoder_start_id=decoder_start_id,
        dropout=dropout,
        attention_dropout=attention_dropout,
        inner_dropout=inner_dropout,
        head_dropout=head_dropout,
    )

    layer_arguments = config.arguments()
    del layer_arguments["head_dropout"]
    layer = EncoderDecoder(**layer_arguments, name=names.ENCODER_DECODER)
    if task == "classification":
        inputs = text_inputs()
        sequence = layer(list(inputs.values()), headless=True)
        logits = _classification_head(sequence, inputs[names.MASK], num_classes, config.head_dropout)
        model = keras.Model(inputs, logits, name=name)
    else:
        model = seq2seq_model(layer, task, name)
    record_size(model, config)
    if weights is not None:
        load_bart(model, weights, task)
    return model


def _classification_head(sequence: KerasTensor, mask: KerasTensor, num_classes: int, dropout: float) -> KerasTensor:
    """Classify a text by its last token, the end mark, which is the only one at which the decoder has read it all."""
    x = LastToken(name=names.LAST_TOKEN)([sequence, mask])
    x = layers.Dropout(dropout, name=names.POOLER_DROPOUT)(x)
    x = dense(sequence.shape[-1], names.POOLER, activation="tanh")(x)
    x = layers.Dropout(dropout, name=names.CLASSIFIER_DROPOUT)(x)
    return dense(num_classes, names.CLASSIFIER, dtype="float32")(x)


register("bart_large")(functools.partial(Bart, width=1024, depth=12, heads=16, hidden=4096))
