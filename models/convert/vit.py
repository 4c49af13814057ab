"""The names of the Vision Transformer's tensors and settings in transformers."""

from __future__ import annotations

from typing import Any

import keras

from ..layers.attention import TransformerBlock
from ..registry import Weights
from .locate import locate
from .tensors import Tensors, read_settings, run_arguments

_DEFAULT_EPSILON = 1e-6


def vit_arguments(weights: Weights) -> dict[str, Any]:
    """Return those of the constructor's `epsilon` and `representation` that a checkpoint or a run decides."""
    if weights is None:
        return {}
    path = locate(weights)
    config = read_settings(path)
    if not config:
        return {key: value for key, value in run_arguments(path).items() if key in ("epsilon", "representation")}
    tensors = Tensors.open(path)
    has_pooler = "pooler.dense.weight" in tensors or "vit.pooler.dense.weight" in tensors
    return {"epsilon": config.get("layer_norm_eps", _DEFAULT_EPSILON), "representation": has_pooler}


def fill_vit(model: keras.Model, tensors: Tensors) -> str:
    """Fill every layer of `model` but the head, and return the checkpoint's name for the head."""
    # A checkpoint has this prefix if it has a head.
    prefix = "vit." if "vit.embeddings.cls_token" in tensors else ""

    tensors.fill(model.get_layer("patches"), f"{prefix}embeddings.patch_embeddings.projection")
    embeddings = model.get_layer("positions")
    tensors.assign(embeddings.token, f"{prefix}embeddings.cls_token")
    tensors.assign(embeddings.positions, f"{prefix}embeddings.position_embeddings", embeddings.resize_positions)

    blocks = [layer for layer in model.layers if isinstance(layer, TransformerBlock)]
    for number, block in enumerate(blocks):
        for name, layer in _block_layers(block).items():
            tensors.fill(layer, f"{prefix}encoder.layer.{number}.{name}")

    tensors.fill(model.get_layer("last_norm"), f"{prefix}layernorm")
    if f"{prefix}pooler.dense.weight" in tensors:
        tensors.fill(model.get_layer("representation"), f"{prefix}pooler.dense")
    return "classifier"


def _block_layers(block: TransformerBlock) -> dict[str, keras.Layer]:
    (attention,) = block.attentions
    return {
        "attention.attention.query": attention.query,
        "attention.attention.key": attention.key,
        "attention.attention.value": attention.value,
        "attention.output.dense": attention.out,
        "intermediate.dense": block.expand,
        "output.dense": block.contract,
        "layernorm_before": block.norms[0],
        "layernorm_after": block.norms[1],
    }
