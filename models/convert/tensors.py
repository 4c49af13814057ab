"""Checkpoints in the layout of the Hugging Face hub: safetensors with PyTorch's axes, beside JSON settings."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors
import yaml
from keras import layers

from .locate import WeightsError, one_line

_MAX_SETTINGS_BYTES = 16 << 20
# PyTorch's names for a layer's tensors, in the order of the Keras layer's `weights`.
_TENSOR_NAMES = ("weight", "bias", "running_mean", "running_var")
_MATCHES_NOTHING = "$^"
# What PyTorch stores beside the weights.
_BUFFER_SUFFIXES = ("num_batches_tracked", "_ids")


def is_hub_layout(path: Path) -> bool:
    """Return whether `path` is a safetensors file, or a folder with a `config.json`."""
    return path.suffix == ".safetensors" or (path.is_dir() and (path / "config.json").is_file())


def read_settings(weights: Path, name: str = "config.json") -> dict[str, Any]:
    """Read a JSON or YAML file that comes with a checkpoint.

    Args:
        weights: The checkpoint's folder, or a file in it.
        name: The name of the settings file.

    Returns:
        The settings, which are empty if there is no such file.
    """
    folder = weights if weights.is_dir() else weights.parent
    path = folder / name
    if not path.is_file():
        return {}
    settings = read_settings_file(path)
    if not isinstance(settings, dict):
        raise WeightsError(f"{path} should hold named settings")
    return settings


def read_settings_file(path: Path) -> Any:
    """Return whatever a JSON or YAML file holds."""
    try:
        if path.stat().st_size > _MAX_SETTINGS_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_SETTINGS_BYTES >> 20} MB")
        content = path.read_bytes()
        return json.loads(content) if path.suffix == ".json" else yaml.safe_load(content)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise WeightsError(f"cannot read {path}: {one_line(error)}") from error


def run_arguments(weights: Path) -> dict[str, Any]:
    """Return the constructor's arguments in the run that `weights` is, or is in. They are empty outside a run."""
    return read_settings(weights, "config.yaml").get("model") or {}


def run_metadata(weights: Path) -> dict[str, Any]:
    """Return what the run that `weights` is, or is in, learned from its data. It is empty outside a run."""
    return read_settings(weights, "task.json").get("facts") or {}


class Tensors:
    """A checkpoint's tensors by name. Each is read when it is taken, and can be taken once.

    Args:
        origin: The checkpoint, for messages.
        readers: For each name, a function that reads the tensor.

    Example:
        >>> tensors = Tensors.open(folder)
        >>> tensors.fill(model.get_layer("stem_conv"), "conv1")
        >>> tensors.finish()  # refuses the tensors that nothing took
    """

    def __init__(self, origin: Path, readers: Mapping[str, Callable[[], np.ndarray]]) -> None:
        self.origin = origin
        self._unused = dict(readers)

    @classmethod
    def open(cls, path: Path, rename: Callable[[str], str] = str) -> Tensors:
        """Open a safetensors file, or a folder of them. `rename` maps each stored name to the one to use."""
        files = [path] if path.is_file() else sorted(path.glob("model*.safetensors"))
        if not files:
            raise WeightsError(f"{path} has no model.safetensors; pickled weights are never loaded, so convert them")
        readers = {}
        for file in files:
            try:
                opened = safetensors.safe_open(file, "numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise WeightsError(f"{file} is damaged: {one_line(error)}") from error
            stored_names = opened.keys()
            for name in stored_names:
                readers[rename(name)] = functools.partial(opened.get_tensor, name)
        return cls(path, readers)

    def __contains__(self, name: str) -> bool:
        return name in self._unused

    def shape(self, name: str) -> tuple[int, ...] | None:
        """Return a tensor's shape without taking it, or None if there is no such tensor."""
        if name not in self:
            return None
        read = self._unused[name]
        return read().shape

    def take(self, name: str) -> np.ndarray:
        """Return a tensor as float32, and count it as used."""
        if name not in self:
            raise WeightsError(f"{self.origin} lacks the tensor {name}; is it another architecture?")
        read = self._unused.pop(name)
        return read().astype(np.float32)

    def assign(self, variable: keras.Variable, name: str, convert: Callable[[np.ndarray], Any] = np.asarray) -> None:
        """Take a tensor, pass it through `convert`, and store it in `variable`, whose shape it must have."""
        value = convert(self.take(name))
        if tuple(value.shape) != tuple(variable.shape):
            raise WeightsError(
                f"{self.origin}: {name} is {tuple(value.shape)}, and {variable.path} is {tuple(variable.shape)}"
            )
        variable.assign(value)

    def fill(self, layer: keras.Layer, prefix: str) -> None:
        """Fill a convolution, a dense layer, an embedding or a normalisation from the PyTorch module `prefix`."""
        has_kernel = isinstance(layer, layers.Conv2D | layers.Dense)
        convert = _with_keras_axes if has_kernel else np.asarray
        for variable, tensor_name in zip(layer.weights, _TENSOR_NAMES, strict=False):
            self.assign(variable, f"{prefix}.{tensor_name}", convert)

    def finish(self, spare: str = _MATCHES_NOTHING) -> tuple[str, ...]:
        """Refuse the tensors that were not taken, except those whose names the pattern `spare` matches.

        Returns:
            The names of the spare tensors, for the `LoadReport`. Counters and tables of ids are left out.
        """
        left = [name for name in self._unused if not re.search(spare, name)]
        if left:
            raise WeightsError(
                f"{self.origin} has {len(left)} unused tensor(s), such as {min(left)}; is it a larger model?"
            )
        return tuple(name for name in self._unused if not name.endswith(_BUFFER_SUFFIXES))


def module_tensors(modules: Mapping[str, keras.Layer]) -> dict[str, np.ndarray]:
    """Return the tensors that `Tensors.fill` would take for these dense layers, embeddings and normalisations."""
    tensors = {}
    for prefix, layer in modules.items():
        for value, tensor_name in zip(layer.get_weights(), _TENSOR_NAMES, strict=False):
            tensors[f"{prefix}.{tensor_name}"] = value.T if isinstance(layer, layers.Dense) else value
    return tensors


def _with_keras_axes(kernel: np.ndarray) -> np.ndarray:
    """From PyTorch's [outputs, inputs, ...] to Keras's [..., inputs, outputs]."""
    if kernel.ndim == 4:
        return kernel.transpose(2, 3, 1, 0)
    return kernel.T
