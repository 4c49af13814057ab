"""ResNet v1.5 (He et al., 2015, with the stride on the 3x3 convolution), and its small networks for 32 px."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import keras
from keras import KerasTensor, layers

from ..convert.preprocessing import pixel_scale
from ..convert.resnet import fill_resnet
from ..convert.vision import load_classifier
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, classifier_head, conv_bn, normalize
from ..registry import Weights, register

# A bottleneck block's output has this many times its stage's width.
_EXPANSION = 4


@dataclass(frozen=True)
class ResNetSize:
    """What a preset fixes.

    Attributes:
        name: The model's name.
        depths: The number of blocks in each stage.
        bottleneck: Whether the blocks have three convolutions, and not two.
        small_stem: Whether the network starts with one 3x3 convolution, which keeps a small image's resolution.
    """

    name: str
    depths: tuple[int, ...]
    bottleneck: bool = False
    small_stem: bool = False


_RESNET18 = ResNetSize("resnet18", (2, 2, 2, 2))
_RESNET34 = ResNetSize("resnet34", (3, 4, 6, 3))
_RESNET50 = ResNetSize("resnet50", (3, 4, 6, 3), bottleneck=True)
_RESNET101 = ResNetSize("resnet101", (3, 4, 23, 3), bottleneck=True)
_RESNET152 = ResNetSize("resnet152", (3, 8, 36, 3), bottleneck=True)
_RESNET8 = ResNetSize("resnet8", (1, 1, 1), small_stem=True)
_RESNET20 = ResNetSize("resnet20", (3, 3, 3), small_stem=True)
_RESNET32 = ResNetSize("resnet32", (5, 5, 5), small_stem=True)
_RESNET56 = ResNetSize("resnet56", (9, 9, 9), small_stem=True)


def build_resnet(
    size: ResNetSize,
    num_classes: int,
    weights: Weights,
    input_shape: ImageShape,
    width: int,
    dropout: float,
    zero_init_residual: bool,
    groups: int,
    mean: Sequence[float],
    std: Sequence[float],
) -> keras.Model:
    """Build the classifier of one `size`. The other arguments are those of `ResNet50`."""
    scale = pixel_scale(weights, mean, std)
    images = keras.Input(tuple(input_shape), name="images")
    stages = resnet_stages(
        normalize(images, scale["mean"], scale["std"]),
        size.depths,
        width=width,
        bottleneck=size.bottleneck,
        small_stem=size.small_stem,
        zero_init_residual=zero_init_residual,
        groups=groups,
    )
    logits = classifier_head(stages[-1], num_classes, dropout)
    model = keras.Model(images, logits, name=size.name)
    return load_classifier(model, weights, fill_resnet, arguments=scale)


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
    """Build the stem and the stages, for a classifier or a feature pyramid to stand on.

    Args:
        x: Normalised images, [batch, height, width, 3].
        depths: The number of blocks in each stage.
        width: The channels of the stem and the first stage. Each further stage doubles them.
        bottleneck: Whether the blocks have three convolutions, and not two.
        small_stem: Whether the stem keeps the resolution. Otherwise it divides it by four.
        zero_init_residual: Whether each block starts as the identity.
        groups: The groups of a bottleneck's 3x3 convolution. More than one makes a ResNeXt.
        last_stride: The stride of the last stage. The first has 1, and the others 2.

    Returns:
        The output of each stage.
    """
    x = _stem(x, width, small_stem)
    last_gamma = "zeros" if zero_init_residual else "ones"
    outputs = []
    for stage, depth in enumerate(depths, 1):
        stride = _stage_stride(stage, len(depths), last_stride)
        for block in range(1, depth + 1):
            name = f"stage{stage}_block{block}"
            if bottleneck:
                x = _bottleneck_block(x, width, stride, groups, last_gamma, name)
            else:
                x = _basic_block(x, width, stride, last_gamma, name)
            stride = 1
        outputs.append(x)
        width *= 2
    return outputs


def _stem(x: KerasTensor, width: int, small: bool) -> KerasTensor:
    if small:
        return conv_bn(x, width, 3, name="stem")
    x = conv_bn(x, width, 7, stride=2, name="stem")
    x = layers.ZeroPadding2D(1, name="stem_pool_pad")(x)
    return layers.MaxPooling2D(3, strides=2, name="stem_pool")(x)


def _stage_stride(stage: int, stage_count: int, last_stride: int) -> int:
    if stage == 1:
        return 1
    return last_stride if stage == stage_count else 2


def _basic_block(x: KerasTensor, width: int, stride: int, last_gamma: str, name: str) -> KerasTensor:
    shortcut = _shortcut(x, width, stride, name)
    x = conv_bn(x, width, 3, stride=stride, name=f"{name}_1")
    x = conv_bn(x, width, 3, activation=None, gamma=last_gamma, name=f"{name}_2")
    return _add_and_activate(shortcut, x, name)


def _bottleneck_block(x: KerasTensor, width: int, stride: int, groups: int, last_gamma: str, name: str) -> KerasTensor:
    # Grouping saves weights, which ResNeXt spends on a bottleneck twice as wide.
    inner_width = 2 * width if groups > 1 else width
    shortcut = _shortcut(x, _EXPANSION * width, stride, name)
    x = conv_bn(x, inner_width, 1, name=f"{name}_1")
    x = conv_bn(x, inner_width, 3, stride=stride, groups=groups, name=f"{name}_2")
    x = conv_bn(x, _EXPANSION * width, 1, activation=None, gamma=last_gamma, name=f"{name}_3")
    return _add_and_activate(shortcut, x, name)


def _shortcut(x: KerasTensor, channels: int, stride: int, name: str) -> KerasTensor:
    """The block's input, projected where its output has another shape."""
    if stride == 1 and x.shape[-1] == channels:
        return x
    return conv_bn(x, channels, 1, stride=stride, activation=None, name=f"{name}_shortcut")


