"""Loads the VGG16 of keras.applications into a model that has it as its encoder."""

from __future__ import annotations

import keras

from ..registry import Weights
from ..vision.vgg import vgg16_convolution_names, vgg16_layers
from .keras_files import KerasFile, assign_in_order, is_keras_file, open_keras_file
from .load_report import report_new_layers
from .locate import WeightsError, locate
from .vision import load_with_new_heads


def with_vgg16_weights(model: keras.Model, weights: Weights) -> keras.Model:
    """Load `weights` into a model that was built on `vgg16_features`, and return the model.

    The model's own weights load whole. A keras.applications VGG16 file, with any top, fills only the encoder.
    """
    if weights is None:
        return model
    path = locate(weights)
    if is_keras_file(path):
        with open_keras_file(path) as file:
            if file.is_keras_2 or (file.model_name == "vgg16" and not file.is_ours):
                _fill_encoder(model, file)
                return model
    return load_with_new_heads(model, weights)


def _fill_encoder(model: keras.Model, file: KerasFile) -> None:
    convolutions = [layer for layer in file.layers if len(layer.shapes[0]) == 4]
    expected = len(vgg16_convolution_names())
    if len(convolutions) != expected:
        raise WeightsError(f"{file.path} has {len(convolutions)} convolutions, and VGG16 has {expected}")
    encoder = vgg16_layers(model)
    assign_in_order(encoder, convolutions[: len(encoder)], file.path)
    # The file's first kernel takes BGR.
    first_kernel = encoder[0].kernel
    first_kernel.assign(keras.ops.flip(first_kernel, 2))
    report_new_layers(model, [layer.name for layer in model.layers if layer.weights and layer not in encoder])
