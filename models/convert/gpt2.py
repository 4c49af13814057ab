"""GPT-2's settings and names in Hugging Face checkpoints."""

from __future__ import annotations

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
from .tensors import Tensors, is_hub_layout, read_settings, run_arguments

KEYS = ConfigKeys(
    model_type="gpt2",
    arguments={
        "vocab_size": "vocab_size",
        "width": "n_embd",
        "depth": "n_layer",
        "heads": "n_head",
        "hidden": "n_inner",
        "max_positions": "n_positions",
        "activation": "activation_function",
        "epsilon": "layer_norm_epsilon",
        "scale_scores": "scale_attn_weights",
        "tie_embeddings": "tie_word_embeddings",
        "dropout": "resid_pdrop",
        "attention_dropout": "attn_pdrop",
        "embedding_dropout": "embd_pdrop",
    },
    supported={
        "activation_function": tuple(ACTIVATIONS),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
        "is_encoder_decoder": (False,),
    },
    read_elsewhere=GENERATION_KEYS,
    harmless=(
        # An older name of n_positions, which transformers no longer reads.
        "n_ctx",
        # The model is causal, and its softmax is in float32, whatever these say.
        "is_decoder",
        "reorder_and_upcast_attn",
        # These belong to heads that are refused.
        "summary_type",
        "summary_use_proj",
        "summary_activation",
        "summary_proj_to_labels",
        "summary_first_dropout",
        # Left in the larger sizes' files by an early conversion, and never read.
        "n_special",
        "predict_special_tokens",
    ),
    heads={"GPT2LMHeadModel": "language_modeling", "GPT2Model": NO_HEAD},
)
# The arguments that no weight depends on.
ADJUSTABLE = ("dropout", "attention_dropout", "embedding_dropout")

# Some checkpoints have this before the names of all tensors but the output layer's, and others have not.
BODY_PREFIX = "transformer."
_OUTPUT_TENSOR = "lm_head.weight"
# Older files hold each block's causal mask.
_MASKS = r"\.attn\.(masked_)?bias$"


def variables_by_name(model: keras.Model) -> dict[str, list[keras.Variable]]:
    """Return, under the name of each tensor of a checkpoint, the variables that it holds side by side on its last axis.

    GPT-2 stores its kernels as Keras does, [inputs, outputs], so nothing is transposed in either direction.
    """
    layers = {layer.name: layer for layer in model.layers}
    variables = {
        f"{BODY_PREFIX}wte.weight": layers[names.EMBEDDINGS].weights,
        f"{BODY_PREFIX}wpe.weight": layers[names.POSITIONS].weights,
    }
    if names.OUTPUT_TABLE in layers:
        variables[_OUTPUT_TENSOR] = layers[names.OUTPUT_TABLE].weights

    modules = {"ln_f": [layers[names.LAST_NORM]]}
    blocks = [layer for layer in model.layers if isinstance(layer, TransformerBlock)]
    for number, block in enumerate(blocks):
        attention = block.attentions[0]
        modules |= {
            f"h.{number}.ln_1": [block.norms[0]],
            f"h.{number}.attn.c_attn": [attention.query, attention.key, attention.value],
            f"h.{number}.attn.c_proj": [attention.out],
            f"h.{number}.ln_2": [block.norms[1]],
            f"h.{number}.mlp.c_fc": [block.expand],
            f"h.{number}.mlp.c_proj": [block.contract],
        }
    for module, joined_layers in modules.items():
        variables[f"{BODY_PREFIX}{module}.weight"] = [layer.weights[0] for layer in joined_layers]
        variables[f"{BODY_PREFIX}{module}.bias"] = [layer.weights[1] for layer in joined_layers]
    return variables


def stored_arguments(weights: Source) -> dict[str, Any]:
    """Return the arguments of `GPT2` that a checkpoint or a run decides."""
    path = locate(weights, "gpt2")
    if is_hub_layout(path):
        return KEYS.read_arguments(weights)
    family = read_settings(path, "config.yaml").get("family", "gpt2")
    if family != "gpt2":
        raise WeightsError(f"{weights} holds {family}, not gpt2")
    return {name: value for name, value in run_arguments(path).items() if name in KEYS.arguments}


def load_gpt2(model: keras.Model, weights: Source) -> None:
    """Load a Hugging Face checkpoint, a run folder or a weights file into a GPT-2."""
    path = locate(weights)
    if is_hub_layout(path):
        _load_checkpoint(model, path)
    else:
        load_weights(model, weights)


def _load_checkpoint(model: keras.Model, path: Path) -> None:
    tensors = Tensors.open(path, _with_body_prefix)
    new_layers = []
    for name, variables in variables_by_name(model).items():
        if name == _OUTPUT_TENSOR and name not in tensors:
            new_layers.append(names.OUTPUT_TABLE)
            continue
        stored = tensors.take(name)
        *leading_sizes, last_size = variables[0].shape
        shape = (*leading_sizes, last_size * len(variables))
        if stored.shape != shape:
            raise WeightsError(f"{path}: {name} is {stored.shape}, and the model needs {shape}")
        for variable, part in zip(variables, np.split(stored, len(variables), axis=-1), strict=True):
            variable.assign(part)

    is_tied = KEYS.read_arguments(path).get("tie_embeddings", True)
    if is_tied and _OUTPUT_TENSOR in tensors:
        (embeddings,) = model.get_layer(names.EMBEDDINGS).weights
        if not np.array_equal(tensors.take(_OUTPUT_TENSOR), embeddings.numpy()):
            raise WeightsError(f"{path} has an {_OUTPUT_TENSOR} of its own, so it should say tie_word_embeddings=false")
    left_over = tensors.finish(f"{_MASKS}|^{_OUTPUT_TENSOR}$")
    report_new_layers(model, new_layers, [name for name in left_over if name == _OUTPUT_TENSOR])


def _with_body_prefix(name: str) -> str:
    return name if name.startswith((BODY_PREFIX, _OUTPUT_TENSOR)) else BODY_PREFIX + name
