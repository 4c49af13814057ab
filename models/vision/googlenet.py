"""GoogLeNet, or Inception v1 (Szegedy et al., 2015), with its auxiliary heads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import keras
from keras import KerasTensor, layers

from ..convert.vision import load_classifier
from ..layers.auxiliary import AuxiliaryClassifier, StackHeads
from ..layers.convolution import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    ImageShape,
    batch_normalization,
    classifier_head,
    normalize,
)
from ..layers.normalization import LocalResponseNorm
from ..registry import Weights
from .classifier import FeatureMaps, Top
from .presets import family


class _Module(NamedTuple):
    """The channels of an Inception module's six convolutions."""

    one_by_one: int
    reduce_3x3: int
    three_by_three: int
    reduce_5x5: int
    five_by_five: int
    pool_projection: int


# Table 1 of the paper, which counts the stages of modules from 3, and names their modules 3a, 3b and so on.
_STAGES = {
    3: (_Module(64, 96, 128, 16, 32, 32), _Module(128, 128, 192, 32, 96, 64)),
    4: (
        _Module(192, 96, 208, 16, 48, 64),
        _Module(160, 112, 224, 24, 64, 64),
        _Module(128, 128, 256, 24, 64, 64),
        _Module(112, 144, 288, 32, 64, 64),
        _Module(256, 160, 320, 32, 128, 128),
    ),
    5: (_Module(256, 160, 320, 32, 128, 128), _Module(384, 192, 384, 48, 128, 128)),
}
_STAGE_WITH_AUXILIARY_HEADS = 4


@family("googlenet")
def GoogLeNet(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (224, 224, 3),
    auxiliary_weight: float = 0.0,
    alpha: float = 1.0,
    depths: Sequence[int] = (2, 5, 2),
    small_stem: bool = False,
    batch_norm: bool = False,
    dropout: float = 0.4,
    auxiliary_dropout: float = 0.7,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
    include_top: bool = True,
    pooling: str | None = None,
    features_only: bool = False,
    classifier_activation: str | None = None,
    name: str = "googlenet",
) -> keras.Model:
    """Build GoogLeNet. The arguments that are not described here are those of `ResNet`.

    Args:
        weights: A run folder or a Keras weights file, with or without auxiliary heads.
        input_shape: [height, width, channels]. Without auxiliary heads, a side that is None may be of any length.
        auxiliary_weight: How much the loss of each auxiliary head counts in training. The paper and the recipes have
            0.3. With 0, or without the main head, they are not built.
        alpha: Multiplies the channels of every layer.
        depths: How many of each stage's Inception modules are built.
        small_stem: Whether the stem halves a small image once, and not three times.
        batch_norm: Whether batch norm follows each convolution, in place of the paper's local response normalisation.
        auxiliary_dropout: The rate of dropout in the auxiliary heads.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes]. With auxiliary
        heads, a call with `training=True` gives [batch, heads, num_classes], the main head first, and `fit` applies the
        compiled loss to each of them.

    Example:
        >>> model = GoogLeNet(num_classes=5, auxiliary_weight=0.3)
        >>> model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> model.fit(images, labels)
    """
    top = Top(include_top, pooling, features_only, classifier_activation)
    _check_arguments(top, input_shape, auxiliary_weight, depths)
    blocks = _Blocks(alpha, batch_norm)

    images = keras.Input(tuple(input_shape), name="images")
    maps = blocks.stem(normalize(images, mean, std), small_stem)
    stage_outputs: dict[int, list[KerasTensor]] = {}
    for (stage, modules), depth in zip(_STAGES.items(), depths, strict=True):
        stride = max(maps)
        x = _halve(maps[stride], f"stage{stage}_pool")
        stage_outputs[stage] = []
        for letter, module in zip("abcde", modules[:depth], strict=False):
            x = blocks.inception(x, module, f"inception{stage}{letter}")
            stage_outputs[stage].append(x)
        maps[2 * stride] = x

    if not (auxiliary_weight and top.has_head):
        outputs = top.outputs(maps, lambda features: classifier_head(features, num_classes, dropout))
        return load_classifier(keras.Model(images, outputs, name=name), weights)

    logits = [classifier_head(maps[max(maps)], num_classes, dropout)]
    for number, features in enumerate(_auxiliary_inputs(stage_outputs[_STAGE_WITH_AUXILIARY_HEADS]), 1):
        head = blocks.auxiliary_head(features.shape[1:], num_classes, auxiliary_dropout, f"head_auxiliary{number}")
        logits.append(head(features))
    outputs = top.activate(StackHeads(auxiliary_weight, dtype="float32", name="heads")(logits))
    return load_classifier(AuxiliaryClassifier(images, outputs, name=name), weights)


