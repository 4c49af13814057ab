"""DenseNet-BC (Huang et al., 2017), laid out as keras.applications has it."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.vision import load_classifier
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, classifier_head, normalize
from ..registry import Constructor, Weights, register


def _activated(x: KerasTensor, name: str) -> KerasTensor:
    x = layers.BatchNormalization(momentum=0.9, epsilon=1.001e-5, name=f"{name}_bn")(x)
    return layers.Activation("relu", name=f"{name}_relu")(x)


def _conv(x: KerasTensor, filters: int, kernel: int, name: str, **options: object) -> KerasTensor:
    options = {"padding": "same", "use_bias": False, "kernel_initializer": "he_normal", **options}
    return layers.Conv2D(filters, kernel, **options, name=f"{name}_conv")(x)


def _preset(name: str, blocks: Sequence[int], usual_growth: int, *aliases: str) -> Constructor:
    def construct(
        num_classes: int = 1000,
        weights: Weights = None,
        *,
        input_shape: ImageShape = (None, None, 3),
        depths: Sequence[int] = blocks,
        growth: int = usual_growth,
        small_stem: bool = False,
        dropout: float = 0.0,
    ) -> keras.Model:
        images = keras.Input(tuple(input_shape), name="images")
        x = normalize(images, IMAGENET_MEAN, IMAGENET_STD)
        if small_stem:
            x = _conv(x, 2 * growth, 3, "stem")
        else:
            x = _conv(layers.ZeroPadding2D(3, name="stem_pad")(x), 2 * growth, 7, "stem", strides=2, padding="valid")
            x = layers.ZeroPadding2D(1, name="stem_pool_pad")(_activated(x, "stem"))
            x = layers.MaxPooling2D(3, strides=2, name="stem_pool")(x)
        for stage, depth in enumerate(depths, 1):
            if stage > 1:
                x = _conv(_activated(x, f"transition{stage}"), x.shape[-1] // 2, 1, f"transition{stage}")
                x = layers.AveragePooling2D(2, name=f"transition{stage}_pool")(x)
            for block in (f"stage{stage}_block{number + 1}" for number in range(depth)):
                new = _conv(_activated(x, f"{block}_1"), 4 * growth, 1, f"{block}_1")
                new = _conv(_activated(new, f"{block}_2"), growth, 3, f"{block}_2")
                x = layers.Concatenate(name=f"{block}_out")([x, new])
        logits = classifier_head(_activated(x, "last"), num_classes, dropout)
        return load_classifier(keras.Model(images, logits, name=name), weights)

    construct.__name__ = construct.__qualname__ = name.replace("densenet", "DenseNet")
    construct.__doc__ = f"{construct.__name__}: RGB in 0..255 to float32 logits."
    return register(name, *aliases)(construct)


DenseNet121 = _preset("densenet121", (6, 12, 24, 16), 32, "densenet")
DenseNet161 = _preset("densenet161", (6, 12, 36, 24), 48)
DenseNet169 = _preset("densenet169", (6, 12, 32, 32), 32)
