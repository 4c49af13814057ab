"""What Hugging Face checkpoints of T5, T5 1.1 and Flan-T5 call their settings and their layers."""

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
from .locate import Source, locate
from .seq2seq import SIZE_ARGUMENTS, arguments_in_run, fill_shared
from .tensors import Tensors, is_hub_layout

_GATED_PREFIX = "gated-"

KEYS = ConfigKeys(
    model_type="t5",
    arguments={
        "vocab_size": "vocab_size",
        "width": "d_model",
        "depth": "num_layers",
        "decoder_depth": "num_decoder_layers",
        "heads": "num_heads",
        "hidden": "d_ff",
        "head_size": "d_kv",
        "activation": "dense_act_fn",
        "gated": "is_gated_act",
        "tie_output": "tie_word_embeddings",
        "scale_output": "scale_decoder_outputs",
        "buckets": "relative_attention_num_buckets",
        "max_distance": "relative_attention_max_distance",
        "epsilon": "layer_norm_epsilon",
        "decoder_start_id": "decoder_start_token_id",
        "dropout": "dropout_rate",
        "inner_dropout": "dropout_rate",
    },
    defaults={
        "vocab_size": 32_128,
        "d_model": 512,
        "num_layers": 6,
        "num_heads": 8,
        "d_ff": 2048,
        "d_kv": 64,
        "feed_forward_proj": "relu",
    },
    supported={
        "feed_forward_proj": (*ACTIVATIONS, *(_GATED_PREFIX + name for name in ACTIVATIONS)),
        "dense_act_fn": tuple(ACTIVATIONS),
        "is_encoder_decoder": (True,),
        "is_decoder": (False,),
        "add_cross_attention": (False,),
    },
    read_elsewhere=GENERATION_KEYS,
    harmless=("n_positions", "classifier_dropout", "prefix"),
    heads={"T5ForConditionalGeneration": "text_to_text", "T5WithLMHeadModel": "text_to_text", "T5Model": NO_HEAD},
)

# The settings that a checkpoint or a run need not state. They are the original T5's.
_ORIGINAL = {
    "activation": "relu",
    "gated": False,
    "tie_output": True,
    "scale_output": True,
    "buckets": 32,
    "max_distance": 128,
    "epsilon": 1e-6,
    "decoder_start_id": 0,
}
_SHARED = "shared"
_OUTPUT = "lm_head"
_COPIES_OF_SHARED = ("encoder.embed_tokens", "decoder.embed_tokens")
_ATTENTION_NAMES = ("SelfAttention", "EncDecAttention")
# Old files hold a bias table that nothing ever read.
_SPARE_TENSORS = r"EncDecAttention\.relative_attention_bias"


def stored_architecture(weights: Source) -> dict[str, Any]:
    """Return the arguments of `T5` that `weights` decide."""
    path = locate(weights, "t5")
    if not is_hub_layout(path):
        arguments = arguments_in_run(weights, "t5", (*SIZE_ARGUMENTS, "decoder_depth", *_ORIGINAL))
    elif KEYS.read(weights):
        arguments = _arguments_in_checkpoint(weights, path)
    else:
        arguments = {}
    return {**_ORIGINAL, **arguments} if arguments else {}


def _arguments_in_checkpoint(weights: Source, path: Path) -> dict[str, Any]:
    """Older files have one key for the feed-forward network and one for the output layer, where newer ones have two."""
    arguments = KEYS.read_arguments(weights)
    feed_forward = KEYS.read(weights)["feed_forward_proj"]
    activation = "gelu_new" if feed_forward == "gated-gelu" else feed_forward.removeprefix(_GATED_PREFIX)
    arguments.setdefault("activation", activation)
    arguments.setdefault("gated", feed_forward.startswith(_GATED_PREFIX))
    is_said_to_be_tied = arguments.get("tie_output", True)
    arguments.setdefault("scale_output", is_said_to_be_tied)
    arguments["tie_output"] = is_said_to_be_tied and not _has_own_output_layer(Tensors.open(path))
    return arguments


def _has_own_output_layer(tensors: Tensors) -> bool:
    """From version 5 on, transformers calls every T5 tied, and the tensors decide."""
    if f"{_OUTPUT}.weight" not in tensors or f"{_SHARED}.weight" not in tensors:
        return False
    return not np.array_equal(tensors.take(f"{_OUTPUT}.weight"), tensors.take(f"{_SHARED}.weight"))


def load_t5(model: keras.Model, weights: Source) -> None:
    """Load a Hugging Face checkpoint, a run folder or a weights file into a T5. Every tensor must fit."""
    path = locate(weights)
    if not is_hub_layout(path):
        load_weights(model, weights)
        return
    tensors = Tensors.open(path)
    modules = stored_modules(model)
    copies = _COPIES_OF_SHARED if _OUTPUT in modules else (*_COPIES_OF_SHARED, _OUTPUT)
    fill_shared(tensors, modules.pop(_SHARED), (_SHARED, *copies))
    for name, layer in modules.items():
        tensors.fill(layer, name)
    report_new_layers(model, (), tensors.finish(_SPARE_TENSORS))


def to_config(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `config.json` of a T5 that was built with `arguments`."""
    whole = {**_ORIGINAL, "head_size": arguments["width"] // arguments["heads"], **arguments}
    whole["inner_dropout"] = whole["dropout"]
    feed_forward = _GATED_PREFIX + whole["activation"] if whole["gated"] else whole["activation"]
    if feed_forward == "gated-gelu_new":
        feed_forward = "gated-gelu"
    return {**KEYS.to_config(whole, "text_to_text"), "feed_forward_proj": feed_forward}


def stored_modules(model: keras.Model) -> dict[str, keras.Layer]:
    """Return each of the model's innermost layers, under the name that a checkpoint has for it."""
    layer = model.get_layer(names.ENCODER_DECODER)
    modules = {_SHARED: layer.words}
    if layer.output_words is not None:
        modules[_OUTPUT] = layer.output_words
    for side, (stack, blocks) in enumerate({"encoder": layer.encoder, "decoder": layer.decoder}.items()):
        modules[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"] = layer.offsets[side]
        modules[f"{stack}.final_layer_norm"] = layer.norms[side]
        for number, block in enumerate(blocks):
            modules |= _block_modules(block, f"{stack}.block.{number}.layer")
    return modules


def _block_modules(block: TransformerBlock, prefix: str) -> dict[str, keras.Layer]:
    """The checkpoint numbers a block's branches: its attentions, and then the feed-forward network."""
    modules = {f"{prefix}.{branch}.layer_norm": norm for branch, norm in enumerate(block.norms)}
    for branch, attention in enumerate(block.attentions):
        stored = f"{prefix}.{branch}.{_ATTENTION_NAMES[branch]}"
        modules[f"{stored}.q"] = attention.query
        modules[f"{stored}.k"] = attention.key
        modules[f"{stored}.v"] = attention.value
        modules[f"{stored}.o"] = attention.out
    feed_forward = f"{prefix}.{len(block.attentions)}.DenseReluDense"
    if block.gated:
        modules[f"{feed_forward}.wi_0"] = block.expand
        modules[f"{feed_forward}.wi_1"] = block.multiplier
    else:
        modules[f"{feed_forward}.wi"] = block.expand
    modules[f"{feed_forward}.wo"] = block.contract
    return modules
