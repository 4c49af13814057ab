"""Keras's HDF5 weights: the Keras 2 files that keras.applications downloads, `.weights.h5`, and `.keras`."""

from __future__ import annotations

import contextlib
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import keras
import numpy as np

from .locate import WeightsError, one_line


@dataclass(frozen=True)
class StoredLayer:
    name: str
    # Not yet read.
    tensors: list[h5py.Dataset]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(tensor.shape) for tensor in self.tensors]


@dataclass(frozen=True)
class KerasFile:
    path: Path
    is_keras_2: bool
    # Empty where the file does not say.
    model_name: str
    # The layers that have weights. Keras 2 keeps the model's order; Keras 3 keeps it only within each class of layer.
    layers: list[StoredLayer]


def is_keras_file(path: Path) -> bool:
    return path.is_file() and (path.suffix in (".h5", ".hdf5", ".keras") or h5py.is_hdf5(path))


@contextlib.contextmanager
def open_keras_file(path: Path) -> Iterator[KerasFile]:
    try:
        with contextlib.ExitStack() as stack:
            if path.suffix == ".keras":
                archive = stack.enter_context(zipfile.ZipFile(path))
                root = stack.enter_context(h5py.File(stack.enter_context(archive.open("model.weights.h5")), "r"))
            else:
                root = stack.enter_context(h5py.File(path, "r"))
            if "model_weights" in root:
                root = _member(root, "model_weights")
            if "layer_names" in root.attrs:
                yield KerasFile(path, True, "", _keras_2_layers(root))
            else:
                yield KerasFile(path, False, _stored_name(root), _keras_3_layers(root))
    except (OSError, KeyError, RecursionError, zipfile.BadZipFile) as error:
        raise WeightsError(f"{path} is damaged, or is not a Keras weights file: {one_line(error)}") from error


def assign_in_order(layers: Sequence[keras.Layer], stored: Sequence[StoredLayer], path: Path) -> None:
    """The n-th stored layer goes into the n-th layer: names differ between releases of keras.applications."""
    for layer, source in zip(layers, stored, strict=False):
        if (shapes := [tuple(weight.shape) for weight in layer.weights]) != source.shapes:
            raise WeightsError(f"{path} has {source.name} {source.shapes} where the model has {layer.name} {shapes}")
    if len(stored) > len(layers):
        raise WeightsError(f"{path} has {len(stored) - len(layers)} unused layer(s), from {stored[len(layers)].name}")
    if len(stored) < len(layers):
        raise WeightsError(f"{path} lacks {len(layers) - len(stored)} layer(s), from {layers[len(stored)].name}")
    for layer, source in zip(layers, stored, strict=True):
        layer.set_weights([np.asarray(tensor) for tensor in source.tensors])


def _member(group: h5py.Group, path: str) -> h5py.Group | h5py.Dataset:
    """HDF5 can point into other files on this machine, which weights have no reason to do."""
    for name in path.split("/"):
        if not isinstance(group, h5py.Group) or not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise KeyError(f"{path} is missing, or is a link")
        group = group[name]
    if isinstance(group, h5py.Dataset) and (group.external or group.is_virtual):
        raise KeyError(f"{path} is stored in another file")
    return group


def _names(group: h5py.Group, attribute: str) -> list[str]:
    return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in group.attrs[attribute]]


def _keras_2_layers(root: h5py.Group) -> list[StoredLayer]:
    groups = {name: _member(root, name) for name in _names(root, "layer_names")}
    found = {name: [_member(group, key) for key in _names(group, "weight_names")] for name, group in groups.items()}
    return [StoredLayer(name, tensors) for name, tensors in found.items() if tensors]


def _stored_name(group: h5py.Group) -> str:
    return str(_member(group, "vars").attrs.get("name", "")) if "vars" in group else ""


def _keras_3_layers(root: h5py.Group) -> list[StoredLayer]:
    groups = _children(_member(root, "layers")) if "layers" in root else {}
    layers = [StoredLayer(_stored_name(group) or key, _tensors_below(group)) for key, group in groups.items()]
    return [layer for layer in layers if layer.tensors]


def _children(group: h5py.Group) -> dict[str, h5py.Group | h5py.Dataset]:
    """With `conv2d_2` before `conv2d_10`."""
    names = sorted(group, key=lambda name: re.sub(r"\d+$", lambda number: number[0].zfill(9), name))
    return {name: _member(group, name) for name in names}


def _tensors_below(node: h5py.Group | h5py.Dataset) -> list[h5py.Dataset]:
    if isinstance(node, h5py.Dataset):
        return [node]
    return [tensor for child in _children(node).values() for tensor in _tensors_below(child)]
