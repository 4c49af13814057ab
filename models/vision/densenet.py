"""DenseNet-BC (Huang et al., 2017), laid out as keras.applications has it."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.vision import load_classifier
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, classifier_head, normalize
from ..registry import Weights, register

# A block's 1x1 convolution has this many times `growth` channels.
_BOTTLENECK_FACTOR = 4


def _build_densenet(
    name: str,
    num_classes: int,
    weights: Weights,
    input_shape: ImageShape,
    depths: Sequence[int],
    growth: int,
    small_stem: bool,
    dropout: float,
) -> keras.Model:
    images = keras.Input(tuple(input_shape), name="images")
    x = normalize(images, IMAGENET_MEAN, IMAGENET_STD)
    x = _stem(x, 2 * growth, small_stem)
    for stage, depth in enumerate(depths, 1):
        if stage > 1:
            x = _transition(x, f"transition{stage}")
        for block in range(1, depth + 1):
            x = _dense_block(x, growth, f"stage{stage}_block{block}")
    x = _bn_relu(x, "last")
    logits = classifier_head(x, num_classes, dropout)
    return load_classifier(keras.Model(images, logits, name=name), weights)


def _stem(x: KerasTensor, filters: int, small: bool) -> KerasTensor:
    if small:
        return _conv(x, filters, 3, "stem")
    x = layers.ZeroPadding2D(3, name="stem_pad")(x)
    x = _conv(x, filters, 7, "stem", stride=2, padding="valid")
    x = _bn_relu(x, "stem")
    x = layers.ZeroPadding2D(1, name="stem_pool_pad")(x)
    return layers.MaxPooling2D(3, strides=2, name="stem_pool")(x)


def _dense_block(x: KerasTensor, growth: int, name: str) -> KerasTensor:
    """Append `growth` new channels to `x`."""
    new = _bn_relu(x, f"{name}_1")
    new = _conv(new, _BOTTLENECK_FACTOR * growth, 1, f"{name}_1")
    new = _bn_relu(new, f"{name}_2")
    new = _conv(new, growth, 3, f"{name}_2")
    return layers.Concatenate(name=f"{name}_out")([x, new])


def _transition(x: KerasTensor, name: str) -> KerasTensor:
    """Halve the channels and the resolution."""
    x = _bn_relu(x, name)
    x = _conv(x, x.shape[-1] // 2, 1, name)
    return layers.AveragePooling2D(2, name=f"{name}_pool")(x)


def _bn_relu(x: KerasTensor, name: str) -> KerasTensor:
    x = layers.BatchNormalization(momentum=0.9, epsilon=1.001e-5, name=f"{name}_bn")(x)
    return layers.Activation("relu", name=f"{name}_relu")(x)


def _conv(x: KerasTensor, filters: int, kernel: int, name: str, stride: int = 1, padding: str = "same") -> KerasTensor:
    return layers.Conv2D(
        filters,
        kernel,
        strides=stride,
        padding=padding,
        use_bias=False,
        kernel_initializer="he_normal",
        name=f"{name}_conv",
    )(x)


@register("densenet121", "densenet")
def DenseNet121(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    depths: Sequence[int] = (6, 12, 24, 16),
    growth: int = 32,
    small_stem: bool = False,
    dropout: float = 0.0,
) -> keras.Model:
    """Build DenseNet-121.

    Args:
        num_classes: The number of logits. If a checkpoint has another number, the head stays new.
        weights: A keras.applications file, a run folder, or a Keras weights file.
        input_shape: [height, width, 3]. A side that is None may be of any length.
        depths: The number of blocks in each stage.
        growth: The channels that each block adds.
        small_stem: Whether the network starts with one 3x3 convolution, which keeps a small image's resolution.
        dropout: The rate of dropout before the head.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = DenseNet121(num_classes=5)
    """
    return _build_densenet("densenet121", num_classes, weights, input_shape, depths, growth, small_stem, dropout)


@register("densenet161")
def DenseNet161(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    depths: Sequence[int] = (6, 12, 36, 24),
    growth: int = 48,
    small_stem: bool = False,
    dropout: float = 0.0,
) -> keras.Model:
    """Build DenseNet-161. The arguments and the result are those of `DenseNet121`."""
    return _build_densenet("densenet161", num_classes, weights, input_shape, depths, growth, small_stem, dropout)


@register("densenet169")
def DenseNet169(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    depths: Sequence[int] = (6, 12, 32, 32),
    growth: int = 32,
    small_stem: bool = False,
    dropout: float = 0.0,
) -> keras.Model:
    """Build DenseNet-169. The arguments and the result are those of `DenseNet121`."""
    return _build_densenet("densenet169", num_classes, weights, input_shape, depths, growth, small_stem, dropout)
