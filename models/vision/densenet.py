"""DenseNet-BC (Huang et al., 2017), laid out as keras.applications has it."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.vision import load_classifier
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, classifier_head, normalize
from ..registry import Weights
from .classifier import FeatureMaps, Top
from .presets import family, preset

# A block's 1x1 convolution has this many times `growth` channels.
_BOTTLENECK_FACTOR = 4


@family("densenet")
def DenseNet(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    depths: Sequence[int] = (6, 12, 24, 16),
    growth: int = 32,
    small_stem: bool = False,
    dropout: float = 0.0,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
    include_top: bool = True,
    pooling: str | None = None,
    features_only: bool = False,
    classifier_activation: str | None = None,
    name: str = "densenet121",
) -> keras.Model:
    """Build a DenseNet, by default DenseNet-121. The arguments that are not described here are those of `ResNet`.

    Args:
        weights: A keras.applications file, a run folder, or a Keras weights file.
        depths: The number of blocks in each stage.
        growth: The channels that each block adds.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = DenseNet121(num_classes=5)
    """
    top = Top(include_top, pooling, features_only, classifier_activation)
    images = keras.Input(tuple(input_shape), name="images")
    maps = _stem(normalize(images, mean, std), 2 * growth, small_stem)
    stride = max(maps)
    x = maps[stride]
    for stage, depth in enumerate(depths, 1):
        if stage > 1:
            x = _transition(x, f"transition{stage}")
            stride *= 2
        for block in range(1, depth + 1):
            x = _dense_block(x, growth, f"stage{stage}_block{block}")
        maps[stride] = x
    maps[stride] = _bn_relu(x, "last")
    outputs = top.outputs(maps, lambda features: classifier_head(features, num_classes, dropout))
    return load_classifier(keras.Model(images, outputs, name=name), weights)


def _stem(x: KerasTensor, filters: int, small: bool) -> FeatureMaps:
    if small:
        return {1: _conv(x, filters, 3, "stem")}
    x = layers.ZeroPadding2D(3, name="stem_pad")(x)
    x = _conv(x, filters, 7, "stem", stride=2, padding="valid")
    halved = _bn_relu(x, "stem")
    x = layers.ZeroPadding2D(1, name="stem_pool_pad")(halved)
    return {2: halved, 4: layers.MaxPooling2D(3, strides=2, name="stem_pool")(x)}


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


# DenseNet-121. It takes the arguments of `DenseNet`.
DenseNet121 = preset(DenseNet, "densenet121", "DenseNet121", {"depths": (6, 12, 24, 16), "growth": 32})
# DenseNet-161. It takes the arguments of `DenseNet`.
DenseNet161 = preset(DenseNet, "densenet161", "DenseNet161", {"depths": (6, 12, 36, 24), "growth": 48})
# DenseNet-169. It takes the arguments of `DenseNet`.
DenseNet169 = preset(DenseNet, "densenet169", "DenseNet169", {"depths": (6, 12, 32, 32), "growth": 32})
