"""Makes a model of an encoder-decoder layer."""

from __future__ import annotations

import dataclasses
from typing import Any

import keras

from ..convert.load_report import LoadReport, set_load_report
from ..layers.encoder_decoder import BaseEncoderDecoder
from . import names


@dataclasses.dataclass(frozen=True, kw_only=True)
class Seq2SeqConfig:
    """The size of an encoder-decoder. `Transformer` describes the fields."""

    width: int
    depth: int
    heads: int
    hidden: int
    dropout: float
    inner_dropout: float
    vocab_size: int
    head_size: int | None

    def arguments(self) -> dict[str, Any]:
        """Return the fields that have a value, as arguments for a family's layer or its constructor."""
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


def seq2seq_model(layer: BaseEncoderDecoder, config: Seq2SeqConfig, name: str) -> keras.Model:
    """Wrap `layer` in a model with named inputs, and record the size that it has."""
    input_names = (names.SOURCE_IDS, names.SOURCE_MASK, names.TARGET_IDS)
    inputs = {input_name: keras.Input([None], dtype="int32", name=input_name) for input_name in input_names}
    model = keras.Model(inputs, layer(list(inputs.values())), name=name)
    set_load_report(model, LoadReport(config.arguments()))
    return model
