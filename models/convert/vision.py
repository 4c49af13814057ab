"""Loads image models from our own files, from keras.applications files, or from the hub's safetensors."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import keras

from ..registry import Weights
from ..weights import load_weights, weights_file
from .keras_classifiers import HEAD as HEAD
from .keras_classifiers import load_keras_classifier
from .keras_files import is_keras_file, open_keras_file, weight_shapes
from .load_report import report_new_layers
from .locate import WeightsError, locate
from .stems import fit_stem
from .tensors import Tensors, is_hub_layout

# A family's name mapping. It fills every layer but the head, and returns the checkpoint's name for the head.
HubLoader = Callable[[keras.Model, Tensors], str]


def load_classifier(
    model: keras.Model, weights: Weights, from_hub: HubLoader | None = None, application_is_bgr: bool = False
) -> keras.Model:
    """Load `weights` into a classifier, with or without its head.

    The first convolution is fitted to the model's channels. The head stays new if it is for another number of classes,
    and a dense layer if it is for another image size. Any other difference is refused.

    Args:
        model: A classifier. If it has a head, the last layer with weights is called `logits`.
        weights: The checkpoint, or None to load nothing.
        from_hub: The family's name mapping, if it can load the hub's safetensors.
        application_is_bgr: Whether the family's keras.applications file expects blue first.

    Returns:
        The model.
    """
    if weights is None:
        return model
    path = locate(weights)
    if not is_hub_layout(path):
        load_keras_classifier(model, weights_file(path), application_is_bgr)
    elif from_hub is not None:
        _load_safetensors(model, path, from_hub)
    else:
        raise WeightsError(f"{model.name} loads its own runs and keras.applications files, not the hub's safetensors")
    return model


def fill_stem(layer: keras.layers.Conv2D, tensors: Tensors, module: str) -> None:
    """Fill a model's first convolution from the PyTorch module `module`, which may be for other channels."""
    channels = layer.kernel.shape[2]
    tensors.assign(layer.kernel, f"{module}.weight", lambda kernel: fit_stem(kernel.transpose(2, 3, 1, 0), channels))
    if layer.use_bias:
        tensors.assign(layer.bias, f"{module}.bias")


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


def _load_safetensors(model: keras.Model, path: Path, from_hub: HubLoader) -> None:
    tensors = Tensors.open(path)
    head_name = from_hub(model, tensors)
    new_layers = []
    if any(layer.name == HEAD for layer in model.layers):
        head = model.get_layer(HEAD)
        features, classes = head.kernel.shape
        if tensors.shape(f"{head_name}.weight") == (classes, features):
            tensors.fill(head, head_name)
        else:
            new_layers.append(HEAD)
    left_over = tensors.finish(spare=rf"num_batches_tracked$|^({head_name}|pooler)\.")
    report_new_layers(model, new_layers, left_over)
