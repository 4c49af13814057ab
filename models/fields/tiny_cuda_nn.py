"""Reads tiny-cuda-nn's JSON configuration, and builds the layers that it describes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras

from .encodings import FrequencyEncoding, IdentityEncoding, SphericalHarmonics
from .grid import HashGrid
from .mlp import FusedMLP

Config = Mapping[str, Any]

_MAX_CONFIG_BYTES = 2**20
# tiny-cuda-nn's own files have comments. Strings are matched too, so that a `//` inside one is left alone.
_STRING_OR_COMMENT = re.compile(r'(?P<string>"(?:\\.|[^"\\])*")|//[^\r\n]*|/\*.*?\*/', re.DOTALL)

# The keys whose values are not whole numbers.
_TEXT_KEYS = ("activation", "output_activation", "interpolation", "type")
_FLOAT_KEYS = ("per_level_scale", "scale", "offset")


class _Encoding(NamedTuple):
    layer_class: type[keras.Layer]
    # For each of tiny-cuda-nn's keys, the layer's argument.
    argument_names: Mapping[str, str]


_GRID = _Encoding(
    HashGrid,
    {
        "n_levels": "levels",
        "n_features_per_level": "features",
        "log2_hashmap_size": "log2_table_size",
        "base_resolution": "base_resolution",
        "per_level_scale": "growth",
        "interpolation": "interpolation",
        "type": "grid_type",
    },
)
# By `otype`, in lower case.
_ENCODINGS = {
    "hashgrid": _GRID,
    "grid": _GRID,
    "densegrid": _GRID,
    "tiledgrid": _GRID,
    "identity": _Encoding(IdentityEncoding, {"scale": "scale", "offset": "offset"}),
    "frequency": _Encoding(FrequencyEncoding, {"n_frequencies": "frequencies"}),
    "sphericalharmonics": _Encoding(SphericalHarmonics, {"degree": "degree"}),
}
_DEFAULT_FEATURES_PER_LEVEL = 2

_NETWORK_OTYPES = ("fullyfusedmlp", "cutlassmlp", "mlp")
_NETWORK_DEFAULTS = {"n_neurons": 128, "n_hidden_layers": 5}
_NETWORK_ARGUMENT_NAMES = {
    "n_neurons": "width",
    "n_hidden_layers": "hidden_layers",
    "activation": "activation",
    "output_activation": "output_activation",
}


def read_config(config: Config | str | os.PathLike[str]) -> Config:
    """Return the JSON object in a file, which may have comments. An object that is given is returned as it is."""
    if isinstance(config, Mapping):
        return config
    try:
        if Path(config).stat().st_size > _MAX_CONFIG_BYTES:
            raise ValueError("it is larger than the limit of 1 MB")
        contents = Path(config).read_bytes()
        text = contents.decode(json.detect_encoding(contents))
        sections = json.loads(_STRING_OR_COMMENT.sub(r"\g<string>", text))
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {config}: {error}") from error
    if not isinstance(sections, dict) or not {"network", "encoding"} & sections.keys():
        raise ValueError(f"{config} should hold a JSON object with `network` or `encoding`")
    return sections


def encoding_from_config(config: Config) -> keras.Layer:
    """Build the layer that tiny-cuda-nn's `encoding` section describes.

    Args:
        config: The section. A key that is not supported is an error.

    Returns:
        A `HashGrid`, `IdentityEncoding`, `FrequencyEncoding` or `SphericalHarmonics` with the name `encoding`.

    Example:
        >>> encoding_from_config({"otype": "Frequency", "n_frequencies": 4}).frequencies
        4
    """
    values = dict(config)
    # The layer learns this from its inputs.
    values.pop("n_dims_to_encode", None)
    otype = str(values.pop("otype", "identity")).lower()
    if otype not in _ENCODINGS:
        raise ValueError(f"encoding.otype={config['otype']} is not one of {', '.join(_ENCODINGS)}")
    encoding = _ENCODINGS[otype]
    if encoding is _GRID:
        values = _grid_values(values, otype)
    return encoding.layer_class(**_layer_arguments("encoding", values, encoding.argument_names), name="encoding")


def network_from_config(config: Config, units: int) -> FusedMLP:
    """Build the layer that tiny-cuda-nn's `network` section describes, with that project's defaults.

    Args:
        config: The section. A key that is not supported is an error.
        units: The number of outputs, which the section does not hold.

    Returns:
        A `FusedMLP` with the name `mlp`.

    Example:
        >>> network_from_config({"otype": "FullyFusedMLP", "n_neurons": 64}, units=3).width
        64
    """
    values: dict[str, Any] = {**_NETWORK_DEFAULTS, **config}
    otype = str(values.pop("otype", "mlp")).lower()
    if otype not in _NETWORK_OTYPES:
        raise ValueError(f"network.otype={config['otype']} is not FullyFusedMLP or CutlassMLP")
    return FusedMLP(units, **_layer_arguments("network", values, _NETWORK_ARGUMENT_NAMES), name="mlp")


def _grid_values(section: Config, otype: str) -> dict[str, Any]:
    """Settles those keys of a grid that are no argument of `HashGrid`."""
    values = dict(section)
    values.setdefault("type", otype.removesuffix("grid") or "hash")
    hash_function = str(values.pop("hash", "CoherentPrime"))
    if hash_function.lower() != "coherentprime":
        raise ValueError("encoding.hash: only CoherentPrime is supported")
    if values.pop("stochastic_interpolation", False):
        raise ValueError("encoding.stochastic_interpolation is not supported")
    if "n_features" in values:
        features_per_level = values.get("n_features_per_level", _DEFAULT_FEATURES_PER_LEVEL)
        levels, remainder = divmod(values.pop("n_features"), features_per_level)
        if "n_levels" in values or remainder:
            raise ValueError("encoding.n_features replaces n_levels, and is a multiple of n_features_per_level")
        values["n_levels"] = levels
    return values


def _layer_arguments(section: str, values: Config, argument_names: Mapping[str, str]) -> dict[str, Any]:
    unknown = sorted(values.keys() - argument_names.keys())
    if unknown:
        raise ValueError(f"{section}.{unknown[0]} is not supported; the keys are {', '.join(argument_names)}")
    return {argument_names[key]: _checked_value(section, key, value) for key, value in values.items()}


def _checked_value(section: str, key: str, value: Any) -> Any:
    if key in _TEXT_KEYS:
        return value
    try:
        number = float(value)
        if number.is_integer() and key not in _FLOAT_KEYS:
            return int(value)
    except (TypeError, ValueError):
        raise ValueError(f"{section}.{key} should be a number, not {value!r}") from None
    return number
