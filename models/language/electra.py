"""ELECTRA (Clark et al., 2020): an encoder that learns to spot the tokens which a small generator has replaced."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
from keras import KerasTensor, ops

from ..convert.electra import MAPPING
from ..convert.encoders import ADJUSTABLE
from ..convert.stored_arguments import checkpoint_decides
from ..layers.attention import Nonlinearity
from ..registry import Weights, register, serializable
from . import names
from .encoder import Encoder, EncoderConfig, block_stack, dense, initialize
from .encoder_model import EncoderModel
from .heads import HeadConfig, head_outputs, masked_lm_head

# The generator has a third of the discriminator's heads, and of its width.
GENERATOR_SHRINK = 3


@register("electra")
@checkpoint_decides(MAPPING.stored_arguments, ADJUSTABLE)
def Electra(
    weights: Weights = None,
    *,
    task: str = "features",
    num_classes: int = 2,
    pooling: str | Sequence[str] | None = None,
    normalize: bool | None = None,
    vocab_size: int = 30_522,
    width: int = 768,
    depth: int = 12,
    heads: int = 12,
    hidden: int | None = None,
    embedding_width: int | None = None,
    max_positions: int = 512,
    token_types: int = 2,
    activation: str = "gelu",
    epsilon: float = 1e-12,
    dropout: float | None = None,
    attention_dropout: float | None = None,
    head_dropout: float | None = None,
    start_local: bool = False,
    name: str = "electra",
) -> keras.Model:
    """Build ELECTRA. The defaults are ELECTRA-Base.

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
        max_positions: The number of position embeddings.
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

        For pre-training it has the generator as well. It then also takes the masked positions and uniform draws, and
        gives a dictionary of the generator's MLM logits, the corrupted ids and the discriminator's logits. `names.py`
        has their keys and shapes.

    Example:
        >>> model = Electra("google/electra-base-discriminator", task="classification", num_classes=3)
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

    encoder = Encoder(config)
    pooler = dense(config.width, names.POOLER, activation="gelu")
    if task == "pretraining":  # noqa: SIM108, so that it reads as the other encoders do
        outputs = _replaced_token_detection(encoder)
    else:
        outputs = head_outputs(encoder, head, pooler)
    model = EncoderModel(encoder.inputs, outputs, name=name)
    return initialize(model, config, weights, MAPPING, task)


register("electra_base")(functools.partial(Electra, width=768, depth=12, heads=12))


def _replaced_token_detection(encoder: Encoder) -> dict[str, KerasTensor]:
    config = encoder.config

    # The generator is a masked language model that shares the discriminator's embeddings.
    embedded = encoder.embed(encoder.token_ids)
    generated = block_stack(embedded, encoder.attention_bias, _generator_config(config), names.GENERATOR_PREFIX)
    mlm_logits = masked_lm_head(encoder, generated)

    masked_positions = encoder.inputs[names.MASKED_POSITIONS]
    draws = encoder.add_input(names.UNIFORM_DRAWS, dtype=None)
    corrupted_ids = ReplaceBySamples(dtype="float32")([encoder.token_ids, masked_positions, mlm_logits, draws])

    # The discriminator is the encoder itself.
    hidden_layer = dense(config.width, names.REPLACED_TOKEN_DENSE)
    x = hidden_layer(encoder.encode(corrupted_ids))
    x = Nonlinearity(config.activation)(x)
    replaced_logits = dense(1, names.REPLACED_TOKEN_CLASSIFIER, dtype="float32")(x)[..., 0]
    return {
        names.MLM_LOGITS: mlm_logits,
        names.CORRUPTED_IDS: corrupted_ids,
        names.REPLACED_TOKEN_LOGITS: replaced_logits,
    }


def _generator_config(config: EncoderConfig) -> EncoderConfig:
    head_size = config.width // config.heads
    heads = max(1, config.heads // GENERATOR_SHRINK)
    return dataclasses.replace(config, heads=heads, width=heads * head_size, hidden=None)


@serializable
class ReplaceBySamples(keras.Layer):
    """Puts a token that is sampled from the generator's logits at each masked position.

    It is called on `[token_ids, masked_positions, mlm_logits, draws]`, and gives ids of the first one's shape. The
    draws are uniform in [0, 1). They are an input so that a sample does not depend on the replica that takes it.
    """

    def call(self, inputs: list[Any]) -> Any:
        token_ids, masked_positions, mlm_logits, draws = inputs
        cumulative = ops.cumsum(ops.softmax(ops.stop_gradient(mlm_logits)), axis=-1)
        is_below_draw = cumulative[..., :-1] < draws[..., None]
        samples = ops.sum(ops.cast(is_below_draw, "int32"), axis=-1)

        # One-hot, [batch, masked, length]. A position of -1 matches no column.
        columns = ops.arange(ops.shape(token_ids)[1], dtype="int32")
        one_hot = ops.cast(masked_positions[..., None] == columns, "int32")
        is_masked = ops.sum(one_hot, axis=1) > 0
        scattered_samples = ops.max(one_hot * samples[..., None], axis=1)
        return ops.where(is_masked, scattered_samples, token_ids)

    def compute_output_spec(self, inputs: list[Any]) -> Any:
        return keras.KerasTensor(inputs[0].shape, "int32")
