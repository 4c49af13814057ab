"""Loads image models from our own files, from keras.applications files, or from the hub's safetensors."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import keras

from ..registry import Weights
from ..weights import weights_file
from .keras_classifiers import HEAD as HEAD
from .keras_classifiers import load_keras_classifier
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
