"""Loads an image classifier from a Keras file: one of our own, or one of keras.applications."""

from __future__ import annotations

from pathlib import Path

import keras
import numpy as np

from ..weights import load_weights
from .keras_files import KerasFile, Shapes, StoredLayer, assign_in_order, open_keras_file, weight_shapes
from .load_report import report_new_layers
from .locate import WeightsError
from .stems import fit_stem

# The name of a classifier's last layer.
HEAD = "logits"
# A layer whose name starts like this is an auxiliary head, which a file and a model may each have or lack.
_AUXILIARY_PREFIX = "head_"


def load_keras_classifier(model: keras.Model, path: Path, application_is_bgr: bool) -> None:
    """Load the file at `path`, and report what stays new and what is left over. See `load_classifier`."""
    with open_keras_file(path) as file:
        if file.is_ours:
            _load_own(model, file)
        else:
            _load_application(model, file, application_is_bgr)


def _load_own(model: keras.Model, file: KerasFile) -> None:
    layers = {layer.name: layer for layer in model.layers if layer.weights}
    stored = {layer.name: layer for layer in file.layers}
    # Keras matches layers by their order, and would not notice that the file is of a deeper model.
    left_over = [name for name in stored if name not in layers]
    for name in left_over:
        if not _may_be_absent(name, stored[name].shapes, HEAD in layers):
            raise WeightsError(f"{file.path} has the layer {name}, which {model.name} lacks; is it another size?")
    new_layers = [name for name in layers if name not in stored]
    for name in new_layers:
        if not _may_be_absent(name, weight_shapes(layers[name]), HEAD in stored):
            raise WeightsError(f"{file.path} lacks the layer {name} of {model.name}; is it another size?")

    unfit = [name for name in layers if name in stored and _stays_new(layers[name], stored[name])]
    skip = [layers[name] for name in new_layers + unfit]
    stem = next(iter(layers.values()))
    if isinstance(stem, keras.layers.Conv2D):
        assign_in_order([stem], [_fitted_stem(stored[stem.name], stem)], file.path)
        skip.append(stem)
    load_weights(model, file.path, skip)
    report_new_layers(model, new_layers + unfit, left_over + unfit)


def _may_be_absent(name: str, shapes: Shapes, has_head: bool) -> bool:
    """Whether a file or a model may lack a layer of the other. The dense layers are the head."""
    return name.startswith(_AUXILIARY_PREFIX) or (_is_dense(shapes) and not has_head)


def _stays_new(layer: keras.Layer, stored: StoredLayer) -> bool:
    """Whether a layer was stored for another number of classes, or for another image size."""
    shapes = weight_shapes(layer)
    if sorted(shapes) == sorted(stored.shapes):
        return False
    if layer.name.startswith(_AUXILIARY_PREFIX):
        return True
    if not isinstance(layer, keras.layers.Dense):
        return False
    return layer.name == HEAD or shapes[0][-1] == stored.shapes[0][-1]


def _fitted_stem(stored: StoredLayer, stem: keras.layers.Conv2D, is_bgr: bool = False) -> StoredLayer:
    kernel, *bias = [np.asarray(tensor) for tensor in stored.tensors]
    if kernel.ndim != 4:
        return stored
    if is_bgr:
        kernel = kernel[:, :, ::-1]
    return StoredLayer(stored.name, [fit_stem(kernel, stem.kernel.shape[2]), *bias])


def _load_application(model: keras.Model, file: KerasFile, is_bgr: bool) -> None:
    """Load a keras.applications file, whose names are not ours."""
    # An input normalisation is the one layer with a scalar, and our models have their own.
    stored = [layer for layer in file.layers if () not in layer.shapes]
    stored_body = [layer for layer in stored if not _is_dense(layer.shapes)]
    stored_head = [layer for layer in stored if _is_dense(layer.shapes)]
    layers = [layer for layer in model.layers if layer.weights]
    body = [layer for layer in layers if not _is_dense(weight_shapes(layer))]
    head = [layer for layer in layers if _is_dense(weight_shapes(layer))]

    # Within one kind of layer, every version of the format keeps the model's order.
    body.sort(key=lambda layer: _layer_kind(weight_shapes(layer)))
    stored_body.sort(key=lambda layer: _layer_kind(layer.shapes))
    if layers[0] in body[: len(stored_body)]:
        position = body.index(layers[0])
        stored_body[position] = _fitted_stem(stored_body[position], layers[0], is_bgr)
    assign_in_order(body, stored_body, file.path)

    new_layers = [layer.name for layer in head]
    left_over = [layer.name for layer in stored_head]
    for layer, source in zip(head, stored_head, strict=False):
        if weight_shapes(layer) == source.shapes:
            assign_in_order([layer], [source], file.path)
            new_layers.remove(layer.name)
            left_over.remove(source.name)
    report_new_layers(model, new_layers, left_over)


def _is_dense(shapes: Shapes) -> bool:
    return [len(shape) for shape in shapes] == [2, 1]


def _layer_kind(shapes: Shapes) -> tuple[int, bool]:
    """Tell batch norms, convolutions and depthwise convolutions apart by their first weight."""
    first = shapes[0]
    is_depthwise = first[-1] == 1
    return len(first), is_depthwise
