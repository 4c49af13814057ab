"""The LeNet-style network of DeepSpeed's CIFAR-10 example."""

from __future__ import annotations

import keras
from keras import layers

from ..convert.vision import HEAD, load_classifier
from ..layers.convolution import HALF_RANGE, ImageShape, normalize
from ..registry import Weights, register

_CONV_FILTERS = (6, 16)
_DENSE_UNITS = (120, 84)


@register("cifar_cnn")
def CifarCNN(
    num_classes: int = 10,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (32, 32, 3),
    dropout: float = 0.0,
) -> keras.Model:
    """Build a network of two convolutions and three dense layers.

    Args:
        num_classes: The number of logits. If a checkpoint has another number, the head stays new.
        weights: A run folder or a Keras weights file.
        input_shape: [height, width, 3].
        dropout: The rate of dropout after each hidden dense layer.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = CifarCNN(num_classes=10)
    """
    images = keras.Input(tuple(input_shape), name="images")
    x = normalize(images, mean=HALF_RANGE, std=HALF_RANGE)
    for number, filters in enumerate(_CONV_FILTERS, 1):
        x = layers.Conv2D(filters, 5, activation="relu", name=f"conv{number}")(x)
        x = layers.MaxPooling2D(2, name=f"pool{number}")(x)
    x = layers.Flatten(name="flatten")(x)
    for number, units in enumerate(_DENSE_UNITS, 1):
        x = layers.Dense(units, activation="relu", name=f"dense{number}")(x)
        if dropout:
            x = layers.Dropout(dropout, name=f"dropout{number}")(x)
    logits = layers.Dense(num_classes, dtype="float32", name=HEAD)(x)
    return load_classifier(keras.Model(images, logits, name="cifar_cnn"), weights)
