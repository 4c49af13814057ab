"""Loads a text encoder from a Hugging Face checkpoint, or from a run of any of its tasks.

Each family describes its checkpoints with an `EncoderMapping`, in a file of its own beside this one.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from ..language import names
from ..layers.attention import TransformerBlock
from ..layers.embeddings import Bias
from ..weights import load_weights
from .config_keys import ConfigKeys
from .load_report import LoadReport
from .locate import Source, WeightsError, locate
from .saved_layers import copy_saved_layers
from .tensors import Tensors, is_hub_layout, run_arguments

# The arguments that a run decides, when it is given as the weights.
_RUN_ARGUMENTS = (
    "vocab_size", "width", "depth", "heads", "hidden", "embedding_width", "max_positions", "token_types", "activation",
    "epsilon", "dropout", "attention_dropout", "start_local",
)  # fmt: skip
# Those of them in which the caller may differ from the checkpoint.
ADJUSTABLE = ("dropout", "attention_dropout", "start_local")


@dataclass(frozen=True, kw_only=True)
class BlockMapping:
    """What a checkpoint calls the layers of a block. They follow `prefix`, in which `{}` is the block's number."""

    prefix: str
    query: str
    key: str
    value: str
    attention_output: str
    attention_norm: str
    expand: str
    contract: str
    feed_forward_norm: str


@dataclass(frozen=True, kw_only=True)
class EncoderMapping:
    """What the Hugging Face checkpoints of one family call things.

    Attributes:
        config: The keys of config.json.
        block: The names within a block.
        projection: The name of the layer between narrow embeddings and the first block.
        base_pooler: The name of the pooler, if it is a part of the encoder and not of a head.
        heads: For each task, the names of its head's layers.
        head_dropout: For each task whose head has a dropout rate of its own, its key in config.json.
        optional_prefixes: How the names of the layers start that a checkpoint need not have.
    """

    config: ConfigKeys
    block: BlockMapping
    projection: str = "embeddings_project"
    base_pooler: str | None = None
    heads: Mapping[str, Mapping[str, str]]
    head_dropout: Mapping[str, str]
    optional_prefixes: tuple[str, ...] = names.HEAD_PREFIXES

    @property
    def prefix(self) -> str:
        """What a checkpoint with a head puts before the names of the encoder's own tensors."""
        return self.config.model_type

    def stored_arguments(self, weights: Source) -> dict[str, Any]:
        """Return the constructor's arguments that a checkpoint or a run decides. Another family's is refused."""
        family = self.config.model_type
        in_run = run_arguments(locate(weights, family))
        # A run names a preset, such as bert_large.
        preset = str(in_run.get("name", family))
        if family not in preset.split("_"):
            raise WeightsError(f"{weights} holds {preset.split('_')[0]}, not {family}")
        arguments = {name: value for name, value in in_run.items() if name in _RUN_ARGUMENTS}
        return arguments | self.config.read_arguments(weights)


def load_encoder(model: keras.Model, weights: Source, mapping: EncoderMapping, task: str) -> LoadReport:
    """Load `weights` into an encoder with the head of `task`.

    The encoder must be whole. A head that the checkpoint lacks, or has for another number of classes, stays new.

    Returns:
        The layers that stayed new, and what the checkpoint had left over.
    """
    path = locate(weights)
    saved_model = path / "model.keras" if path.is_dir() else path
    if is_hub_layout(path):
        loaded, left_over = _load_hub_checkpoint(model, path, mapping, task)
    elif saved_model.suffix == ".keras":
        loaded, left_over = copy_saved_layers(model, saved_model)
    else:
        load_weights(model, path)
        return LoadReport()
    new_layers = tuple(layer.name for layer in model.layers if layer.weights and layer.name not in loaded)
    for name in new_layers:
        if not name.startswith(mapping.optional_prefixes):
            raise WeightsError(f"{weights} has nothing that fits {name}")
    return LoadReport(new_layers=new_layers, left_over=left_over)


