"""Makes a model of an encoder-decoder layer."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras

from ..convert.load_report import LoadReport, set_load_report
from ..layers.encoder_decoder import BaseEncoderDecoder
from . import names

TASKS = ("text_to_text", "features")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Seq2SeqConfig:
    """The size of an encoder-decoder. `Transformer` describes the fields, and the other families add theirs."""

    width: int
    depth: int
    heads: int
    hidden: int
    dropout: float
    inner_dropout: float
    vocab_size: int
    head_size: int | None = None

    def arguments(self) -> dict[str, Any]:
        """Return the fields as arguments for a family's layer or its constructor, without those at their default."""
        values = dataclasses.asdict(self)
        changed = [field.name for field in dataclasses.fields(self) if values[field.name] not in (None, field.default)]
        return {name: values[name] for name in changed}


def check_task(task: str, tasks: Sequence[str] = TASKS) -> None:
    """Refuse a task that a family has no head for."""
    if task not in tasks:
        raise ValueError(f"task should be one of {', '.join(tasks)}, not {task!r}")


def text_inputs() -> dict[str, keras.KerasTensor]:
    """Return the inputs of a model that reads one text and writes none."""
    return _id_inputs(names.TOKEN_IDS, names.MASK)


def seq2seq_model(layer: BaseEncoderDecoder, task: str, name: str) -> keras.Model:
    """Wrap `layer` in a model with named inputs, which gives its `features` or, for `text_to_text`, its logits."""
    if task == "features":
        inputs = text_inputs()
        return keras.Model(inputs, layer(list(inputs.values()), headless=True), name=name)
    inputs = _id_inputs(names.SOURCE_IDS, names.SOURCE_MASK, names.TARGET_IDS)
    return keras.Model(inputs, layer(list(inputs.values())), name=name)


def record_size(model: keras.Model, config: Seq2SeqConfig) -> None:
    """Record the arguments that build `model` again without its checkpoint."""
    set_load_report(model, LoadReport(config.arguments()))


def _id_inputs(*input_names: str) -> dict[str, keras.KerasTensor]:
    return {name: keras.Input([None], dtype="int32", name=name) for name in input_names}
