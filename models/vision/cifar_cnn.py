"""The LeNet-style network of DeepSpeed's CIFAR-10 example."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.vision import HEAD, load_classifier
from ..layers.convolution import HALF_RANGE, ImageShape, normalize
from ..registry import Weights
from .classifier import Top
from .presets import family

_CONV_FILTERS = (6, 16)
_DENSE_UNITS = (120, 84)


@family("cifar_cnn")
def CifarCNN(
    num_classes: int = 10,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (32, 32, 3),
    dropout: float = 0.0,
    mean: Sequence[float] = HALF_RANGE,
    std: Sequence[float] = HALF_RANGE,
    include_top: bool = True,
    pooling: str | None = None,
    features_only: bool = False,
    classifier_activation: str | None = None,
    name: str = "cifar_cnn",
) -> keras.Model:
    """Build a network of two convolutions and three dense layers. The other arguments are those of `ResNet`.

    Args:
        weights: A run folder or a Keras weights file.
        input_shape: [height, width, channels]. At another size than that of `weights`, the first dense layer is new.
        dropout: The rate of dropout after each hidden dense layer.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = CifarCNN(num_classes=10)
    """
    top = Top(include_top, pooling, features_only, classifier_activation)
    images = keras.Input(tuple(input_shape), name="images")
    x = normalize(images, mean, std)
    maps = {}
    for number, filters in enumerate(_CONV_FILTERS, 1):
        x = layers.Conv2D(filters, 5, activation="relu", name=f"conv{number}")(x)
        x = layers.MaxPooling2D(2, name=f"pool{number}")(x)
        maps[2**number] = x
    outputs = top.outputs(maps, lambda features: _head(features, num_classes, dropout))
    return load_classifier(keras.Model(images, outputs, name=name), weights)


def _head(features: KerasTensor, num_classes: int, dropout: float) -> KerasTensor:
    x = layers.Flatten(name="flatten")(features)
    for number, units in enumerate(_DENSE_UNITS, 1):
        x = layers.Dense(units, activation="relu", name=f"dense{number}")(x)
        if dropout:
            x = layers.Dropout(dropout, name=f"dropout{number}")(x)
    return layers.Dense(num_classes, dtype="float32", name=HEAD)(x)
