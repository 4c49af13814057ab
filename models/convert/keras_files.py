"""Reads Keras's HDF5 weights: the Keras 2 files that keras.applications downloads, `.weights.h5`, and `.keras`."""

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

Shapes = list[tuple[int, ...]]


@dataclass(frozen=True)
class StoredLayer:
    """One layer in a file.

    Attributes:
        name: The layer's name when it was saved.
        tensors: Its weights, which are not yet read.
    """

    name: str
    tensors: list[h5py.Dataset]

    @property
    def shapes(self) -> Shapes:
        """The shape of each tensor."""
        return [tuple(tensor.shape) for tensor in self.tensors]


@dataclass(frozen=True)
class KerasFile:
    """An open weights file.

    Attributes:
        path: Where it is.
        is_keras_2: Whether it is in the old format.
        model_name: The saved model's name. Empty where the file does not say.
        layers: The layers that have weights. Keras 2 keeps the model's order, and Keras 3 keeps it only within each
            class of layer.
        is_ours: Whether one of our models wrote it, and not keras.applications.
    """

    path: Path
    is_keras_2: bool
    model_name: str
    layers: list[StoredLayer]
    is_ours: bool = False


def weight_shapes(layer: keras.Layer) -> Shapes:
    """Return the shape of each of a layer's weights, to compare with `StoredLayer.shapes`."""
    return [tuple(weight.shape) for weight in layer.weights]


def is_keras_file(path: Path) -> bool:
    """Return whether `path` is a file that `open_keras_file` is meant for."""
    return path.is_file() and (path.suffix in (".h5", ".hdf5", ".keras") or h5py.is_hdf5(path))


@contextlib.contextmanager
def open_keras_file(path: Path) -> Iterator[KerasFile]:
    """Open a weights file of any of the three formats. Its tensors can be read until the block ends."""
    try:
        with _open_hdf5(path) as root:
            # A whole Keras 2 model has its weights one level down.
            weights = _member(root, "model_weights") if "model_weights" in root else root
            if "layer_names" in weights.attrs:
                yield KerasFile(path, is_keras_2=True, model_name="", layers=_keras_2_layers(weights))
            else:
                layers = _keras_3_layers(weights)
                is_ours = _has_our_layers(weights)
                yield KerasFile(
                    path, is_keras_2=False, model_name=_stored_name(weights), layers=layers, is_ours=is_ours
                )
    except (OSError, KeyError, RecursionError, zipfile.BadZipFile) as error:
        raise WeightsError(f"{path} is damaged, or is not a Keras weights file: {one_line(error)}") from error


def assign_in_order(layers: Sequence[keras.Layer], stored: Sequence[StoredLayer], path: Path) -> None:
    """Put the n-th stored layer into the n-th layer, since names differ between releases of keras.applications.

    Nothing is assigned unless everything fits. `path` is for messages.
    """
    for layer, source in zip(layers, stored, strict=False):
        shapes = weight_shapes(layer)
        if shapes != source.shapes:
            raise WeightsError(f"{path} has {source.name} {source.shapes} where the model has {layer.name} {shapes}")
    if len(stored) > len(layers):
        raise WeightsError(f"{path} has {len(stored) - len(layers)} unused layer(s), from {stored[len(layers)].name}")
    if len(stored) < len(layers):
        raise WeightsError(f"{path} lacks {len(layers) - len(stored)} layer(s), from {layers[len(stored)].name}")
    for layer, source in zip(layers, stored, strict=True):
        layer.set_weights([np.asarray(tensor) for tensor in source.tensors])


@contextlib.contextmanager
def _open_hdf5(path: Path) -> Iterator[h5py.File]:
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive, archive.open("model.weights.h5") as file, h5py.File(file, "r") as root:
            yield root
    else:
        with h5py.File(path, "r") as root:
            yield root


def _member(group: h5py.Group, path: str) -> h5py.Group | h5py.Dataset:
    """Return `group[path]`. HDF5 can point into other files on this machine, which weights have no reason to do."""
    node = group
    for name in path.split("/"):
        if not isinstance(node, h5py.Group) or not isinstance(node.get(name, getlink=True), h5py.HardLink):
            raise KeyError(f"{path} is missing, or is a link")
        node = node[name]
    if isinstance(node, h5py.Dataset) and (node.external or node.is_virtual):
        raise KeyError(f"{path} is stored in another file")
    return node


def _listed_names(group: h5py.Group, attribute: str) -> list[str]:
    return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in group.attrs[attribute]]


def _keras_2_layers(root: h5py.Group) -> list[StoredLayer]:
    layers = []
    for name in _listed_names(root, "layer_names"):
        group = _member(root, name)
        tensors = [_member(group, weight_name) for weight_name in _listed_names(group, "weight_names")]
        if tensors:
            layers.append(StoredLayer(name, tensors))
    return layers


def _keras_3_layers(root: h5py.Group) -> list[StoredLayer]:
    if "layers" not in root:
        return []
    layers = []
    for key, group in _children(_member(root, "layers")).items():
        tensors = _tensors_below(group)
        if tensors:
            layers.append(StoredLayer(_stored_name(group) or key, tensors))
    return layers


def _has_our_layers(root: h5py.Group) -> bool:
    """Our image models start or end with layers of these names, and no model of keras.applications does."""
    groups = _children(_member(root, "layers")).values() if "layers" in root else ()
    return any(_stored_name(group) in ("normalize", "logits") for group in groups)


def _stored_name(group: h5py.Group) -> str:
    if "vars" not in group:
        return ""
    return str(_member(group, "vars").attrs.get("name", ""))


def _children(group: h5py.Group) -> dict[str, h5py.Group | h5py.Dataset]:
    return {name: _member(group, name) for name in sorted(group, key=_with_padded_number)}


def _with_padded_number(name: str) -> str:
    """A key that sorts `conv2d_2` before `conv2d_10`."""
    return re.sub(r"\d+$", lambda number: number[0].zfill(9), name)


def _tensors_below(node: h5py.Group | h5py.Dataset) -> list[h5py.Dataset]:
    if isinstance(node, h5py.Dataset):
        return [node]
    tensors = []
    for child in _children(node).values():
        tensors += _tensors_below(child)
    return tensors
