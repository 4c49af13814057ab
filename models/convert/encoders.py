"""Loads a text encoder from a Hugging Face checkpoint, or from a run of any of its tasks.

Each family describes its checkpoints with an `EncoderMapping`, in a file of its own beside this one.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from ..language import names
from ..layers.attention import TransformerBlock
from ..layers.embeddings import Bias
from ..registry import Weights
from ..weights import load_weights
from .locate import Source, WeightsError, locate, one_line
from .tensors import Tensors, is_hub_layout, read_settings, run_arguments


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
        model_type: The family's name in config.json. The names of the encoder's tensors may start with it.
        config_keys: For each argument of the constructor, its key in config.json.
        block: The names within a block.
        projection: The name of the layer between narrow embeddings and the first block.
        heads: For each layer of a head, the names that it may have. The first that fits is loaded.
        optional_prefixes: How the names of the layers start that a checkpoint need not have.
    """

    model_type: str
    config_keys: Mapping[str, str]
    block: BlockMapping
    projection: str = "embeddings_project"
    heads: Mapping[str, tuple[str, ...]]
    optional_prefixes: tuple[str, ...] = names.HEAD_PREFIXES


def stored_architecture(weights: Weights, mapping: EncoderMapping) -> dict[str, Any]:
    """Return the constructor's arguments that `weights` have stored. Another family's weights are refused."""
    if weights is None:
        return {}
    path = locate(weights)
    config = read_settings(path)
    arguments = run_arguments(path)
    # A run names a preset, such as bert_large.
    preset = str(arguments.get("name", mapping.model_type))
    family = config.get("model_type") or preset.split("_")[0]
    if family != mapping.model_type:
        raise WeightsError(f"{weights} holds {family}, not {mapping.model_type}")
    from_config = {argument: config[key] for argument, key in mapping.config_keys.items() if key in config}
    return arguments | from_config


def load_encoder(model: keras.Model, weights: Source, mapping: EncoderMapping) -> tuple[str, ...]:
    """Load `weights` into an encoder with any head.

    The encoder must be whole. A head that the checkpoint lacks, or has for another number of classes, stays new.

    Returns:
        The names of the layers that stayed new.
    """
    path = locate(weights)
    saved_model = path / "model.keras" if path.is_dir() else path
    if is_hub_layout(path):
        loaded = _load_hub_checkpoint(model, path, mapping)
    elif saved_model.suffix == ".keras":
        loaded = _load_saved_model(model, saved_model)
    else:
        load_weights(model, path)
        return ()
    new_layers = tuple(layer.name for layer in model.layers if layer.weights and layer.name not in loaded)
    for name in new_layers:
        if not name.startswith(mapping.optional_prefixes):
            raise WeightsError(f"{weights} has nothing that fits {name}")
    return new_layers


def _load_saved_model(model: keras.Model, path: Path) -> set[str]:
    """Copy each layer that has the same name and shapes in a `.keras` file. Returns their names."""
    try:
        saved = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, OSError, KeyError) as error:
        raise WeightsError(f"{path} does not load: {one_line(error)}") from error
    saved_layers = {layer.name: layer for layer in saved.layers}
    loaded = set()
    for layer in model.layers:
        saved_layer = saved_layers.get(layer.name)
        if saved_layer is not None and _weight_shapes(saved_layer) == _weight_shapes(layer):
            layer.set_weights(saved_layer.get_weights())
            loaded.add(layer.name)
    return loaded


def _weight_shapes(layer: keras.Layer) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in layer.weights]


def _load_hub_checkpoint(model: keras.Model, path: Path, mapping: EncoderMapping) -> set[str]:
    """Fill the model from safetensors. Returns the names of the layers that were filled."""
    tensors = Tensors.open(path, functools.partial(_standard_name, model_type=mapping.model_type))
    loaded = set()
    for layer in model.layers:
        if layer.name == names.EMBEDDINGS:
            for kind, table in layer.tables.items():
                tensors.fill(table, f"embeddings.{kind}_embeddings")
            tensors.fill(layer.norm, "embeddings.LayerNorm")
        elif layer.name == names.PROJECTION:
            tensors.fill(layer, mapping.projection)
        elif layer.name.startswith(names.BLOCK_PREFIX):
            _fill_block(tensors, layer, mapping.block)
        elif not _fill_head(tensors, layer, mapping.heads.get(layer.name, ())):
            continue
        loaded.add(layer.name)
    tensors.finish(_spare_tensors(mapping))
    return loaded


def _standard_name(name: str, model_type: str) -> str:
    """A checkpoint with a head puts the family before the encoder's names, and an old one says gamma and beta."""
    name = name.removeprefix(f"{model_type}.")
    name = re.sub(r"\.gamma$", ".weight", name)
    return re.sub(r"\.beta$", ".bias", name)


def _fill_block(tensors: Tensors, block: TransformerBlock, stored: BlockMapping) -> None:
    prefix = stored.prefix.format(block.name.removeprefix(names.BLOCK_PREFIX))
    attention = block.attentions[0]
    tensors.fill(attention.query, f"{prefix}.{stored.query}")
    tensors.fill(attention.key, f"{prefix}.{stored.key}")
    tensors.fill(attention.value, f"{prefix}.{stored.value}")
    tensors.fill(attention.out, f"{prefix}.{stored.attention_output}")
    tensors.fill(block.norms[0], f"{prefix}.{stored.attention_norm}")
    tensors.fill(block.expand, f"{prefix}.{stored.expand}")
    tensors.fill(block.contract, f"{prefix}.{stored.contract}")
    tensors.fill(block.norms[1], f"{prefix}.{stored.feed_forward_norm}")


def _fill_head(tensors: Tensors, layer: keras.Layer, candidates: tuple[str, ...]) -> bool:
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
    patterns = ["_ids$"]
    for candidates in mapping.heads.values():
        patterns += [rf"^{re.escape(stored)}\." for stored in candidates]
    return "|".join(patterns)
