"""The names of the Vision Transformer's tensors and settings in transformers."""

from __future__ import annotations

from typing import Any

import keras

from ..layers.attention import ACTIVATIONS, TransformerBlock
from .config_keys import NO_HEAD, ConfigKeys
from .locate import Source, WeightsError, locate
from .preprocessing import PROBLEM_TYPES
from .tensors import Tensors, read_settings
from .vision import fill_stem

KEYS = ConfigKeys(
    model_type="vit",
    arguments={
        "patch": "patch_size",
        "width": "hidden_size",
        "depth": "num_hidden_layers",
        "heads": "num_attention_heads",
        "hidden": "intermediate_size",
        "activation": "hidden_act",
        "epsilon": "layer_norm_eps",
    },
    defaults={
        "patch_size": 16,
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-12,
    },
    supported={"hidden_act": tuple(ACTIVATIONS), "pooler_act": ("tanh",), "problem_type": PROBLEM_TYPES},
    read_elsewhere=("image_size", "num_channels", "qkv_bias", "pooler_output_size"),
    # Dropout is the recipe's to choose, and the stride belongs to the head of masked image modelling.
    harmless=("hidden_dropout_prob", "attention_probs_dropout_prob", "encoder_stride"),
    heads={"ViTForImageClassification": "classification", "ViTModel": NO_HEAD},
)


def vit_arguments(weights: Source) -> dict[str, Any]:
    """Return the arguments of `ViT` that a checkpoint of transformers decides, or refuse one of its settings."""
    config = KEYS.read(weights)
    image_size = config.get("image_size", 0)
    if not isinstance(config["patch_size"], int):
        raise WeightsError(f"{weights} has patch_size={config['patch_size']}, where only one number is supported")
    if isinstance(image_size, list) and len(set(image_size)) > 1:
        raise WeightsError(f"{weights} has image_size={image_size}, where only a square is supported")
    tensors = Tensors.open(locate(weights))
    has_pooler = "pooler.dense.weight" in tensors
    if has_pooler and config.get("pooler_output_size", config["hidden_size"]) != config["hidden_size"]:
        raise WeightsError(f"{weights} has a pooler_output_size other than its hidden_size, which is not supported")
    return {**KEYS.read_arguments(weights), "representation": has_pooler}


def fill_vit(model: keras.Model, tensors: Tensors) -> str:
    """Fill every layer of `model` but the head, and return the checkpoint's name for the head."""
    # A checkpoint has this prefix if it has a head.
    prefix = "vit." if "vit.embeddings.cls_token" in tensors else ""

    fill_stem(model.get_layer("patches"), tensors, f"{prefix}embeddings.patch_embeddings.projection")
    embeddings = model.get_layer("positions")
    tensors.assign(embeddings.token, f"{prefix}embeddings.cls_token")
    tensors.assign(embeddings.positions, f"{prefix}embeddings.position_embeddings", embeddings.resize_positions)

    has_qkv_bias = read_settings(tensors.origin).get("qkv_bias", True)
    blocks = [layer for layer in model.layers if isinstance(layer, TransformerBlock)]
    for number, block in enumerate(blocks):
        for name, layer in _block_layers(block).items():
            module = f"{prefix}encoder.layer.{number}.{name}"
            if name.startswith("attention.attention") and not has_qkv_bias:
                # Our biases stay at zero.
                tensors.assign(layer.kernel, f"{module}.weight", lambda kernel: kernel.T)
            else:
                tensors.fill(layer, module)

    tensors.fill(model.get_layer("last_norm"), f"{prefix}layernorm")
    if any(layer.name == "representation" for layer in model.layers):
        tensors.fill(model.get_layer("representation"), "pooler.dense")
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
