"""Puts the fast paths into a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras

from .batch_norm import fused_batch_norm

FastPath = Callable[[Any], Callable[..., Any] | None]

# Exact layer class -> a name for the run's plan, and a function that returns a faster `call`, or None.
FAST_PATHS: dict[type[keras.Layer], tuple[str, FastPath]] = {
    keras.layers.BatchNormalization: ("fused batch norm", fused_batch_norm),
}


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    return list(model._flatten_layers())


def swap_in_fast_paths(model: keras.Layer) -> list[str]:
    """Returns the names of the paths now in use."""
    used = set()
    for layer in all_layers(model):
        name, fast_path = FAST_PATHS.get(type(layer), ("", None))
        if fast_path and "call" not in vars(layer) and (call := fast_path(layer)):
            layer.call = call
            used.add(name)
    return sorted(used)


def accelerate(model: keras.Model) -> keras.Model:
    """Speed up a built model in place, for use with plain `fit`. On other Keras back ends it does nothing."""
    if keras.backend.backend() == "tensorflow":
        swap_in_fast_paths(model)
    return model
