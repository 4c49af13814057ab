"""Weights for MLPF's attention network: particleflow's `state_dict` as safetensors, or what Keras or a run stored."""

from __future__ import annotations

import itertools
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..physics.element_layers import DensePerType
from ..physics.event_layers import AttentionBlock, Readout
from ..physics.schemas import SCHEMAS, schema_named
from ..weights import load_weights
from .load_report import LoadReport, set_load_report
from .locate import PICKLE_SUFFIXES, Source, WeightsError, locate
from .tensors import Tensors, read_settings, run_arguments

# The arguments in which a model may differ from its weights.
ADJUSTABLE = ("schema", "dropout", "block_dropout", "attention_dropout")
# Python that turns the checkpoint in its first argument into the safetensors file in its second.
CONVERSION = (
    "import sys, torch, safetensors.torch as s; "
    "s.save_file(torch.load(sys.argv[1], 'cpu', weights_only=True)['model_state_dict'], sys.argv[2])"
)

_PRESET = "mlpf_attention"
_STORED_BY_A_RUN = ("width", "head_size", "blocks", "activation", "input_encoding", "task_queries")
_OUR_OWN_FEATURES = ("scale_inputs", "geometry")
# What PyTorch's wrappers for several cards and for compiling put before every name.
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
_HEADS = {
    "head_presence": "nn_binary_particle",
    "head_id": "nn_pid",
    "head_eta": "nn_eta.nn",
    "head_sin_phi": "nn_sin_phi.nn",
    "head_cos_phi": "nn_cos_phi.nn",
}
_HEADS_PER_TYPE = {"head_pt": "nn_pt.nn", "head_energy": "nn_energy.nn"}
# The layers whose shapes follow each property of a schema.
_LAYERS_THAT_FOLLOW = {
    "features": ("features", "encoder"),
    "element_types": ("features", "encoder"),
    "classes": ("head_id",),
    "used_types": ("encoder_out", *_HEADS_PER_TYPE),
}

# A PyTorch module's name, and the Keras layers that share its weight and its bias, by rows.
_Module = tuple[str, list[keras.Layer]]


def pickle_message(path: Source) -> str:
    """Return why a PyTorch checkpoint is not read, with the command that converts it."""
    files = shlex.join([str(path), str(Path(path).with_suffix(".safetensors"))])
    return f'{path} is a pickle, which can run code. Convert it where PyTorch is: python -c "{CONVERSION}" {files}'


def read_arguments(weights: Source) -> dict[str, Any]:
    """Return the arguments of `ParticleAttention` that some weights decide."""
    path = locate(weights)
    if path.suffix in PICKLE_SUFFIXES:
        raise WeightsError(pickle_message(path))
    if _is_state_dict(path):
        return _arguments_of_state_dict(path)
    stored = run_arguments(path)
    if stored.get("name", _PRESET) != _PRESET:
        raise WeightsError(f"{path} holds {stored['name']}, whose weights do not fit {_PRESET}")
    return {name: stored[name] for name in ("schema", *_STORED_BY_A_RUN, *_OUR_OWN_FEATURES) if name in stored}


def load_attention_weights(model: keras.Model, weights: Source, schema: str) -> None:
    """Load `weights` into the network of the detector `schema`. What has another detector's shape stays as it is."""
    path = locate(weights)
    arguments = read_arguments(weights)
    left_over: tuple[str, ...] = ()
    if _is_state_dict(path):
        new_layers, left_over = _load_state_dict(model, _open(path))
    else:
        # A file outside a run does not say what it was trained on, so all of it has to fit.
        stored_schema = arguments.get("schema", "clic" if run_arguments(path) else schema)
        new_layers = _layers_that_differ(model, stored_schema, schema)
        load_weights(model, path, skip=[model.get_layer(name) for name in new_layers])
    arguments.pop("schema", None)
    set_load_report(model, LoadReport(arguments, new_layers, left_over))


def state_dict_of(model: keras.Model) -> dict[str, np.ndarray]:
    """Return an attention network's trained weights under particleflow's names, with PyTorch's axes."""
    tensors = {}
    for layer in model.layers:
        if isinstance(layer, Readout):
            tensors[_question_name(layer)] = layer.question.numpy()
        for prefix, parts in _modules_of(layer):
            weights, biases = zip(*(part.get_weights() for part in parts), strict=True)
            tensors[f"{prefix}weight"] = np.ascontiguousarray(np.concatenate(weights, axis=-1).T)
            tensors[f"{prefix}bias"] = np.concatenate(biases)
    return tensors


def _question_name(readout: Readout) -> str:
    return readout.name.replace("readout", "query")


def _is_state_dict(path: Path) -> bool:
    return path.suffix == ".safetensors" or (path / "model.safetensors").is_file()


def _open(path: Path) -> Tensors:
    return Tensors.open(path, lambda name: _WRAPPERS.sub("", name))


