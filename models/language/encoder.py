"""The bidirectional encoder on which BERT and its relatives put their heads.

Keras draws a seed whenever a layer with an initializer or with dropout is created. What a seed gives therefore
depends on the order in which this module, `heads.py` and a family's constructor create their layers.
"""

from __future__ import annotations

import dataclasses

import keras
import numpy as np
from keras import KerasTensor, layers

from ..convert.encoders import EncoderMapping, load_encoder
from ..convert.load_report import LoadReport, set_load_report
from ..layers.attention import TransformerBlock, normal
from ..layers.embeddings import SequenceLayout, TokenEmbeddings
from ..registry import Weights
from . import names

# With `start_local`: the amplitude of the position embeddings, and the gain of the query and key weights.
_LOCAL_AMPLITUDE = 0.05
_LOCAL_GAIN = 50


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The size of an encoder. `Bert` describes the fields."""

    vocab_size: int
    width: int
    depth: int
    heads: int
    hidden: int | None
    embedding_width: int | None
    max_positions: int
    token_types: int
    activation: str
    epsilon: float
    dropout: float
    attention_dropout: float
    start_local: bool

    def with_dropout(self, dropout: float | None, attention_dropout: float | None) -> EncoderConfig:
        """Return a copy with those of the two rates that are not None."""
        return dataclasses.replace(
            self,
            dropout=self.dropout if dropout is None else dropout,
            attention_dropout=self.attention_dropout if attention_dropout is None else attention_dropout,
        )


class Encoder:
    """Builds the graph of an encoder: its inputs, its embeddings and its blocks. It is not a layer itself.

    Args:
        config: The encoder's size.
        position_offset: The row of the position embeddings which a sequence's first token uses.

    Attributes:
        inputs: The inputs of the model so far, by name. Heads add theirs with `add_input`.
        embeddings: The embedding layer, which the masked-language-model head shares.
    """

    def __init__(self, config: EncoderConfig, position_offset: int = 0) -> None:
        self.config = config
        self.inputs: dict[str, KerasTensor] = {}
        self.token_ids = self.add_input(names.TOKEN_IDS)
        self.mask = self.add_input(names.MASK)
        self.token_types = self.add_input(names.TOKEN_TYPES)
        self.positions, self.attention_bias = SequenceLayout(name="layout")(self.mask)
        self.embeddings = TokenEmbeddings(
            vocab_size=config.vocab_size,
            width=config.embedding_width or config.width,
            positions=config.max_positions,
            offset=position_offset,
            types=config.token_types,
            epsilon=config.epsilon,
            name=names.EMBEDDINGS,
        )

    def add_input(self, name: str, dtype: str | None = "int32") -> KerasTensor:
        """Give the model a further input, [batch, any length]."""
        self.inputs[name] = keras.Input([None], dtype=dtype, name=name)
        return self.inputs[name]

    def embed(self, token_ids: KerasTensor) -> KerasTensor:
        """Return the embeddings of `token_ids`, [batch, length, embedding width]."""
        return self.embeddings([token_ids, self.positions, self.token_types])

    def encode(self, token_ids: KerasTensor) -> KerasTensor:
        """Create the blocks, and return their output for `token_ids`, [batch, length, width]. Call it once."""
        return block_stack(self.embed(token_ids), self.attention_bias, self.config)


def dense(units: int, name: str, activation: str | None = None, dtype: str | None = None) -> layers.Dense:
    """Return a dense layer that is initialized as BERT's are."""
    return layers.Dense(units, activation, kernel_initializer=normal(0.02), name=name, dtype=dtype)


def encoder_block(config: EncoderConfig, name: str) -> TransformerBlock:
    """Return one block of an encoder of this size."""
    return TransformerBlock(
        heads=config.heads,
        hidden=config.hidden or 4 * config.width,
        activation=config.activation,
        dropout=config.dropout,
        attention_dropout=config.attention_dropout,
        epsilon=config.epsilon,
        name=name,
    )


def block_stack(x: KerasTensor, attention_bias: KerasTensor, config: EncoderConfig, prefix: str = "") -> KerasTensor:
    """Pass embeddings through dropout, a projection if their width differs, and `config.depth` new blocks."""
    x = layers.Dropout(config.dropout, name=f"{prefix}dropout")(x)
    if x.shape[-1] != config.width:
        x = dense(config.width, prefix + names.PROJECTION)(x)
    blocks = [encoder_block(config, f"{prefix}{names.BLOCK_PREFIX}{number}") for number in range(config.depth)]
    for block in blocks:
        x = block(x, attention_bias)
    return x


def initialize(
    model: keras.Model, config: EncoderConfig, weights: Weights, mapping: EncoderMapping, task: str
) -> keras.Model:
    """Give a new encoder its first weights, from `weights` if there are any, and record the size that it has."""
    if config.start_local:
        _start_with_local_attention(model)
    report = LoadReport() if weights is None else load_encoder(model, weights, mapping, task)
    set_load_report(model, dataclasses.replace(report, arguments=dataclasses.asdict(config)))
    return model


def _start_with_local_attention(model: keras.Model) -> None:
    """Near positions get similar vectors, and equal query and key weights make similar vectors attend to each other."""
    position_table = model.get_layer(names.EMBEDDINGS).tables["position"].embeddings
    length, width = position_table.shape
    columns = np.arange(width)
    # Each pair of columns is the sine and the cosine of one frequency.
    angles = np.arange(length)[:, None] * (columns // 2 * 2 + 1) / width
    phases = columns % 2 * np.pi / 2
    position_table.assign(_LOCAL_AMPLITUDE * np.sin(angles + phases))

    for layer in model.layers:
        if isinstance(layer, TransformerBlock):
            attention = layer.attentions[0]
            input_width = attention.query.kernel.shape[0]
            kernel = attention.query.kernel * (_LOCAL_GAIN * input_width**-0.5)
            attention.query.kernel.assign(kernel)
            attention.key.kernel.assign(kernel)
