"""Loads an encoder from the hub's safetensors, or from a run of any of its tasks."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import keras

from ..layers.attention import TransformerBlock
from ..registry import Weights
from ..weights import load_weights
from .locate import WeightsError, locate, one_line
from .tensors import Tensors, is_hub_layout, read_settings, run_arguments

# Our argument -> its names in config.json.
_CONFIG_KEYS = {
    "vocab_size": ("vocab_size",),
    "width": ("hidden_size", "dim"),
    "depth": ("num_hidden_layers", "n_layers"),
    "heads": ("num_attention_heads", "n_heads"),
    "hidden": ("intermediate_size", "hidden_dim"),
    "embedding_width": ("embedding_size",),
    "max_positions": ("max_position_embeddings",),
    "token_types": ("type_vocab_size",),
    "activation": ("hidden_act", "activation"),
    "epsilon": ("layer_norm_eps",),
    "dropout": ("hidden_dropout_prob", "dropout"),
    "attention_dropout": ("attention_probs_dropout_prob", "attention_dropout"),
}
# A block's prefix, then its query, key, value, output, first norm, two dense layers and second norm.
_BERT_BLOCK = (
    "encoder.layer.{} attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
)
_BLOCKS = {
    "distilbert": "transformer.layer.{} attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
    "albert": "encoder.albert_layer_groups.0.albert_layers.{} attention.query attention.key attention.value "
    "attention.dense attention.LayerNorm ffn ffn_output full_layer_layer_norm",
}
# Our layer -> its names in any of the five families.
_HEADS = {
    "head_pooler": ("classifier.dense", "pre_classifier", "pooler.dense", "pooler"),
    "logits": ("classifier.out_proj", "classifier"),
    "head_span": ("qa_outputs",),
    "head_order": ("cls.seq_relationship", "sop_classifier.classifier"),
    "head_words_dense": ("cls.predictions.transform.dense", "vocab_transform", "predictions.dense", "lm_head.dense"),
    "head_words_norm": (
        "cls.predictions.transform.LayerNorm",
        "vocab_layer_norm",
        "predictions.LayerNorm",
        "lm_head.layer_norm",
    ),
    "head_words_bias": ("cls.predictions", "vocab_projector", "predictions", "lm_head"),
    "head_replaced_dense": ("discriminator_predictions.dense",),
    "head_replaced": ("discriminator_predictions.dense_prediction",),
}


def stored_architecture(weights: Weights, family: str) -> dict[str, Any]:
    if weights is None:
        return {}
    path = locate(weights)
    config, arguments = read_settings(path), run_arguments(path)
    if (found := config.get("model_type") or str(arguments.get("name", family)).split("_")[0]) != family:
        raise WeightsError(f"{weights} holds {found}, not {family}")
    return arguments | {ours: config[key] for ours, keys in _CONFIG_KEYS.items() for key in keys if key in config}


def load_encoder(model: keras.Model, weights: Weights) -> keras.Model:
    """The encoder must be whole. A head that the checkpoint lacks, or has for other classes, stays new."""
    if weights is None:
        return model
    if is_hub_layout(path := locate(weights)):
        filled = _from_hub(model, path)
    elif (saved := path / "model.keras" if path.is_dir() else path).suffix == ".keras":
        filled = _from_saved_model(model, saved)
    else:
        load_weights(model, path)
        return model
    model.new_layers = tuple(layer.name for layer in model.layers if layer.weights and layer.name not in filled)
    if missing := [name for name in model.new_layers if name not in _HEADS and not name.startswith("generator_")]:
        raise WeightsError(f"{weights} has nothing that fits {missing[0]}")
    return model


def _from_saved_model(model: keras.Model, path: Path) -> set[str]:
    try:
        sources = {layer.name: layer for layer in keras.saving.load_model(path, compile=False, safe_mode=True).layers}
    except (ValueError, TypeError, OSError, KeyError) as error:
        raise WeightsError(f"{path} does not load: {one_line(error)}") from error
    filled = set()
    for layer in model.layers:
        if layer.name in sources and [w.shape for w in layer.weights] == [w.shape for w in sources[layer.name].weights]:
            layer.set_weights(sources[layer.name].get_weights())
            filled.add(layer.name)
    return filled


def _from_hub(model: keras.Model, path: Path) -> set[str]:
    def plain(name: str) -> str:
        return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name.removeprefix(f"{model.name}.")))

    tensors, ours, filled = Tensors.open(path, plain), {layer.name: layer for layer in model.layers}, {"embeddings"}
    for name, table in ours["embeddings"].tables.items():
        tensors.fill(table, f"embeddings.{name}_embeddings")
    tensors.fill(ours["embeddings"].norm, "embeddings.LayerNorm")
    if "projection" in ours:
        tensors.fill(
            ours["projection"],
            "encoder.embedding_hidden_mapping_in" if model.name == "albert" else "embeddings_project",
        )
        filled.add("projection")
    prefix, *parts = _BLOCKS.get(model.name, _BERT_BLOCK).split()
    for name, block in ours.items():
        if isinstance(block, TransformerBlock) and name.startswith("block"):
            (own,), norms = block.attentions, block.norms
            for layer, part in zip(
                (own.query, own.key, own.value, own.out, norms[0], block.expand, block.contract, norms[1]),
                parts,
                strict=True,
            ):
                tensors.fill(layer, f"{prefix.format(name[5:])}.{part}")
            filled.add(name)
    for name in _HEADS.keys() & ours.keys():
        last = ours[name].weights[-1]
        if stored := next((each for each in _HEADS[name] if tensors.shape(f"{each}.bias") == tuple(last.shape)), None):
            tensors.assign(last, f"{stored}.bias") if name == "head_words_bias" else tensors.fill(ours[name], stored)
            filled.add(name)
    tensors.finish("|".join(["_ids$", *(rf"^{re.escape(each)}\." for names in _HEADS.values() for each in names)]))
    return filled
