"""Takes the layers that fit from a `.keras` file, so that a run of one task can start a run of another."""

from __future__ import annotations

from pathlib import Path

import keras

from .locate import WeightsError, one_line


def copy_saved_layers(model: keras.Model, path: Path) -> tuple[set[str], tuple[str, ...]]:
    """Copy each layer that has the same name and shapes in a `.keras` file. Returns their names, and the others'."""
    try:
        saved = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, OSError, KeyError) as error:
        raise WeightsError(f"{path} does not load: {one_line(error)}") from error
    saved_layers = {layer.name: layer for layer in saved.layers}
    loaded = set()
    for layer in model.layers:
        saved_layer = saved_layers.get(layer.name)
        if saved_layer is not None and _weight_shapes(saved_layer) == _weight_shapes(layer):
            layer.set_weights(saved_layer.get_weights())
            loaded.add(layer.name)
    return loaded, tuple(layer.name for layer in saved.layers if layer.weights and layer.name not in loaded)


def _weight_shapes(layer: keras.Layer) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in layer.weights]
