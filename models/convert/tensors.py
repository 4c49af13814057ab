"""Checkpoints in the layout of the Hugging Face hub: safetensors with PyTorch's axes, beside JSON settings."""

from __future__ import annotations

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


def is_hub_layout(path: Path) -> bool:
    return path.suffix == ".safetensors" or (path.is_dir() and (path / "config.json").is_file())


def read_settings(weights: Path, name: str = "config.json") -> dict[str, Any]:
    """A JSON or YAML file beside the weights. Empty if there is none."""
    path = (weights if weights.is_dir() else weights.parent) / name
    if not path.is_file():
        return {}
    try:
        if path.stat().st_size > _MAX_SETTINGS_BYTES:
            raise ValueError("it is larger than the limit of 16 MB")
        settings = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_bytes())
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise WeightsError(f"cannot read {path}: {one_line(error)}") from error
    if not isinstance(settings, dict):
        raise WeightsError(f"{path} should hold named settings")
    return settings


def run_arguments(weights: Path) -> dict[str, Any]:
    """The constructor's arguments in the run that `weights` is, or is in."""
    return read_settings(weights, "config.yaml").get("model") or {}


class Tensors:
    """Tensors by name, read when taken. `finish` refuses any that were not."""

    def __init__(self, origin: Path, readers: Mapping[str, Callable[[], np.ndarray]]) -> None:
        self.origin, self._unused = origin, dict(readers)

    @classmethod
    def open(cls, path: Path, rename: Callable[[str], str] = str) -> Tensors:
        files = [path] if path.is_file() else sorted(path.glob("model*.safetensors"))
        if not files:
            raise WeightsError(f"{path} has no model.safetensors; pickled weights are never loaded, so convert them")
        readers: dict[str, Any] = {}
        for file in files:
            try:
                opened = safetensors.safe_open(file, "numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise WeightsError(f"{file} is damaged: {one_line(error)}") from error
            names = opened.keys()
            readers |= {rename(name): lambda opened=opened, name=name: opened.get_tensor(name) for name in names}
        return cls(path, readers)

    def __contains__(self, name: str) -> bool:
        return name in self._unused

    def shape(self, name: str) -> tuple[int, ...] | None:
        return self._unused[name]().shape if name in self else None

    def take(self, name: str) -> np.ndarray:
        if name not in self:
            raise WeightsError(f"{self.origin} lacks the tensor {name}; is it another architecture?")
        return self._unused.pop(name)().astype(np.float32)

    def assign(self, variable: keras.Variable, name: str, convert: Callable[[np.ndarray], Any] = np.asarray) -> None:
        value = convert(self.take(name))
        if tuple(value.shape) != tuple(variable.shape):
            raise WeightsError(
                f"{self.origin}: {name} is {tuple(value.shape)}, and {variable.path} is {tuple(variable.shape)}"
            )
        variable.assign(value)

    def fill(self, layer: keras.Layer, prefix: str) -> None:
        """A convolution, a dense layer, an embedding or a normalisation."""
        has_kernel = isinstance(layer, layers.Conv2D | layers.Dense)
        for variable, suffix in zip(layer.weights, ("weight", "bias", "running_mean", "running_var"), strict=False):
            self.assign(variable, f"{prefix}.{suffix}", _channels_last if has_kernel else np.asarray)

    def finish(self, spare: str = "$^") -> None:
        """`spare` matches the tensors that need not be used."""
        if left := [name for name in self._unused if not re.search(spare, name)]:
            raise WeightsError(
                f"{self.origin} has {len(left)} unused tensor(s), such as {min(left)}; is it a larger model?"
            )


def _channels_last(kernel: np.ndarray) -> np.ndarray:
    return kernel.transpose(2, 3, 1, 0) if kernel.ndim == 4 else kernel.T
