"""The LeNet-style network of DeepSpeed's CIFAR-10 example."""

from __future__ import annotations

import keras
from keras import layers

from ..convert.vision import load_classifier
from ..layers.convolution import ImageShape, normalize
from ..registry import Weights, register


@register("cifar_cnn")
def CifarCNN(
    num_classes: int = 10,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (32, 32, 3),
    dropout: float = 0.0,
) -> keras.Model:
    """Two convolutions and three dense layers: RGB in 0..255 to float32 logits."""
    images = keras.Input(tuple(input_shape), name="images")
    x = normalize(images, [127.5] * 3, [127.5] * 3)
    for number, filters in enumerate((6, 16), 1):
        x = layers.Conv2D(filters, 5, activation="relu", name=f"conv{number}")(x)
        x = layers.MaxPooling2D(2, name=f"pool{number}")(x)
    x = layers.Flatten(name="flatten")(x)
    for number, units in enumerate((120, 84), 1):
        x = layers.Dense(units, activation="relu", name=f"dense{number}")(x)
        if dropout:
            x = layers.Dropout(dropout, name=f"dropout{number}")(x)
    logits = layers.Dense(num_classes, dtype="float32", name="logits")(x)
    return load_classifier(keras.Model(images, logits, name="cifar_cnn"), weights)
