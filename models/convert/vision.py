"""Loads a classifier from our own files, from keras.applications files, or from the hub's safetensors."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from ..registry import Weights
from ..weights import load_weights, weights_file
from .keras_files import StoredLayer, assign_in_order, is_keras_file, open_keras_file
from .locate import WeightsError, locate
from .tensors import Tensors, is_hub_layout

# Fills all but the head. Returns the name of the head's tensors.
HubLoader = Callable[[keras.Model, Tensors], str]

HEAD = "logits"
_BICUBIC = 3


def load_classifier(
    model: keras.Model, weights: Weights, from_hub: HubLoader | None = None, **adopted: Any
) -> keras.Model:
    """The head stays new if the classes differ. `adopted` are the arguments that the checkpoint decided."""
    if weights is None:
        return model
    path, head = locate(weights), model.get_layer(HEAD)
    if is_hub_layout(path):
        if from_hub is None:
            raise WeightsError(
                f"{model.name} loads its own runs and keras.applications files, not the hub's safetensors"
            )
        tensors = Tensors.open(path)
        name = from_hub(model, tensors)
        if fits := tensors.shape(f"{name}.weight") == tuple(head.kernel.shape[::-1]):
            tensors.fill(head, name)
        tensors.finish(rf"num_batches_tracked$|^{name}\.")
    else:
        fits = _load_keras_file(model, head, weights_file(path))
    model.adopted_arguments, model.new_layers = adopted, () if fits else (HEAD,)
    return model


def _load_keras_file(model: keras.Model, head: keras.Layer, path: Path) -> bool:
    shapes = [tuple(weight.shape) for weight in head.weights]
    with open_keras_file(path) as file:
        own_head = next((layer for layer in file.layers if layer.name == HEAD and not file.is_keras_2), None)
        if own_head:
            fits = own_head.shapes == shapes
        else:
            # An input normalisation is the one layer with a scalar, and our models have their own.
            stored = [layer for layer in file.layers if () not in layer.shapes]
            layers = [layer for layer in model.layers if layer.weights]
            if not (fits := any(layer.shapes == shapes for layer in stored)):
                stored, layers = [layer for layer in stored if len(layer.shapes[0]) != 2], layers[:-1]
            # Within one kind of layer, every version of the format keeps the model's order.
            layers.sort(key=lambda layer: _kind(StoredLayer("", layer.weights)))
            assign_in_order(layers, sorted(stored, key=_kind), path)
    if own_head:
        load_weights(model, path, skip=[] if fits else [head])
    return fits


def _kind(layer: StoredLayer) -> tuple[int, bool]:
    first = layer.shapes[0]
    return len(first), first[-1] == 1


def load_backbone(model: keras.Model, weights: Weights, classifier: Callable[..., keras.Model]) -> keras.Model:
    """A model's own weights load whole. A classifier's fill the layers of the same name, and the rest stay new."""
    if weights is None:
        return model
    path = locate(weights)
    if not is_hub_layout(path) and is_keras_file(path := weights_file(path)):
        with open_keras_file(path) as file:
            is_own = file.model_name == model.name
        if is_own:
            return load_with_new_heads(model, path)
    sources = {layer.name: layer for layer in classifier(weights=weights).layers}
    for layer in model.layers:
        if layer.weights and layer.name in sources:
            layer.set_weights(sources[layer.name].get_weights())
    model.new_layers = tuple(layer.name for layer in model.layers if layer.weights and layer.name not in sources)
    return model


def load_with_new_heads(model: keras.Model, weights: Weights) -> keras.Model:
    """Our own files. A layer whose name ends in `logits` stays new if the classes differ."""
    if weights is not None:
        with open_keras_file(path := weights_file(weights)) as file:
            stored = {layer.name: layer.shapes for layer in file.layers}
        heads = [layer for layer in model.layers if layer.name.endswith(HEAD) and layer.name in stored]
        new = [layer for layer in heads if stored[layer.name] != [tuple(weight.shape) for weight in layer.weights]]
        load_weights(model, path, skip=new)
        model.new_layers = tuple(layer.name for layer in new)
    return model
