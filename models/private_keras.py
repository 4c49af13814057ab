"""The private Keras names that the models use. Tests notice when a release of Keras changes one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import h5py
import keras
from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_lib


def load_weights_except(model: keras.Model, path: Path, skip: Sequence[keras.Layer]) -> None:
    """Load a `.weights.h5` or `.keras` file into all layers of `model` but those of `skip`.

    The public `model.load_weights` takes `objects_to_skip` for the first of the two formats only.
    """
    saving_lib.load_weights_only(model, path, objects_to_skip=skip)


def save_hdf5_weights(model: keras.Model, path: Path) -> None:
    """Write weights in Keras 2's format, which `model.load_weights` expects of a `.hdf5` file and no longer writes."""
    with h5py.File(path, "w") as file:
        legacy_h5_format.save_weights_to_hdf5_group(file, model)


def nested_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Return `layer` and every layer inside it, at any depth. A layer comes before those inside it."""
    return list(layer._flatten_layers())


def base_kernel(layer: keras.layers.Dense | keras.layers.EinsumDense) -> keras.Variable:
    """Return the kernel's own variable. With LoRA, `layer.kernel` is a tensor that includes the adapter."""
    return layer._kernel


def remove_adapter(layer: keras.layers.Dense | keras.layers.EinsumDense) -> None:
    """Undo `enable_lora`, for which Keras has no method."""
    for name in ("lora_kernel_a", "lora_kernel_b"):
        layer._untrack_variable(getattr(layer, name))
        # The layer's own `del` runs the garbage collector each time, which takes seconds for a whole model.
        super(keras.Layer, layer).__delattr__(name)
    layer.lora_enabled = False
    layer.lora_rank = None
    layer.lora_alpha = None