def stored_names(model: keras.Model, mapping: EncoderMapping, task: str) -> Iterator[tuple[keras.Layer, str]]:
    """Yield each layer that holds weights, with the name of its module in a checkpoint that has the head of `task`.

    A layer that such a checkpoint has no place for, as those of ELECTRA's generator, is left out.
    """
    head = mapping.heads.get(task, {})
    for layer in model.layers:
        if layer.name in head:
            yield layer, head[layer.name]
        elif layer.name == names.POOLER and mapping.base_pooler:
            yield layer, f"{mapping.prefix}.{mapping.base_pooler}"
        for part, name in _encoder_parts(layer, mapping):
            yield part, f"{mapping.prefix}.{name}"


def _load_hub_checkpoint(
    model: keras.Model, path: Path, mapping: EncoderMapping, task: str
) -> tuple[set[str], tuple[str, ...]]:
    """Fill the model from safetensors. Returns the names of the layers that were filled, and of the spare tensors."""
    tensors = Tensors.open(path, functools.partial(_standard_name, prefix=mapping.prefix))
    head = mapping.heads.get(task, {}) if _has_head(task, mapping.config.read_head(path)) else {}
    loaded = set()
    for layer in model.layers:
        for part, name in _encoder_parts(layer, mapping):
            tensors.fill(part, name)
            loaded.add(layer.name)
        candidates = [head[layer.name]] if layer.name in head else []
        if layer.name == names.POOLER and mapping.base_pooler:
            candidates.append(mapping.base_pooler)
        if _fill_head(tensors, layer, candidates):
            loaded.add(layer.name)
    return loaded, tensors.finish(_spare_tensors(mapping))


def _has_head(task: str, stored_task: str | None) -> bool:
    """The heads for texts and for tokens have the same name and shape, so only config.json tells them apart."""
    return (task == "token_classification") == (stored_task == "token_classification")


def _standard_name(name: str, prefix: str) -> str:
    """A checkpoint with a head puts the family before the encoder's names, and an old one says gamma and beta."""
    name = name.removeprefix(f"{prefix}.")
    name = re.sub(r"\.gamma$", ".weight", name)
    return re.sub(r"\.beta$", ".bias", name)


def _encoder_parts(layer: keras.Layer, mapping: EncoderMapping) -> list[tuple[keras.Layer, str]]:
    """The layers with weights inside one layer of the encoder, each with its stored name. A head has none."""
    if layer.name == names.EMBEDDINGS:
        tables = [(table, f"embeddings.{kind}_embeddings") for kind, table in layer.tables.items()]
        return [*tables, (layer.norm, "embeddings.LayerNorm")]
    if layer.name == names.PROJECTION:
        return [(layer, mapping.projection)]
    if layer.name.startswith(names.BLOCK_PREFIX):
        return _block_parts(layer, mapping.block)
    return []


def _block_parts(block: TransformerBlock, stored: BlockMapping) -> list[tuple[keras.Layer, str]]:
    prefix = stored.prefix.format(block.name.removeprefix(names.BLOCK_PREFIX))
    attention = block.attentions[0]
    parts = [
        (attention.query, stored.query),
        (attention.key, stored.key),
        (attention.value, stored.value),
        (attention.out, stored.attention_output),
        (block.norms[0], stored.attention_norm),
        (block.expand, stored.expand),
        (block.contract, stored.contract),
        (block.norms[1], stored.feed_forward_norm),
    ]
    return [(part, f"{prefix}.{name}") for part, name in parts]


def _fill_head(tensors: Tensors, layer: keras.Layer, candidates: list[str]) -> bool:
    """Fill `layer` from the first candidate that has as many outputs. Returns whether there was one."""
    for stored in candidates:
        bias = layer.weights[-1]
        if tensors.shape(f"{stored}.bias") != tuple(bias.shape):
            continue
        if isinstance(layer, Bias):
            tensors.assign(bias, f"{stored}.bias")
        else:
            tensors.fill(layer, stored)
        return True
    return False


def _spare_tensors(mapping: EncoderMapping) -> str:
    """Return a pattern for what a checkpoint may hold unused: other tasks' heads, and buffers like position_ids."""
    modules = [mapping.base_pooler] if mapping.base_pooler else []
    for head in mapping.heads.values():
        modules += head.values()
    return "|".join(["_ids$", *(rf"^{re.escape(module)}\." for module in modules)])
