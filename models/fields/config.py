"""Builds an encoding and an MLP from arguments, or from tiny-cuda-nn's JSON."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from ..registry import Weights, register, with_weights
from .encodings import FrequencyEncoding, IdentityEncoding, SphericalHarmonics
from .grid import HashGrid
from .mlp import FusedMLP

Config = Mapping[str, Any]

MAX_CONFIG_BYTES = 1 << 20
_WORD_KEYS = ("activation", "output_activation", "interpolation", "type")
_FRACTION_KEYS = ("per_level_scale", "scale", "offset")
_GRID_KEYS = {
    "n_levels": "levels",
    "n_features_per_level": "features",
    "log2_hashmap_size": "log2_table_size",
    "base_resolution": "base_resolution",
    "per_level_scale": "growth",
    "interpolation": "interpolation",
    "type": "grid_type",
}
# otype -> the layer, and its argument for each key.
_ENCODINGS: dict[str, tuple[type[keras.Layer], dict[str, str]]] = {
    **dict.fromkeys(("hashgrid", "grid", "densegrid", "tiledgrid"), (HashGrid, _GRID_KEYS)),
    "identity": (IdentityEncoding, {"scale": "scale", "offset": "offset"}),
    "frequency": (FrequencyEncoding, {"n_frequencies": "frequencies"}),
    "sphericalharmonics": (SphericalHarmonics, {"degree": "degree"}),
}
_NETWORK_KEYS = {
    "n_neurons": "width",
    "n_hidden_layers": "hidden_layers",
    "activation": "activation",
    "output_activation": "output_activation",
}


def read_config(config: Config | str | os.PathLike[str]) -> Config:
    if isinstance(config, Mapping):
        return config
    try:
        if Path(config).stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError("it is larger than the limit of 1 MB")
        raw = Path(config).read_bytes()
        # tiny-cuda-nn's own files have comments.
        comments = r'("(?:\\.|[^"\\])*")|//[^\r\n]*|/\*.*?\*/'
        parsed = json.loads(re.sub(comments, r"\1", raw.decode(json.detect_encoding(raw)), flags=re.DOTALL))
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {config}: {error}") from error
    if not isinstance(parsed, dict) or not {"network", "encoding"} & parsed.keys():
        raise ValueError(f"{config} should hold a JSON object with `network` or `encoding`")
    return parsed


def _renamed(section: str, values: Config, names: Mapping[str, str]) -> dict[str, Any]:
    if unknown := sorted(values.keys() - names.keys()):
        raise ValueError(f"{section}.{unknown[0]} is not supported; the keys are {', '.join(names)}")
    arguments = {}
    for key, value in values.items():
        if key not in _WORD_KEYS:
            try:
                value = int(value) if float(value).is_integer() and key not in _FRACTION_KEYS else float(value)
            except (TypeError, ValueError):
                raise ValueError(f"{section}.{key} should be a number, not {value!r}") from None
        arguments[names[key]] = value
    return arguments


def encoding_from_config(config: Config) -> keras.Layer:
    """From the `encoding` section."""
    values = {key: value for key, value in config.items() if key != "n_dims_to_encode"}
    if (otype := str(values.pop("otype", "identity")).lower()) not in _ENCODINGS:
        raise ValueError(f"encoding.otype={config['otype']} is not one of {', '.join(_ENCODINGS)}")
    kind, names = _ENCODINGS[otype]
    if kind is HashGrid:
        values.setdefault("type", otype.removesuffix("grid") or "hash")
        if str(values.pop("hash", "CoherentPrime")).lower() != "coherentprime":
            raise ValueError("encoding.hash: only CoherentPrime is supported")
        if values.pop("stochastic_interpolation", False):
            raise ValueError("encoding.stochastic_interpolation is not supported")
        if "n_features" in values:
            levels, left = divmod(values.pop("n_features"), values.get("n_features_per_level", 2))
            if "n_levels" in values or left:
                raise ValueError("encoding.n_features replaces n_levels, and is a multiple of n_features_per_level")
            values["n_levels"] = levels
    return kind(**_renamed("encoding", values, names), name="encoding")


def network_from_config(config: Config, units: int) -> FusedMLP:
    """From the `network` section, with tiny-cuda-nn's defaults."""
    values = {"n_neurons": 128, "n_hidden_layers": 5, **config}
    if str(values.pop("otype", "MLP")).lower() not in ("fullyfusedmlp", "cutlassmlp", "mlp"):
        raise ValueError(f"network.otype={config['otype']} is not FullyFusedMLP or CutlassMLP")
    return FusedMLP(units, **_renamed("network", values, _NETWORK_KEYS), name="mlp")


@register("fused_mlp")
def FieldNetwork(
    units: int = 3,
    weights: Weights = None,
    *,
    input_shape: Sequence[int] = (2,),
    encoding: Config | None = None,
    network: Config | None = None,
    config: Config | str | os.PathLike[str] | None = None,
) -> keras.Model:
    """An encoding, then a `FusedMLP`, with float32 outputs.

    `encoding` and `network` are those sections of tiny-cuda-nn's JSON. `config`, all of it or a file, replaces both.
    """
    if config is not None:
        whole = read_config(config)
        encoding, network = whole.get("encoding"), whole.get("network")
    inputs = keras.Input(tuple(input_shape), name="inputs")
    if encoding and encoding.get("n_dims_to_encode", input_shape[-1]) != input_shape[-1]:
        raise ValueError(f"encoding.n_dims_to_encode should be the number of inputs, {input_shape[-1]}")
    x = encoding_from_config(encoding)(inputs) if encoding else inputs
    outputs = keras.ops.cast(network_from_config(network or {}, units)(x), "float32")
    return with_weights(keras.Model(inputs, outputs, name="fused_mlp"), weights)
