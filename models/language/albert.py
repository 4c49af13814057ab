"""ALBERT (Lan et al., 2020): BERT with narrow embeddings, and one block that is applied again and again."""

from __future__ import annotations

import functools

import keras
from keras import KerasTensor, layers

from ..convert.albert import MAPPING
from ..convert.encoders import stored_architecture
from ..registry import Weights, register
from . import names
from .encoder import Encoder, EncoderConfig, check_task, dense, encoder_block, initialize
from .heads import classification_head, masked_lm_head, sentence_pair_head, span_head


class SharedBlockEncoder(Encoder):
    """An encoder that applies the same block `depth` times."""

    def encode(self, token_ids: KerasTensor) -> KerasTensor:
        x = layers.Dropout(self.config.dropout, name="dropout")(self.embed(token_ids))
        # ALBERT has the projection even where the two widths are equal.
        x = dense(self.config.width, names.PROJECTION)(x)
        block = encoder_block(self.config, f"{names.BLOCK_PREFIX}0")
        for _ in range(self.config.depth):
            x = block(x, self.attention_bias)
        return x


@register("albert", "albert_base")
def Albert(
    weights: Weights = None,
    *,
    task: str = "features",
    num_classes: int = 2,
    vocab_size: int = 30_000,
    width: int = 768,
    depth: int = 12,
    heads: int = 12,
    hidden: int | None = None,
    embedding_width: int | None = 128,
    max_positions: int = 512,
    token_types: int = 2,
    activation: str = "gelu_new",
    epsilon: float = 1e-12,
    dropout: float | None = None,
    attention_dropout: float | None = None,
    start_local: bool = False,
) -> keras.Model:
    """Build ALBERT. The defaults are ALBERT-Base, version 2.

    Args:
        weights: A Hugging Face name or folder, a run folder or a weights file. A checkpoint's own size replaces the
            arguments from `vocab_size` to `epsilon`.
        task: Which head the model has: `features`, `classification`, `question_answering` or `pretraining`.
        num_classes: The number of classes, in classification.
        vocab_size: The number of tokens.
        width: The width of the blocks.
        depth: How many times the block is applied.
        heads: The number of attention heads.
        hidden: The width inside a block's feed-forward network. By default it is four times `width`.
        embedding_width: The width of the embeddings. None means `width`.
        max_positions: The number of position embeddings.
        token_types: The number of token types, which tell the two texts of a pair apart.
        activation: `gelu`, `gelu_new` or `relu`.
        epsilon: The epsilon of layer normalization.
        dropout: The dropout rate. By default it is the checkpoint's, or else 0.
        attention_dropout: The same, for the attention weights.
        start_local: Whether attention starts on each token's neighbours, which speeds up a short run from scratch.

    Returns:
        A model that takes a dictionary of `token_ids`, `mask` and `token_types`, each [batch, length]. By `task`, it
        gives the last block's output, [batch, length, width]; class logits, [batch, classes]; or the logits of an
        answer's start and end, [batch, length, 2].

        For pre-training it also takes the masked positions and the sequence starts, and gives a dictionary of MLM
        logits and sentence-order logits. `names.py` has their keys and shapes.

    Example:
        >>> model = Albert("albert/albert-base-v2", task="classification", num_classes=3)
    """
    check_task(task)
    config = EncoderConfig(
        vocab_size=vocab_size,
        width=width,
        depth=depth,
        heads=heads,
        hidden=hidden,
        embedding_width=embedding_width,
        max_positions=max_positions,
        token_types=token_types,
        activation=activation,
        epsilon=epsilon,
        dropout=0.0,
        attention_dropout=0.0,
        start_local=start_local,
    )
    config = config.with_stored(stored_architecture(weights, MAPPING))
    config = config.with_dropout(dropout, attention_dropout)

    encoder = SharedBlockEncoder(config)
    pooler = dense(config.width, names.POOLER, activation="tanh")
    if task == "features":
        outputs = encoder.encode(encoder.token_ids)
    elif task == "classification":
        outputs = classification_head(encoder, pooler, num_classes)
    elif task == "question_answering":
        outputs = span_head(encoder)
    else:
        sequence = encoder.encode(encoder.token_ids)
        outputs = {
            names.MLM_LOGITS: masked_lm_head(encoder, sequence),
            names.SENTENCE_PAIR_LOGITS: sentence_pair_head(encoder, sequence, pooler),
        }
    model = keras.Model(encoder.inputs, outputs, name="albert")
    return initialize(model, config, weights, MAPPING)


register("albert_large")(functools.partial(Albert, width=1024, depth=24, heads=16))
