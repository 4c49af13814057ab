"""VGG16 (Simonyan and Zisserman, 2015), as a classifier and as an encoder for other models."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.vision import HEAD, load_classifier
from ..layers.convolution import ImageShape, batch_normalization, normalize
from ..registry import Weights
from .classifier import Top
from .presets import family

# The number of convolutions in each stage.
_DEPTHS = (2, 2, 3, 3, 3)
# The width doubles with each stage, up to this many times the first stage's.
_MAX_WIDENING = 8
# The published weights expect pixels less these RGB means, and not scaled.
_MEAN = (123.68, 116.779, 103.939)
_STD = (1.0, 1.0, 1.0)


@family("vgg16")
def VGG16(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (224, 224, 3),
    stages: int = 5,
    width: int = 64,
    hidden: int = 4096,
    batch_norm: bool = False,
    dropout: float = 0.5,
    mean: Sequence[float] = _MEAN,
    std: Sequence[float] = _STD,
    include_top: bool = True,
    pooling: str | None = None,
    features_only: bool = False,
    classifier_activation: str | None = None,
    name: str = "vgg16",
) -> keras.Model:
    """Build VGG16. The arguments that are not described here are those of `ResNet`.

    Args:
        weights: A keras.applications file, a run folder, or a Keras weights file.
        input_shape: [height, width, channels]. At another size than that of `weights`, the first dense layer is new.
            Without the head, a side that is None may be of any length.
        stages: How many of the five stages to build.
        width: The channels of the first stage.
        hidden: The units of each of the two hidden dense layers.
        batch_norm: Whether batch norm follows each convolution, which helps training from scratch.
        dropout: The rate of dropout after each hidden dense layer.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> encoder = VGG16("vgg16_weights_tf_dim_ordering_tf_kernels_notop.h5", include_top=False)
    """
    top = Top(include_top, pooling, features_only, classifier_activation)
    images = keras.Input(tuple(input_shape), name="images")
    maps = vgg16_features(images, stages=stages, width=width, batch_norm=batch_norm, mean=mean, std=std)
    outputs = top.outputs(maps, lambda features: _head(features, num_classes, hidden, dropout))
    return load_classifier(keras.Model(images, outputs, name=name), weights, application_is_bgr=True)


def _head(features: KerasTensor, num_classes: int, hidden: int, dropout: float) -> KerasTensor:
    if None in features.shape[1:]:
        raise ValueError("the head of VGG16 needs an input_shape with a fixed height and width")
    x = layers.Flatten(name="flatten")(features)
    for number in (1, 2):
        x = layers.Dense(hidden, activation="relu", name=f"fc{number}")(x)
        if dropout:
            x = layers.Dropout(dropout, name=f"fc{number}_dropout")(x)
    initializer = keras.initializers.RandomNormal(stddev=0.01)
    return layers.Dense(num_classes, kernel_initializer=initializer, dtype="float32", name=HEAD)(x)


def vgg16_features(
    images: KerasTensor,
    *,
    stages: int = 5,
    width: int = 64,
    batch_norm: bool = False,
    mean: Sequence[float] = _MEAN,
    std: Sequence[float] = _STD,
) -> dict[int, KerasTensor]:
    """Build the encoder. The published weights need `width=64` and no batch norm.

    Args:
        images: RGB in 0..255, [batch, height, width, 3].
        stages: How many of the five stages to build.
        width: The channels of the first stage.
        batch_norm: Whether batch norm follows each convolution, which helps training from scratch.
        mean: What is subtracted from each channel.
        std: What each channel is then divided by.

    Returns:
        The feature maps by their stride: the last convolution of each stage, and the last stage's pooling.
    """
    if not 1 <= stages <= len(_DEPTHS):
        raise ValueError(f"VGG16 has 1 to {len(_DEPTHS)} stages, not {stages}")
    x = normalize(images, mean, std)
    features = {}
    stride = 1
    for stage, depth in enumerate(_DEPTHS[:stages], 1):
        filters = width * min(stride, _MAX_WIDENING)
        for number in range(1, depth + 1):
            x = _convolution(x, filters, batch_norm, f"block{stage}_conv{number}")
        features[stride] = x
        x = layers.MaxPooling2D(2, name=f"block{stage}_pool")(x)
        stride *= 2
    features[stride] = x
    return features


def _convolution(x: KerasTensor, filters: int, batch_norm: bool, name: str) -> KerasTensor:
    x = layers.Conv2D(filters, 3, padding="same", use_bias=not batch_norm, kernel_initializer="he_normal", name=name)(x)
    if batch_norm:
        x = batch_normalization(x, name=f"{name}_bn")
    return layers.Activation("relu", name=f"{name}_relu")(x)
