"""Turns a language model into a checkpoint of transformers, by running its loader's mapping backwards."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from ..language import names
from ..layers.embeddings import Bias
from ..registry import get_constructor
from . import bart, gpt2, t5
from .encoder_families import MAPPINGS
from .encoders import EncoderMapping, stored_names
from .load_report import load_report
from .locate import WeightsError
from .tensors import module_tensors

FAMILIES = (*MAPPINGS, "bart", "gpt2", "t5")
# The head of an encoder that has learned to fill in gaps, and nothing about pairs of sentences.
MASKED_LM = "masked_lm"

# The encoders' arguments that only some families have a key for in config.json.
_OPTIONAL_ARGUMENTS = ("embedding_width", "token_types", "epsilon")


@dataclass(frozen=True)
class HubCheckpoint:
    """What goes into `config.json`, and into `model.safetensors`."""

    config: dict[str, Any]
    tensors: dict[str, np.ndarray]


def to_checkpoint(model: keras.Model, family: str, head: str) -> HubCheckpoint:
    """Return a model's settings and weights as transformers names them.

    Args:
        model: What the family's constructor returned, trained or not.
        family: One of `FAMILIES`.
        head: The `task` that the constructor was given. `MASKED_LM` is `pretraining` without its head for pairs.

    Raises:
        WeightsError: If the model has a setting that transformers has no place for.

    Example:
        >>> to_checkpoint(Bert(task="classification"), "bert", "classification").config["architectures"]
        ['BertForSequenceClassification']
    """
    arguments = load_report(model).arguments
    if family == "bart":
        return HubCheckpoint(bart.to_config(arguments, head), bart.to_tensors(model, head))
    if family == "t5":
        return HubCheckpoint(t5.to_config(arguments), module_tensors(t5.stored_modules(model)))
    if family == "gpt2":
        tensors = {name: np.concatenate(parts, axis=-1) for name, parts in gpt2.variables_by_name(model).items()}
        return HubCheckpoint(gpt2.KEYS.to_config(arguments, head), tensors)
    _refuse_unknown_settings(arguments, family, head)
    mapping = MAPPINGS[family]
    return HubCheckpoint(_encoder_config(model, mapping, head), _encoder_tensors(model, mapping, head))


def swap_tokens(checkpoint: HubCheckpoint, family: str, first_id: int, second_id: int) -> None:
    """Have two tokens of an encoder's vocabulary change places, in each tensor that has a row for each token."""
    mapping = MAPPINGS[family]
    embeddings = f"{mapping.prefix}.embeddings.word_embeddings.weight"
    output_bias = f"{mapping.heads['pretraining'].get(names.MLM_BIAS)}.bias"
    for name in checkpoint.tensors.keys() & {embeddings, output_bias}:
        rows = np.arange(len(checkpoint.tensors[name]))
        rows[[first_id, second_id]] = second_id, first_id
        checkpoint.tensors[name] = checkpoint.tensors[name][rows]


def _refuse_unknown_settings(arguments: Mapping[str, Any], family: str, head: str) -> None:
    """An argument without a key keeps its default when a checkpoint is loaded, so only that value can be written."""
    parameters = inspect.signature(get_constructor(family)).parameters
    keys = MAPPINGS[family].config.arguments
    refused = [name for name in _OPTIONAL_ARGUMENTS if name not in keys and arguments[name] != parameters[name].default]
    if "embedding_width" in refused and arguments["embedding_width"] == arguments["width"]:
        refused.remove("embedding_width")
    if "token_types" in keys and not arguments["token_types"]:
        refused.append("token_types")
    # In transformers, the masked-language head of RoBERTa has GELU whatever its blocks have.
    if family == "roberta" and _task_of(head) == "pretraining" and arguments["activation"] != "gelu":
        refused.append("activation")
    if refused:
        shown = ", ".join(f"{name}={arguments[name]}" for name in refused)
        raise WeightsError(f"transformers has no {family} with {shown}")


def _encoder_config(model: keras.Model, mapping: EncoderMapping, head: str) -> dict[str, Any]:
    arguments = dict(load_report(model).arguments)
    arguments["hidden"] = arguments["hidden"] or 4 * arguments["width"]
    arguments["embedding_width"] = arguments["embedding_width"] or arguments["width"]
    config = mapping.config.to_config(arguments, _task_of(head))
    masked_lm_classes = [name for name in mapping.config.heads if name.endswith("ForMaskedLM")]
    if head == MASKED_LM and masked_lm_classes:
        config["architectures"] = masked_lm_classes[:1]
    if head in mapping.head_dropout:
        rates = [layer.rate for layer in model.layers if layer.name == names.CLASSIFIER_DROPOUT]
        config[mapping.head_dropout[head]] = float(rates[0] if rates else 0)
    return config


def _encoder_tensors(model: keras.Model, mapping: EncoderMapping, head: str) -> dict[str, np.ndarray]:
    left_out = (names.POOLER, names.SENTENCE_PAIR_CLASSIFIER) if head == MASKED_LM else ()
    tensors = {}
    for layer, module in stored_names(model, mapping, _task_of(head)):
        if isinstance(layer, Bias):
            tensors[f"{module}.bias"] = layer.get_weights()[0]
        elif layer.name not in left_out:
            tensors |= module_tensors({module: layer})

    projection = f"{mapping.prefix}.{mapping.projection}"
    if mapping.config.model_type == "albert" and f"{projection}.weight" not in tensors:
        # transformers projects ALBERT's embeddings even where they are as wide as its blocks.
        width = model.get_layer(names.EMBEDDINGS).width
        tensors[f"{projection}.weight"] = np.eye(width, dtype=np.float32)
        tensors[f"{projection}.bias"] = np.zeros(width, np.float32)
    return tensors


def _task_of(head: str) -> str:
    return "pretraining" if head == MASKED_LM else head
