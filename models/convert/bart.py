"""What Hugging Face checkpoints of BART call their settings and their layers."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..language import names
from ..layers.attention import ACTIVATIONS, TransformerBlock
from ..weights import load_weights
from .config_keys import NO_HEAD, ConfigKeys
from .generation_config import GENERATION_KEYS
from .load_report import report_new_layers
from .locate import Source, WeightsError, locate
from .saved_layers import copy_saved_layers
from .seq2seq import arguments_in_run, fill_shared
from .tensors import Tensors, is_hub_layout, module_tensors

KEYS = ConfigKeys(
    model_type="bart",
    arguments={
        "vocab_size": "vocab_size",
        "width": "d_model",
        "depth": "encoder_layers",
        "heads": "encoder_attention_heads",
        "hidden": "encoder_ffn_dim",
        "decoder_depth": "decoder_layers",
        "decoder_heads": "decoder_attention_heads",
        "decoder_hidden": "decoder_ffn_dim",
        "max_positions": "max_position_embeddings",
        "activation": "activation_function",
        "scale_embeddings": "scale_embedding",
        "decoder_start_id": "decoder_start_token_id",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "inner_dropout": "activation_dropout",
        "head_dropout": "classifier_dropout",
    },
    defaults={
        "vocab_size": 50_265,
        "d_model": 1024,
        "encoder_layers": 12,
        "encoder_attention_heads": 16,
        "encoder_ffn_dim": 4096,
        "decoder_layers": 12,
        "decoder_attention_heads": 16,
        "decoder_ffn_dim": 4096,
        "max_position_embeddings": 1024,
        "activation_function": "gelu",
        "scale_embedding": False,
        "decoder_start_token_id": 2,
    },
    supported={
        "activation_function": tuple(ACTIVATIONS),
        "encoder_layerdrop": (0.0,),
        "decoder_layerdrop": (0.0,),
        "tie_word_embeddings": (True,),
        "is_encoder_decoder": (True,),
        "is_decoder": (False,),
        "add_cross_attention": (False,),
        # With other values, these once turned BART into mBART, Pegasus or Marian.
        "normalize_before": (False,),
        "normalize_embedding": (True,),
        "add_final_layer_norm": (False,),
        "static_position_embeddings": (False,),
        "extra_pos_embeddings": (2,),
        "add_bias_logits": (False,),
    },
    read_elsewhere=(*GENERATION_KEYS, "problem_type"),
    # The first three are older names that transformers does not read. Only its pipelines read `prefix`.
    harmless=("num_hidden_layers", "classif_dropout", "eos_token_ids", "init_std", "prefix"),
    heads={
        "BartForConditionalGeneration": "text_to_text",
        "BartForSequenceClassification": "classification",
        "BartModel": NO_HEAD,
    },
)

# A checkpoint with a head has this before the names of all else.
_BASE_PREFIX = "model."
_SHARED = "model.shared"
_COPIES_OF_SHARED = ("model.encoder.embed_tokens", "model.decoder.embed_tokens", "lm_head")
_LOGITS_BIAS = "final_logits_bias"
_HEADS = {"classification_head.dense": names.POOLER, "classification_head.out_proj": names.CLASSIFIER}
_ATTENTION_NAMES = ("self_attn", "encoder_attn")
_SPARE_TENSORS = r"^classification_head\.|coder\.version$"


def stored_architecture(weights: Source) -> dict[str, Any]:
    """Return the arguments of `Bart` that `weights` decide."""
    if is_hub_layout(locate(weights, "bart")):
        return KEYS.read_arguments(weights)
    return arguments_in_run(weights, "bart", KEYS.arguments)


def load_bart(model: keras.Model, weights: Source, task: str) -> None:
    """Load a Hugging Face checkpoint, a run folder or a weights file into a BART that has the head of `task`.

    A head that the checkpoint lacks, or has for another number of classes, stays new.
    """
    path = locate(weights)
    saved_model = path / "model.keras" if path.is_dir() else path
    if is_hub_layout(path):
        new_layers, left_over = _load_hub_checkpoint(model, path)
        was_classifier = KEYS.read_head(weights) == "classification"
    elif saved_model.suffix == ".keras":
        new_layers, left_over = _load_run(model, saved_model)
        was_classifier = names.CLASSIFIER in left_over
    else:
        load_weights(model, path)
        return
    if was_classifier and task == "text_to_text":
        # The output layer is the embeddings, so it has weights, but it writes nonsense until it is trained again.
        new_layers = [names.TEXT_OUTPUT]
    report_new_layers(model, new_layers, left_over)


def _load_run(model: keras.Model, path: Path) -> tuple[list[str], tuple[str, ...]]:
    loaded, left_over = copy_saved_layers(model, path)
    if names.ENCODER_DECODER not in loaded:
        raise WeightsError(f"{path} has nothing that fits {names.ENCODER_DECODER}")
    return [layer.name for layer in model.layers if layer.weights and layer.name not in loaded], left_over


def _load_hub_checkpoint(model: keras.Model, path: Path) -> tuple[list[str], tuple[str, ...]]:
    """Returns the names of the layers that stayed new, and of the tensors that were left over."""
    tensors = Tensors.open(path, _standard_name)
    modules = stored_modules(model)
    fill_shared(tensors, modules.pop(_SHARED), (_SHARED, *_COPIES_OF_SHARED))
    if _LOGITS_BIAS in tensors:
        tensors.assign(model.get_layer(names.ENCODER_DECODER).logits_bias, _LOGITS_BIAS, np.ravel)
    new_layers = []
    for name, layer in modules.items():
        if name in _HEADS and tensors.shape(f"{name}.bias") != (layer.units,):
            new_layers.append(layer.name)
        else:
            tensors.fill(layer, name)
    return new_layers, tensors.finish(_SPARE_TENSORS)


def _standard_name(name: str) -> str:
    return _BASE_PREFIX + name if name.startswith(("shared.", "encoder.", "decoder.")) else name


def to_config(arguments: Mapping[str, Any], task: str) -> dict[str, Any]:
    """Return the `config.json` of a BART that was built with `arguments`, and has the head of `task`."""
    as_in_encoder = {f"decoder_{name}": arguments[name] for name in ("depth", "heads", "hidden")}
    # Without the null, transformers would force the token 2 at the end of a text.
    return {**KEYS.to_config({**as_in_encoder, **arguments}, task), "forced_eos_token_id": None}


def to_tensors(model: keras.Model, task: str) -> dict[str, np.ndarray]:
    """Return the tensors of the checkpoint of a BART that has the head of `task`."""
    tensors = module_tensors(stored_modules(model))
    if task == "text_to_text":
        tensors[_LOGITS_BIAS] = np.asarray(model.get_layer(names.ENCODER_DECODER).logits_bias)[None]
    return tensors


def stored_modules(model: keras.Model) -> dict[str, keras.Layer]:
    """Return each of the model's innermost layers, under the name that a checkpoint has for it."""
    layer = model.get_layer(names.ENCODER_DECODER)
    modules = {_SHARED: layer.words}
    for side, (stack, blocks) in enumerate({"model.encoder": layer.encoder, "model.decoder": layer.decoder}.items()):
        modules[f"{stack}.embed_positions"] = layer.positions[side]
        modules[f"{stack}.layernorm_embedding"] = layer.norms[side]
        for number, block in enumerate(blocks):
            modules |= _block_modules(block, f"{stack}.layers.{number}")
    if names.CLASSIFIER in [layer.name for layer in model.layers]:
        modules |= {stored: model.get_layer(name) for stored, name in _HEADS.items()}
    return modules


def _block_modules(block: TransformerBlock, prefix: str) -> dict[str, keras.Layer]:
    modules = {}
    for branch, attention in enumerate(block.attentions):
        stored = f"{prefix}.{_ATTENTION_NAMES[branch]}"
        modules[f"{stored}.q_proj"] = attention.query
        modules[f"{stored}.k_proj"] = attention.key
        modules[f"{stored}.v_proj"] = attention.value
        modules[f"{stored}.out_proj"] = attention.out
        modules[f"{stored}_layer_norm"] = block.norms[branch]
    modules[f"{prefix}.fc1"] = block.expand
    modules[f"{prefix}.fc2"] = block.contract
    modules[f"{prefix}.final_layer_norm"] = block.norms[-1]
    return modules
