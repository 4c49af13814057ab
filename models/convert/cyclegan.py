"""Loads a CycleGAN that may have been trained on images of another size, or with other channels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from ..weights import load_weights, weights_file
from .keras_files import open_keras_file, weight_shapes
from .locate import Source, WeightsError
from .stems import fit_stem


def load_cyclegan(model: keras.Model, weights: Source, with_channels: Callable[[int], keras.Model]) -> None:
    """Load `weights` into `model`. Its pools of earlier fakes stay empty, unless the stored ones have their shape.

    Args:
        model: A CycleGAN.
        weights: A run folder or a Keras file.
        with_channels: Builds the same CycleGAN, with these weights, for a given number of channels.
    """
    path = weights_file(weights)
    with open_keras_file(path) as file:
        stored_shapes = {layer.name: layer.shapes for layer in file.layers}
    networks = [layer for layer in model.layers if isinstance(layer, keras.Model)]
    if any(len(stored_shapes.get(network.name, ())) != len(network.weights) for network in networks):
        raise WeightsError(f"{path} does not hold a CycleGAN with these blocks and halvings")

    first_kernel = stored_shapes[networks[0].name][0]
    stored_channels = first_kernel[2]
    if stored_channels == networks[0].input_shape[-1]:
        pools = [layer for layer in model.layers if layer.weights and layer not in networks]
        load_weights(model, path, skip=[pool for pool in pools if stored_shapes.get(pool.name) != weight_shapes(pool)])
    else:
        source = with_channels(stored_channels)
        for network in networks:
            for variable, stored in zip(network.weights, source.get_layer(network.name).get_weights(), strict=True):
                variable.assign(_fitted(stored, variable.shape))


def _fitted(stored: np.ndarray, shape: Any) -> np.ndarray:
    """Only a network's first kernel, and a generator's last kernel and bias, have an axis for the image's channels."""
    if stored.shape == tuple(shape):
        return stored
    channels = shape[-1]
    if stored.shape[-1] == channels:
        return fit_stem(stored, shape[2])
    if channels > stored.shape[-1]:
        return stored[..., np.arange(channels) % stored.shape[-1]]
    return np.stack([stored[..., first::channels].mean(axis=-1) for first in range(channels)], axis=-1)
