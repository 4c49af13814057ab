"""Loads a segmenter or a detector: whole from its own weights, or only its backbone from a classifier's."""

from __future__ import annotations

from collections.abc import Callable

import keras
import numpy as np

from ..registry import Weights
from ..weights import load_weights, weights_file
from .architecture import classifier_architecture
from .keras_files import StoredLayer, is_keras_file, open_keras_file, weight_shapes
from .load_report import load_report, report_new_layers
from .locate import Source, WeightsError, locate
from .stems import fit_stem
from .tensors import is_hub_layout
from .vision import HEAD

# The names of the layers above the backbone start like this.
_HEAD_PREFIX = "head_"


def load_backbone(model: keras.Model, weights: Weights, classifier: Callable[..., keras.Model]) -> keras.Model:
    """Load `weights` into a model that is built on a classifier's layers.

    Args:
        model: The model.
        weights: The model's own, which load whole; or its classifier's, which fill the layers of the same name and
            leave the rest new; or None.
        classifier: Builds that classifier, without its head, when called with `weights=`.

    Returns:
        The model.
    """
    if weights is None:
        return model
    if _are_own_weights(weights):
        return load_with_new_heads(model, weights)
    source = classifier(weights=weights)
    unused = {layer.name: layer for layer in source.layers if layer.weights}
    new_layers = []
    for layer in model.layers:
        if layer.name in unused:
            layer.set_weights(unused.pop(layer.name).get_weights())
        elif layer.weights:
            new_layers.append(layer.name)
    report_new_layers(model, new_layers, left_over=[*unused, *load_report(source).left_over])
    return model


def load_with_new_heads(model: keras.Model, weights: Weights) -> keras.Model:
    """Load one of the model's own files, and return the model.

    A layer whose name ends in `logits` stays new if it was stored with another shape, as for other classes. The first
    convolution is fitted to the input's channels.
    """
    if weights is None:
        return model
    if is_hub_layout(locate(weights)):
        raise WeightsError(f"{weights} does not say which classifier it holds; name that as the model's backbone")
    path = weights_file(weights)
    channels = model.inputs[0].shape[-1]
    new_heads = []
    fitted_stems = []
    with open_keras_file(path) as file:
        stored = {layer.name: layer for layer in file.layers}
        unfit = [layer for layer in model.layers if layer.name in stored and _differs(layer, stored[layer.name])]
        for layer in unfit:
            if layer.name.endswith(HEAD):
                new_heads.append(layer)
            elif _fill_stem(layer, stored[layer.name], channels):
                fitted_stems.append(layer)
    load_weights(model, path, skip=new_heads + fitted_stems)
    names = [head.name for head in new_heads]
    report_new_layers(model, names, left_over=names)
    return model


def _differs(layer: keras.Layer, stored: StoredLayer) -> bool:
    return stored.shapes != weight_shapes(layer)


def _fill_stem(layer: keras.Layer, stored: StoredLayer, channels: int) -> bool:
    """Fill `layer` if it is a convolution of the input that was stored for other channels. Returns whether it is."""
    if not isinstance(layer, keras.layers.Conv2D | keras.layers.Conv3D):
        return False
    *window, stored_channels, filters = stored.shapes[0]
    if [(*window, channels, filters), *stored.shapes[1:]] != weight_shapes(layer):
        return False
    kernel, *bias = [np.asarray(tensor) for tensor in stored.tensors]
    fitted = fit_stem(kernel.reshape(1, -1, stored_channels, filters), channels)
    layer.set_weights([fitted.reshape(layer.kernel.shape), *bias])
    return True


def _are_own_weights(weights: Source) -> bool:
    """The model's name does not tell, since a user may have chosen it."""
    if is_hub_layout(locate(weights)) or classifier_architecture(weights):
        return False
    path = weights_file(weights)
    if not is_keras_file(path):
        return False
    with open_keras_file(path) as file:
        return any(layer.name.startswith(_HEAD_PREFIX) for layer in file.layers)
