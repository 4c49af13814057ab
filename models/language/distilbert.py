"""DistilBERT (Sanh et al., 2019): BERT with half the blocks, no token types and no next-sentence head."""

from __future__ import annotations

import keras

from ..convert.distilbert import MAPPING
from ..convert.encoders import stored_architecture
from ..registry import Weights, register
from . import names
from .encoder import Encoder, EncoderConfig, check_task, dense, initialize
from .heads import classification_head, masked_lm_head, span_head


@register("distilbert")
def DistilBert(
    weights: Weights = None,
    *,
    task: str = "features",
    num_classes: int = 2,
    vocab_size: int = 30_522,
    width: int = 768,
    depth: int = 6,
    heads: int = 12,
    hidden: int | None = None,
    embedding_width: int | None = None,
    max_positions: int = 512,
    token_types: int = 0,
    activation: str = "gelu",
    epsilon: float = 1e-12,
    dropout: float | None = None,
    attention_dropout: float | None = None,
    start_local: bool = False,
) -> keras.Model:
    """Build DistilBERT.

    Args:
        weights: A Hugging Face name or folder, a run folder or a weights file. A checkpoint's own size replaces the
            arguments from `vocab_size` to `epsilon`.
        task: Which head the model has: `features`, `classification`, `question_answering` or `pretraining`.
        num_classes: The number of classes, in classification.
        vocab_size: The number of tokens.
        width: The width of the blocks.
        depth: The number of blocks.
        heads: The number of attention heads.
        hidden: The width inside a block's feed-forward network. By default it is four times `width`.
        embedding_width: The width of the embeddings. By default it is `width`.
        max_positions: The number of position embeddings.
        token_types: The number of token types, which tell the two texts of a pair apart.
        activation: `gelu`, `gelu_new` or `relu`.
        epsilon: The epsilon of layer normalization.
        dropout: The dropout rate. By default it is the checkpoint's, or else 0.1.
        attention_dropout: The same, for the attention weights.
        start_local: Whether attention starts on each token's neighbours, which speeds up a short run from scratch.

    Returns:
        A model that takes a dictionary of `token_ids`, `mask` and `token_types`, each [batch, length]. By `task`, it
        gives the last block's output, [batch, length, width]; class logits, [batch, classes]; or the logits of an
        answer's start and end, [batch, length, 2].

        For pre-training it also takes the masked positions, and gives a dictionary with the MLM logits. `names.py` has
        their keys and shapes.

    Example:
        >>> model = DistilBert("distilbert/distilbert-base-uncased", task="classification", num_classes=3)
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
        dropout=0.1,
        attention_dropout=0.1,
        start_local=start_local,
    )
    config = config.with_stored(stored_architecture(weights, MAPPING))
    config = config.with_dropout(dropout, attention_dropout)

    encoder = Encoder(config)
    pooler = dense(config.width, names.POOLER, activation="relu")
    if task == "features":
        outputs = encoder.encode(encoder.token_ids)
    elif task == "classification":
        outputs = classification_head(encoder, pooler, num_classes)
    elif task == "question_answering":
        outputs = span_head(encoder)
    else:
        sequence = encoder.encode(encoder.token_ids)
        outputs = {names.MLM_LOGITS: masked_lm_head(encoder, sequence)}
    model = keras.Model(encoder.inputs, outputs, name="distilbert")
    return initialize(model, config, weights, MAPPING)