def _check_arguments(top: Top, input_shape: ImageShape, auxiliary_weight: float, depths: Sequence[int]) -> None:
    most = [len(modules) for modules in _STAGES.values()]
    if len(depths) != len(most) or not all(1 <= depth <= limit for depth, limit in zip(depths, most, strict=True)):
        raise ValueError(f"depths should lie between [1, 1, 1] and {most}")
    if auxiliary_weight < 0:
        raise ValueError("auxiliary_weight should not be negative")
    if auxiliary_weight and top.has_head and None in input_shape:
        raise ValueError("auxiliary heads need an input_shape with a fixed height and width")


def _auxiliary_inputs(module_outputs: list[KerasTensor]) -> list[KerasTensor]:
    """The first module and the last but one, which are 4a and 4d. A stage of fewer than three has one head."""
    if len(module_outputs) < 3:
        return module_outputs[:1]
    return [module_outputs[0], module_outputs[-2]]


def _halve(x: KerasTensor, name: str) -> KerasTensor:
    return layers.MaxPooling2D(3, strides=2, padding="same", name=name)(x)


class _Blocks:
    """Builds the parts of the network. Its methods take the paper's channels, which `alpha` multiplies."""

    def __init__(self, alpha: float, batch_norm: bool) -> None:
        self._alpha = alpha
        self._batch_norm = batch_norm

    def stem(self, x: KerasTensor, small: bool) -> FeatureMaps:
        if small:
            return {1: self._conv(x, 64, 3, "stem")}
        first = self._conv(x, 64, 7, "stem", stride=2)
        x = self._local_norm(_halve(first, "stem_pool"), "stem_norm")
        x = self._conv(x, 64, 1, "stage2_reduce")
        x = self._conv(x, 192, 3, "stage2")
        return {2: first, 4: self._local_norm(x, "stage2_norm")}

    def inception(self, x: KerasTensor, module: _Module, name: str) -> KerasTensor:
        """Look at `x` through windows of three sizes and a pooling, and join the four results."""
        small = self._conv(x, module.one_by_one, 1, f"{name}_1x1")
        medium = self._conv(x, module.reduce_3x3, 1, f"{name}_3x3_reduce")
        medium = self._conv(medium, module.three_by_three, 3, f"{name}_3x3")
        large = self._conv(x, module.reduce_5x5, 1, f"{name}_5x5_reduce")
        large = self._conv(large, module.five_by_five, 5, f"{name}_5x5")
        pooled = layers.MaxPooling2D(3, strides=1, padding="same", name=f"{name}_pool")(x)
        pooled = self._conv(pooled, module.pool_projection, 1, f"{name}_projection")
        return layers.Concatenate(name=f"{name}_out")([small, medium, large, pooled])

    def auxiliary_head(self, shape: Sequence[int], num_classes: int, dropout: float, name: str) -> keras.Model:
        """A model of its own, so that a weights file keeps it apart from the layers that every GoogLeNet has."""
        features = keras.Input(tuple(shape), name=f"{name}_features")
        window = min(5, *shape[:2])
        x = layers.AveragePooling2D(window, strides=3, name=f"{name}_pool")(features)
        x = self._conv(x, 128, 1, name)
        x = layers.Flatten(name=f"{name}_flatten")(x)
        x = layers.Dense(self._scaled(1024), activation="relu", name=f"{name}_dense")(x)
        x = layers.Dropout(dropout, name=f"{name}_dropout")(x)
        logits = layers.Dense(num_classes, dtype="float32", name=f"{name}_logits")(x)
        return keras.Model(features, logits, name=name)

    def _conv(self, x: KerasTensor, channels: int, kernel: int, name: str, stride: int = 1) -> KerasTensor:
        x = layers.Conv2D(
            self._scaled(channels),
            kernel,
            strides=stride,
            padding="same",
            use_bias=not self._batch_norm,
            kernel_initializer="he_normal",
            name=f"{name}_conv",
        )(x)
        if self._batch_norm:
            x = batch_normalization(x, name=f"{name}_bn")
        return layers.Activation("relu", name=f"{name}_relu")(x)

    def _local_norm(self, x: KerasTensor, name: str) -> KerasTensor:
        return x if self._batch_norm else LocalResponseNorm(name=name)(x)

    def _scaled(self, channels: int) -> int:
        return max(1, round(channels * self._alpha))
