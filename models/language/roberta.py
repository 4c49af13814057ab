"""RoBERTa (Liu et al., 2019): BERT with a byte-level vocabulary, pre-trained on masked tokens alone.

XLM-RoBERTa (Conneau et al., 2020) is the same model with a vocabulary for a hundred languages.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import keras

from ..convert.encoders import ADJUSTABLE
from ..convert.roberta import MAPPING, refuse_other_mlm_activation
from ..convert.stored_arguments import checkpoint_decides
from ..registry import Weights, register
from . import names
from .encoder import Encoder, EncoderConfig, dense, initialize
from .encoder_model import EncoderModel
from .heads import HeadConfig, head_outputs, masked_lm_head

# RoBERTa counts positions from after the id of its padding token, which is 1.
POSITION_OFFSET = 2


@register("roberta")
@checkpoint_decides(MAPPING.stored_arguments, ADJUSTABLE)
def Roberta(
    weights: Weights = None,
    *,
    task: str = "features",
    num_classes: int = 2,
    pooling: str | Sequence[str] | None = None,
    normalize: bool | None = None,
    vocab_size: int = 50_265,
    width: int = 768,
    depth: int = 12,
    heads: int = 12,
    hidden: int | None = None,
    embedding_width: int | None = None,
    max_positions: int = 514,
    token_types: int = 1,
    activation: str = "gelu",
    epsilon: float = 1e-5,
    dropout: float | None = None,
    attention_dropout: float | None = None,
    head_dropout: float | None = None,
    start_local: bool = False,
    name: str = "roberta",
) -> keras.Model:
    """Build RoBERTa or XLM-RoBERTa. The defaults are RoBERTa-Base.

    Args:
        weights: A Hugging Face name or folder, a run folder or a weights file. A checkpoint decides the
            arguments from `vocab_size` to `epsilon`, and one that is given must agree with it.
        task: Which head the model has: `features` (none), `classification`, `token_classification`,
            `question_answering` or `pretraining`.
        num_classes: The number of classes of a text or of a token.
        pooling: For `features`, how to make one vector of a text: `mean`, `cls`, `max`, or any modes of `TokenPooling`.
            `auto` follows a checkpoint of sentence-transformers, and is otherwise `mean`.
        normalize: Whether that vector is scaled to a length of 1. With `auto`, the checkpoint decides by default.
        vocab_size: The number of tokens.
        width: The width of the blocks.
        depth: The number of blocks.
        heads: The number of attention heads.
        hidden: The width inside a block's feed-forward network. By default it is four times `width`.
        embedding_width: The width of the embeddings. By default it is `width`.
        max_positions: The number of position embeddings, of which the first two are not used.
        token_types: The number of token types, which tell the two texts of a pair apart.
        activation: `gelu`, `gelu_new` or `relu`.
        epsilon: The epsilon of layer normalization.
        dropout: The dropout rate. By default it is the checkpoint's, or else 0.1.
        attention_dropout: The same, for the attention weights.
        head_dropout: The same, for the head. By default it is the checkpoint's, or else follows `dropout`.
        start_local: Whether attention starts on each token's neighbours, which speeds up a short run from scratch.
        name: The model's name.

    Returns:
        A model that takes a dictionary of `token_ids`, `mask` and optional `token_types`, each [batch, length], or the
        output of a Hugging Face tokenizer. By `task`, it gives the last block's output, [batch, length, width], which
        `pooling` makes [batch, width]; class logits, [batch, classes]; each token's, [batch, length, classes]; or the
        logits of an answer's start and end, [batch, length, 2].

        For pre-training it also takes the masked positions, and gives a dictionary with the MLM logits. `names.py` has
        their keys and shapes.

    Example:
        >>> model = Roberta("FacebookAI/roberta-base", task="classification", num_classes=3)
    """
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
    config = config.with_dropout(dropout, attention_dropout)
    head = HeadConfig(task=task, num_classes=num_classes, dropout=head_dropout, pooling=pooling, normalize=normalize)
    head = head.with_stored(weights, MAPPING, config)

    encoder = Encoder(config, position_offset=POSITION_OFFSET)
    pooler = dense(config.width, names.POOLER, activation="tanh")
    if task == "pretraining":
        refuse_other_mlm_activation(weights)
        sequence = encoder.encode(encoder.token_ids)
        outputs = {names.MLM_LOGITS: masked_lm_head(encoder, sequence)}
    else:
        outputs = head_outputs(encoder, head, pooler)
    model = EncoderModel(encoder.inputs, outputs, name=name)
    return initialize(model, config, weights, MAPPING, task)


register("roberta_base")(functools.partial(Roberta, width=768, depth=12, heads=12))
register("xlm_roberta_base")(functools.partial(Roberta, vocab_size=250_002, width=768, depth=12, heads=12))
