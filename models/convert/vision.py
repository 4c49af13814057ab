"""Loads image models from our own files, from keras.applications files, or from the hub's safetensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras

from ..registry import Weights
from ..weights import load_weights, weights_file
from .keras_files import KerasFile, Shapes, assign_in_order, is_keras_file, open_keras_file, weight_shapes
from .load_report import LoadReport, report_new_layers, set_load_report
from .locate import WeightsError, locate
from .tensors import Tensors, is_hub_layout

# A family's name mapping. It fills every layer but the head, and returns the checkpoint's name for the head.
HubLoader = Callable[[keras.Model, Tensors], str]

# The name of a classifier's last layer.
HEAD = "logits"


def load_classifier(
    model: keras.Model,
    weights: Weights,
    from_hub: HubLoader | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> keras.Model:
    """Load `weights` into a classifier. Its head stays new if the number of classes differs.

    Args:
        model: A classifier whose last layer is called `logits`.
        weights: The checkpoint, or None to load nothing.
        from_hub: The family's name mapping, if it can load the hub's safetensors.
        arguments: The constructor's arguments that the checkpoint decided, for the `LoadReport`.

    Returns:
        The model.
    """
    if weights is None:
        return model
    path = locate(weights)
    if not is_hub_layout(path):
        head_fits = _load_keras_file(model, weights_file(path))
    elif from_hub is not None:
        head_fits = _load_safetensors(model, path, from_hub)
    else:
        raise WeightsError(f"{model.name} loads its own runs and keras.applications files, not the hub's safetensors")
    set_load_report(model, LoadReport(arguments or {}, new_layers=() if head_fits else (HEAD,)))
    return model


def load_backbone(model: keras.Model, weights: Weights, classifier: Callable[..., keras.Model]) -> keras.Model:
    """Load `weights` into a model that is built on a classifier's layers, such as a detector.

    Args:
        model: The model.
        weights: The model's own, which load whole; or its classifier's, which fill the layers of the same name and
            leave the rest new; or None.
        classifier: Builds that classifier when called with `weights=`.

    Returns:
        The model.
    """
    if weights is None:
        return model
    if _are_own_weights(model, locate(weights)):
        return load_with_new_heads(model, weights)
    sources = {layer.name: layer for layer in classifier(weights=weights).layers}
    new_layers = []
    for layer in _layers_with_weights(model):
        if layer.name in sources:
            layer.set_weights(sources[layer.name].get_weights())
        else:
            new_layers.append(layer.name)
    report_new_layers(model, new_layers)
    return model


def load_with_new_heads(model: keras.Model, weights: Weights) -> keras.Model:
    """Load one of our own files, and return the model.

    A layer whose name ends in `logits` stays new if it was stored with another shape, as for other classes.
    """
    if weights is None:
        return model
    path = weights_file(weights)
    with open_keras_file(path) as file:
        stored_shapes = {layer.name: layer.shapes for layer in file.layers}
    heads = [layer for layer in model.layers if layer.name.endswith(HEAD) and layer.name in stored_shapes]
    new_heads = [head for head in heads if stored_shapes[head.name] != weight_shapes(head)]
    load_weights(model, path, skip=new_heads)
    report_new_layers(model, [head.name for head in new_heads])
    return model


def _layers_with_weights(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in model.layers if layer.weights]


def _are_own_weights(model: keras.Model, path: Path) -> bool:
    if is_hub_layout(path):
        return False
    path = weights_file(path)
    if not is_keras_file(path):
        return False
    with open_keras_file(path) as file:
        return file.model_name == model.name


def _load_safetensors(model: keras.Model, path: Path, from_hub: HubLoader) -> bool:
    """Returns whether the head was loaded too."""
    tensors = Tensors.open(path)
    head_name = from_hub(model, tensors)
    head = model.get_layer(HEAD)
    features, classes = head.kernel.shape
    head_fits = tensors.shape(f"{head_name}.weight") == (classes, features)
    if head_fits:
        tensors.fill(head, head_name)
    tensors.finish(spare=rf"num_batches_tracked$|^{head_name}\.")
    return head_fits


def _load_keras_file(model: keras.Model, path: Path) -> bool:
    """Returns whether the head was loaded too."""
    head = model.get_layer(HEAD)
    with open_keras_file(path) as file:
        stored_heads = [layer for layer in file.layers if layer.name == HEAD]
        if file.is_keras_2 or not stored_heads:
            return _load_application(model, file)
        head_fits = stored_heads[0].shapes == weight_shapes(head)
    load_weights(model, path, skip=[] if head_fits else [head])
    return head_fits


def _load_application(model: keras.Model, file: KerasFile) -> bool:
    """Load a keras.applications file, whose names are not ours. Returns whether the head was loaded too."""
    # An input normalisation is the one layer with a scalar, and our models have their own.
    stored = [layer for layer in file.layers if () not in layer.shapes]
    layers = _layers_with_weights(model)
    head_shapes = weight_shapes(model.get_layer(HEAD))
    head_fits = any(layer.shapes == head_shapes for layer in stored)
    if not head_fits:
        stored = [layer for layer in stored if not _is_dense(layer.shapes)]
        layers = layers[:-1]
    # Within one kind of layer, every version of the format keeps the model's order.
    layers.sort(key=lambda layer: _layer_kind(weight_shapes(layer)))
    stored.sort(key=lambda layer: _layer_kind(layer.shapes))
    assign_in_order(layers, stored, file.path)
    return head_fits


def _is_dense(shapes: Shapes) -> bool:
    return len(shapes[0]) == 2


def _layer_kind(shapes: Shapes) -> tuple[int, bool]:
    """Tell batch norms, dense layers, convolutions and depthwise convolutions apart by their first weight."""
    first = shapes[0]
    is_depthwise = first[-1] == 1
    return len(first), is_depthwise
