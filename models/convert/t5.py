"""T5's names in Hugging Face checkpoints."""

from __future__ import annotations

from typing import Any

import keras

from ..language import names
from ..layers.attention import TransformerBlock
from ..registry import Weights
from ..weights import load_weights
from .locate import Source, WeightsError, locate
from .tensors import Tensors, is_hub_layout, read_settings
from .transformer import size_in_run

# Each argument of `T5`, and its key in config.json.
_CONFIG_KEYS = {
    "vocab_size": "vocab_size",
    "width": "d_model",
    "depth": "num_layers",
    "heads": "num_heads",
    "hidden": "d_ff",
    "head_size": "d_kv",
}
_ATTENTION_NAMES = ("SelfAttention", "EncDecAttention")
# Old files hold a bias table that nothing ever read, and some hold copies of the shared embeddings.
_SPARE_TENSORS = r"EncDecAttention\.relative_attention_bias|embed_tokens|^lm_head"


def stored_architecture(weights: Weights) -> dict[str, Any]:
    """Return the arguments of `T5` that `weights` decide."""
    if weights is None:
        return {}
    path = locate(weights)
    if not is_hub_layout(path):
        return size_in_run(path)
    config = read_settings(path)
    # T5 1.1 and Flan-T5 have a gated feed-forward network.
    if config.get("model_type") != "t5" or config.get("feed_forward_proj", "relu") != "relu":
        raise WeightsError(f"{weights} does not suit this model; of the hub's checkpoints, t5 loads the original T5")
    return {argument: config[key] for argument, key in _CONFIG_KEYS.items() if key in config}


def load_t5(model: keras.Model, weights: Source) -> None:
    """Load a Hugging Face checkpoint, a run folder or a weights file into a T5. Every tensor must fit."""
    path = locate(weights)
    if not is_hub_layout(path):
        load_weights(model, weights)
        return
    tensors = Tensors.open(path)
    layer = model.get_layer(names.ENCODER_DECODER)
    tensors.fill(layer.words, "shared")
    _fill_stack(tensors, "encoder", layer.encoder, layer.offsets[0], layer.norms[0])
    _fill_stack(tensors, "decoder", layer.decoder, layer.offsets[1], layer.norms[1])
    tensors.finish(_SPARE_TENSORS)


def _fill_stack(
    tensors: Tensors, prefix: str, blocks: list[TransformerBlock], position_bias: keras.Layer, last_norm: keras.Layer
) -> None:
    tensors.fill(position_bias, f"{prefix}.block.0.layer.0.SelfAttention.relative_attention_bias")
    tensors.fill(last_norm, f"{prefix}.final_layer_norm")
    for number, block in enumerate(blocks):
        _fill_block(tensors, f"{prefix}.block.{number}.layer", block)


def _fill_block(tensors: Tensors, prefix: str, block: TransformerBlock) -> None:
    """The checkpoint numbers a block's branches: its attentions, and then the feed-forward network."""
    for branch, norm in enumerate(block.norms):
        tensors.fill(norm, f"{prefix}.{branch}.layer_norm")
    for branch, attention in enumerate(block.attentions):
        stored = f"{prefix}.{branch}.{_ATTENTION_NAMES[branch]}"
        tensors.fill(attention.query, f"{stored}.q")
        tensors.fill(attention.key, f"{stored}.k")
        tensors.fill(attention.value, f"{stored}.v")
        tensors.fill(attention.out, f"{stored}.o")
    feed_forward = f"{prefix}.{len(block.attentions)}.DenseReluDense"
    tensors.fill(block.expand, f"{feed_forward}.wi")
    tensors.fill(block.contract, f"{feed_forward}.wo")
