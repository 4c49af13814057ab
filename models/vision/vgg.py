"""The convolutions of VGG16 (Simonyan and Zisserman, 2015), as an encoder for other models."""

from __future__ import annotations

import keras
from keras import KerasTensor, layers

from ..convert.keras_files import assign_in_order, is_keras_file, open_keras_file
from ..convert.locate import WeightsError, locate
from ..convert.vision import load_with_new_heads
from ..layers.convolution import normalize
from ..registry import Weights

_DEPTHS = (2, 2, 3, 3, 3)
_LAYER_NAMES = [f"block{stage}_conv{number + 1}" for stage, depth in enumerate(_DEPTHS, 1) for number in range(depth)]
# The published weights expect pixels less these RGB means, and not scaled.
_MEAN = (123.68, 116.779, 103.939)


def vgg16_features(
    images: KerasTensor, *, stages: int = 5, width: int = 64, batch_norm: bool = False
) -> dict[int, KerasTensor]:
    """From RGB in 0..255, the feature maps by stride: the last convolution at each, and the last pooling.

    `batch_norm` is for training from scratch. The published weights need `width=64` and no batch norm.
    """
    if not 1 <= stages <= len(_DEPTHS):
        raise ValueError(f"VGG16 has 1 to {len(_DEPTHS)} stages, not {stages}")
    x, maps = normalize(images, _MEAN, [1.0] * 3), {}
    for stage, depth in enumerate(_DEPTHS[:stages]):
        for number in range(1, depth + 1):
            name = f"block{stage + 1}_conv{number}"
            x = layers.Conv2D(
                width << min(stage, 3),
                3,
                padding="same",
                use_bias=not batch_norm,
                kernel_initializer="he_normal",
                name=name,
            )(x)
            if batch_norm:
                x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"{name}_bn")(x)
            x = layers.Activation("relu", name=f"{name}_relu")(x)
        maps[1 << stage] = x
        x = layers.MaxPooling2D(2, name=f"block{stage + 1}_pool")(x)
    return {**maps, 1 << stages: x}


def vgg16_layers(model: keras.Model) -> list[keras.Layer]:
    """The encoder's layers that have weights, in a model that was built on `vgg16_features`."""
    return [layer for layer in model.layers if layer.name.removesuffix("_bn") in _LAYER_NAMES]


def with_vgg16_weights(model: keras.Model, weights: Weights) -> keras.Model:
    """A model's own weights load whole. A keras.applications VGG16 file, with any top, fills only the encoder."""
    if weights is None or not is_keras_file(path := locate(weights)):
        return load_with_new_heads(model, weights)
    with open_keras_file(path) as file:
        if not file.is_keras_2 and file.model_name != "vgg16":
            return load_with_new_heads(model, weights)
        convolutions = [layer for layer in file.layers if len(layer.shapes[0]) == 4]
        if len(convolutions) != len(_LAYER_NAMES):
            raise WeightsError(f"{path} has {len(convolutions)} convolutions, and VGG16 has {len(_LAYER_NAMES)}")
        encoder = vgg16_layers(model)
        assign_in_order(encoder, convolutions[: len(encoder)], path)
    # The file's first kernel takes BGR.
    encoder[0].kernel.assign(keras.ops.flip(encoder[0].kernel, 2))
    model.new_layers = tuple(layer.name for layer in model.layers if layer.weights and layer not in encoder)
    return model
