"""ResNet v1.5 (He et al., 2015, with the stride on the 3x3), its small networks for 32 px, and ResNeXt."""

from __future__ import annotations

import re
from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.preprocessing import pixel_scale
from ..convert.tensors import Tensors
from ..convert.vision import load_classifier
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, classifier_head, conv_bn, normalize
from ..registry import Constructor, Weights, register


def _residual_block(
    x: KerasTensor, width: int, stride: int, *, bottleneck: bool, groups: int, last_gamma: str, name: str
) -> KerasTensor:
    outputs = 4 * width if bottleneck else width
    shortcut = x
    if stride > 1 or x.shape[-1] != outputs:
        shortcut = conv_bn(x, outputs, 1, stride=stride, activation=None, name=f"{name}_shortcut")
    if bottleneck:
        inner = 2 * width if groups > 1 else width
        x = conv_bn(x, inner, 1, name=f"{name}_1")
        x = conv_bn(x, inner, 3, stride=stride, groups=groups, name=f"{name}_2")
        x = conv_bn(x, outputs, 1, activation=None, gamma=last_gamma, name=f"{name}_3")
    else:
        x = conv_bn(x, width, 3, stride=stride, name=f"{name}_1")
        x = conv_bn(x, outputs, 3, activation=None, gamma=last_gamma, name=f"{name}_2")
    x = layers.Add(name=f"{name}_add")([shortcut, x])
    return layers.Activation("relu", name=f"{name}_out")(x)


def resnet_stages(
    x: KerasTensor,
    depths: Sequence[int],
    *,
    width: int = 64,
    bottleneck: bool = True,
    small_stem: bool = False,
    zero_init_residual: bool = False,
    groups: int = 1,
    last_stride: int = 2,
) -> list[KerasTensor]:
    """The output of each stage, for a classifier or a feature pyramid to build on."""
    if small_stem:
        x = conv_bn(x, width, 3, name="stem")
    else:
        x = conv_bn(x, width, 7, stride=2, name="stem")
        x = layers.ZeroPadding2D(1, name="stem_pool_pad")(x)
        x = layers.MaxPooling2D(3, strides=2, name="stem_pool")(x)
    stages = []
    for stage, depth in enumerate(depths):
        for block in range(depth):
            x = _residual_block(
                x,
                width << stage,
                1 if block or not stage else last_stride if stage == len(depths) - 1 else 2,
                groups=groups,
                bottleneck=bottleneck,
                last_gamma="zeros" if zero_init_residual else "ones",
                name=f"stage{stage + 1}_block{block + 1}",
            )
        stages.append(x)
    return stages


def _from_hub(model: keras.Model, tensors: Tensors) -> str:
    """timm's and torchvision's names, or those of transformers."""
    is_timm = "conv1.weight" in tensors
    root = "resnet." if "resnet.embedder.embedder.convolution.weight" in tensors else ""
    for layer in model.layers:
        if not (match := re.fullmatch(r"(?:stem|stage(\d+)_block(\d+)_(\d|shortcut))_(conv|bn)", layer.name)):
            continue
        stage, block, part, kind = match.groups()
        if is_timm:
            inner = f"downsample.{int(kind == 'bn')}" if part == "shortcut" else f"{kind}{part or 1}"
            tensors.fill(layer, f"layer{stage}.{int(block) - 1}.{inner}" if stage else inner)
        else:
            place = "embedder.embedder"
            if stage:
                inner = part if part == "shortcut" else f"layer.{int(part) - 1}"
                place = f"encoder.stages.{int(stage) - 1}.layers.{int(block) - 1}.{inner}"
            tensors.fill(layer, f"{root}{place}.{'convolution' if kind == 'conv' else 'normalization'}")
    return "fc" if is_timm else "classifier.1"


def _preset(
    name: str, depths: Sequence[int], *aliases: str, bottleneck: bool = False, usual_groups: int = 1
) -> Constructor:
    small = len(depths) == 3
    size, classes, stem_width = (32, 10, 16) if small else (224, 1000, 64)

    def construct(
        num_classes: int = classes,
        weights: Weights = None,
        *,
        input_shape: ImageShape = (None, None, 3),
        width: int = stem_width,
        dropout: float = 0.0,
        zero_init_residual: bool = False,
        groups: int = usual_groups,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
    ) -> keras.Model:
        scale = pixel_scale(weights, mean, std)
        images = keras.Input(tuple(input_shape), name="images")
        stages = resnet_stages(
            normalize(images, **scale),
            depths,
            width=width,
            bottleneck=bottleneck,
            groups=groups,
            small_stem=small,
            zero_init_residual=zero_init_residual,
        )
        logits = classifier_head(stages[-1], num_classes, dropout)
        return load_classifier(keras.Model(images, logits, name=name), weights, _from_hub, **scale)

    construct.__name__ = construct.__qualname__ = name.replace("resnet", "ResNet").replace("resnext", "ResNeXt")
    construct.__doc__ = f"{construct.__name__}, designed for {size} px: RGB in 0..255 to float32 logits."
    return register(name, *aliases)(construct)


ResNet18 = _preset("resnet18", (2, 2, 2, 2))
ResNet34 = _preset("resnet34", (3, 4, 6, 3))
ResNet50 = _preset("resnet50", (3, 4, 6, 3), "resnet", bottleneck=True)
ResNet101 = _preset("resnet101", (3, 4, 23, 3), bottleneck=True)
ResNet152 = _preset("resnet152", (3, 8, 36, 3), bottleneck=True)

ResNet8 = _preset("resnet8", (1, 1, 1))
ResNet20 = _preset("resnet20", (3, 3, 3))
ResNet32 = _preset("resnet32", (5, 5, 5))
ResNet56 = _preset("resnet56", (9, 9, 9))

ResNeXt50 = _preset("resnext50", (3, 4, 6, 3), bottleneck=True, usual_groups=32)
ResNeXt101 = _preset("resnext101", (3, 4, 23, 3), "resnext", bottleneck=True, usual_groups=32)
ResNeXt11 = _preset("resnext11", (1, 1, 1), bottleneck=True, usual_groups=4)
