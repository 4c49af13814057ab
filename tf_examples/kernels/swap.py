"""Puts the fast paths into a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from ..files import default_cache_dir
from . import fields
from .batch_norm import fused_batch_norm
from .convolution import fast_convolution
from .native import FastPath, Target

# Exact layer class -> a function that returns a faster `call` for a built layer, or None.
FAST_PATHS: dict[type[keras.Layer], Callable[[Any, Target], FastPath | None]] = {
    keras.layers.BatchNormalization: fused_batch_norm,
    keras.layers.Conv2D: fast_convolution,
    **fields.FAST_PATHS,
}


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    return list(model._flatten_layers())


def swap_in_fast_paths(model: keras.Layer, target: Target) -> list[str]:
    """Returns the names of the paths now in use."""
    used = set()
    for layer in all_layers(model):
        choose = FAST_PATHS.get(type(layer))
        if choose and layer.built and "call" not in vars(layer) and (path := choose(layer, target)):
            layer.call = path.call
            used.add(path.name)
    return sorted(used)


def accelerate(model: keras.Model) -> keras.Model:
    """Speed up a built model in place, for plain `fit` without XLA. On other Keras back ends it does nothing."""
    if keras.backend.backend() == "tensorflow":
        on_cpu = all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
        swap_in_fast_paths(model, Target(on_cpu, default_cache_dir()))
    return model