def _arguments_of_state_dict(path: Path) -> dict[str, Any]:
    """Shapes tell all but the size of a head and the activation, which `architecture.json` has if it is there."""
    tensors = _open(path)
    first, encoded, classes = (tensors.shape(f"{name}.weight") for name in ("nn0.0", "nn0.4", "nn_pid.4"))
    if not (first and encoded and classes) or len(first) != 2:
        raise WeightsError(f"{path} is not the state_dict of particleflow's attention network with a shared backbone")
    width, features = first
    arguments: dict[str, Any] = {
        "width": width,
        "blocks": next(number for number in itertools.count() if f"backbone.{number}.norm0.weight" not in tensors),
        "input_encoding": "joint" if encoded[0] == width else "split",
        "task_queries": "classification_query" in tensors,
        **dict.fromkeys(_OUR_OWN_FEATURES, False),
    }
    fitting = [
        name for name, known in SCHEMAS.items() if (known.features, len(known.classes)) == (features, classes[0])
    ]
    if fitting:
        arguments["schema"] = fitting[0]
    settings = read_settings(path, "architecture.json").get("attention")
    if isinstance(settings, dict):
        names = {"head_dim": "head_size", "activation": "activation"}
        arguments |= {ours: settings[theirs] for theirs, ours in names.items() if theirs in settings}
    return arguments


def _layers_that_differ(model: keras.Model, stored_schema: str, schema: str) -> tuple[str, ...]:
    theirs = vars(schema_named(stored_schema))
    ours = vars(schema_named(schema))
    differing = [names for key, names in _LAYERS_THAT_FOLLOW.items() if theirs[key] != ours[key]]
    return tuple(layer.name for layer in model.layers if any(layer.name in names for names in differing))


def _load_state_dict(model: keras.Model, tensors: Tensors) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the layers that were not filled in whole, and the tensors that were not used."""
    detector_layers = set(itertools.chain.from_iterable(_LAYERS_THAT_FOLLOW.values()))
    new_layers = []
    misfits = []
    for layer in model.layers:
        if isinstance(layer, Readout):
            tensors.assign(layer.question, _question_name(layer))
        for prefix, parts in _modules_of(layer):
            if _fill(parts, prefix, tensors):
                continue
            # Only a detector with more element types lacks a tensor: the heads for its further types.
            is_damaged = layer.name not in _HEADS_PER_TYPE and f"{prefix}bias" not in tensors
            if is_damaged or layer.name not in detector_layers:
                raise WeightsError(f"{tensors.origin} has no {prefix} that fits {layer.name}; is it another network?")
            new_layers.append(layer.name)
            misfits.append(prefix)
    # A detector with more element types has more heads for pt and energy.
    spare_prefixes = [*misfits, *_HEADS_PER_TYPE.values()] if misfits else []
    left_over = tensors.finish("|".join(f"^{re.escape(prefix)}" for prefix in spare_prefixes) or "$^")
    return tuple(dict.fromkeys(new_layers)), left_over


def _fill(parts: list[keras.Layer], prefix: str, tensors: Tensors) -> bool:
    """Fill the layers that make up one PyTorch module. Return False, and change nothing, if it does not fit."""
    outputs = sum(part.weights[1].shape[0] for part in parts)
    inputs = tuple(parts[0].weights[0].shape[:-1])
    if tensors.shape(f"{prefix}weight") != (outputs, *inputs) or tensors.shape(f"{prefix}bias") != (outputs,):
        return False
    weights = np.split(tensors.take(f"{prefix}weight"), len(parts))
    biases = np.split(tensors.take(f"{prefix}bias"), len(parts))
    for part, weight, bias in zip(parts, weights, biases, strict=True):
        part.set_weights([weight.T, bias])
    return True


def _modules_of(layer: Any) -> Iterator[_Module]:
    """Yield upstream's modules for one of the model's layers. A name ends where `weight` or `bias` follows."""
    if layer.name == "encoder":
        yield from _hidden_modules("nn0", layer)
    elif layer.name == "encoder_out":
        yield "nn0.4.", list(layer.branches) if isinstance(layer, DensePerType) else [layer]
    elif isinstance(layer, AttentionBlock):
        yield from _block_modules(layer.name.replace("block_", "backbone."), layer, "norm0", "norm1", "seq")
    elif isinstance(layer, Readout):
        yield f"{layer.name}.query_norm.", [layer.question_norm]
        yield from _block_modules(layer.name, layer, "key_norm", "post_norm", "ffn")
    elif isinstance(layer, keras.layers.LayerNormalization):
        yield f"{layer.name}.", [layer]
    elif layer.name in _HEADS:
        yield from _head_modules(_HEADS[layer.name], layer)
    elif layer.name in _HEADS_PER_TYPE:
        for number, head in enumerate(layer.branches):
            yield from _head_modules(f"{_HEADS_PER_TYPE[layer.name]}.{number}", head)


def _hidden_modules(name: str, hidden: Any) -> Iterator[_Module]:
    yield f"{name}.0.", [hidden.dense]
    yield f"{name}.2.", [hidden.norm]


def _head_modules(name: str, head: Any) -> Iterator[_Module]:
    yield from _hidden_modules(name, head.hidden)
    yield f"{name}.4.", [head.out]


def _block_modules(name: str, block: Any, attention_norm: str, dense_norm: str, dense: str) -> Iterator[_Module]:
    yield f"{name}.{attention_norm}.", [block.attention_norm]
    yield f"{name}.mha.in_proj_", [block.query, block.key, block.value]
    yield f"{name}.mha.out_proj.", [block.out]
    yield f"{name}.{dense_norm}.", [block.dense_norm]
    yield f"{name}.{dense}.0.", [block.first]
    yield f"{name}.{dense}.2.", [block.second]