def _add_and_activate(shortcut: KerasTensor, residual: KerasTensor, name: str) -> KerasTensor:
    x = layers.Add(name=f"{name}_add")([shortcut, residual])
    return layers.Activation("relu", name=f"{name}_out")(x)


@register("resnet50", "resnet")
def ResNet50(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 64,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNet-50, which is designed for 224 px.

    Args:
        num_classes: The number of logits. If a checkpoint has another number, the head stays new.
        weights: A Hugging Face name or folder (of transformers or timm), a run folder, or a Keras weights file.
        input_shape: [height, width, 3]. A side that is None may be of any length.
        width: The channels of the stem and the first stage. Each further stage doubles them.
        dropout: The rate of dropout before the head.
        zero_init_residual: Whether each block starts as the identity, which helps at large batches.
        groups: The groups of a bottleneck block's 3x3 convolution.
        mean: What is subtracted from each channel, unless the checkpoint states its own.
        std: What each channel is then divided by, unless the checkpoint states its own.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = ResNet50(num_classes=5, weights="microsoft/resnet-50")
    """
    return build_resnet(
        _RESNET50, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnet18")
def ResNet18(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 64,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNet-18, which is designed for 224 px. The arguments and the result are those of `ResNet50`."""
    return build_resnet(
        _RESNET18, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnet34")
def ResNet34(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 64,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNet-34, which is designed for 224 px. The arguments and the result are those of `ResNet50`."""
    return build_resnet(
        _RESNET34, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnet101")
def ResNet101(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 64,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNet-101, which is designed for 224 px. The arguments and the result are those of `ResNet50`."""
    return build_resnet(
        _RESNET101, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnet152")
def ResNet152(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 64,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNet-152, which is designed for 224 px. The arguments and the result are those of `ResNet50`."""
    return build_resnet(
        _RESNET152, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnet8")
def ResNet8(
    num_classes: int = 10,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 16,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNet-8, which is designed for 32 px. The arguments and the result are those of `ResNet50`."""
    return build_resnet(
        _RESNET8, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnet20")
def ResNet20(
    num_classes: int = 10,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 16,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNet-20, which is designed for 32 px. The arguments and the result are those of `ResNet50`."""
    return build_resnet(
        _RESNET20, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnet32")
def ResNet32(
    num_classes: int = 10,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 16,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNet-32, which is designed for 32 px. The arguments and the result are those of `ResNet50`."""
    return build_resnet(
        _RESNET32, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )


@register("resnet56")
def ResNet56(
    num_classes: int = 10,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 16,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    groups: int = 1,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> keras.Model:
    """Build ResNet-56, which is designed for 32 px. The arguments and the result are those of `ResNet50`."""
    return build_resnet(
        _RESNET56, num_classes, weights, input_shape, width, dropout, zero_init_residual, groups, mean, std
    )
