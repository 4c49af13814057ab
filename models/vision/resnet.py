"""ResNet v1.5 (He et al., 2015, with the stride on the 3x3 convolution), and its small networks for 32 px."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
from keras import KerasTensor, layers

from ..convert.resnet import fill_resnet
from ..convert.vision import load_classifier
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, classifier_head, conv_bn, normalize
from ..registry import Weights
from .classifier import FeatureMaps, Top
from .presets import family, preset

# A bottleneck block's output has this many times its stage's width.
_EXPANSION = 4


@family("resnet")
def ResNet(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    depths: Sequence[int] = (3, 4, 6, 3),
    bottleneck: bool = True,
    width: int = 64,
    groups: int = 1,
    small_stem: bool = False,
    downsample_in_first_stage: bool = False,
    downsample_in_bottleneck: bool = False,
    dropout: float = 0.0,
    zero_init_residual: bool = False,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
    include_top: bool = True,
    pooling: str | None = None,
    features_only: bool = False,
    classifier_activation: str | None = None,
    name: str = "resnet50",
) -> keras.Model:
    """Build a ResNet: by default ResNet-50, and with `weights` the one that they hold.

    Args:
        num_classes: The number of logits; by default the checkpoint's. If that has another number, the head stays new.
        weights: A Hugging Face name or folder (of transformers or timm), a run folder, or a Keras weights file. It may
            also be given first. It decides the size, and an argument or a preset that disagrees with it is refused.
        input_shape: [height, width, channels]. A side that is None may be of any length. A pretrained stem is fitted
            to the channels.
        depths: The number of blocks in each stage.
        bottleneck: Whether the blocks have three convolutions, and not two.
        width: The channels of the stem and the first stage. Each further stage doubles them.
        groups: The groups of a bottleneck block's 3x3 convolution. More than one makes a ResNeXt.
        small_stem: Whether the network starts with one 3x3 convolution, which keeps a small image's resolution.
        downsample_in_first_stage: Whether the first stage halves the resolution, as the others do.
        downsample_in_bottleneck: Whether a bottleneck's stride is on its first convolution, as in ResNet v1.
        dropout: The rate of dropout before the head.
        zero_init_residual: Whether each block starts as the identity, which helps at large batches.
        mean: What is subtracted from each channel; by default the checkpoint's.
        std: What each channel is then divided by; by default the checkpoint's.
        include_top: Whether the model has its head. Without it, the model returns its last feature map.
        pooling: `avg` or `max` pools that map to [batch, channels].
        features_only: Whether the model has no head, and returns the last feature map of each resolution. They are in
            a dictionary, under the keys `stride2`, `stride4` and so on.
        classifier_activation: A Keras activation for the logits, such as `softmax`.
        name: The model's Keras name.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = ResNet50(num_classes=5, weights="microsoft/resnet-50")
        >>> encoder = ResNet("timm/resnet18.a1_in1k", include_top=False, pooling="avg")
    """
    top = Top(include_top, pooling, features_only, classifier_activation)
    images = keras.Input(tuple(input_shape), name="images")
    maps = _stem(normalize(images, mean, std), width, small_stem)
    stride = max(maps)
    first_stride = 2 if downsample_in_first_stage else 1
    strides = [first_stride] + [2] * (len(depths) - 1)
    blocks = _Blocks(bottleneck, groups, zero_init_residual, downsample_in_bottleneck)
    for stage_stride, x in zip(strides, blocks.stages(maps[stride], depths, strides, width), strict=True):
        stride *= stage_stride
        maps[stride] = x
    outputs = top.outputs(maps, lambda features: classifier_head(features, num_classes, dropout))
    return load_classifier(keras.Model(images, outputs, name=name), weights, fill_resnet)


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
    """Build the stem and the stages, for a detector to stand on.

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
    stem = _stem(x, width, small_stem)
    strides = [_stage_stride(stage, len(depths), last_stride) for stage in range(1, len(depths) + 1)]
    return _Blocks(bottleneck, groups, zero_init_residual).stages(stem[max(stem)], depths, strides, width)


def _stem(x: KerasTensor, width: int, small: bool) -> FeatureMaps:
    if small:
        return {1: conv_bn(x, width, 3, name="stem")}
    halved = conv_bn(x, width, 7, stride=2, name="stem")
    x = layers.ZeroPadding2D(1, name="stem_pool_pad")(halved)
    return {2: halved, 4: layers.MaxPooling2D(3, strides=2, name="stem_pool")(x)}


def _stage_stride(stage: int, stage_count: int, last_stride: int) -> int:
    if stage == 1:
        return 1
    return last_stride if stage == stage_count else 2


class _Blocks:
    """Builds residual blocks of one kind. `ResNet` describes the arguments."""

    def __init__(
        self, bottleneck: bool, groups: int, zero_init_residual: bool, downsample_in_bottleneck: bool = False
    ) -> None:
        self._block = self._bottleneck_block if bottleneck else self._basic_block
        self._groups = groups
        self._last_gamma = "zeros" if zero_init_residual else "ones"
        self._downsample_in_bottleneck = downsample_in_bottleneck

    def stages(self, x: KerasTensor, depths: Sequence[int], strides: Sequence[int], width: int) -> list[KerasTensor]:
        """Return the output of each stage. A stage's stride is on its first block."""
        outputs = []
        for stage, (depth, stride) in enumerate(zip(depths, strides, strict=True), 1):
            for block in range(1, depth + 1):
                x = self._block(x, width, stride if block == 1 else 1, f"stage{stage}_block{block}")
            outputs.append(x)
            width *= 2
        return outputs

    def _basic_block(self, x: KerasTensor, width: int, stride: int, name: str) -> KerasTensor:
        shortcut = _shortcut(x, width, stride, name)
        x = conv_bn(x, width, 3, stride=stride, name=f"{name}_1")
        x = conv_bn(x, width, 3, activation=None, gamma=self._last_gamma, name=f"{name}_2")
        return _add_and_activate(shortcut, x, name)

    def _bottleneck_block(self, x: KerasTensor, width: int, stride: int, name: str) -> KerasTensor:
        # Grouping saves weights, which ResNeXt spends on a bottleneck twice as wide.
        inner_width = 2 * width if self._groups > 1 else width
        first_stride, second_stride = (stride, 1) if self._downsample_in_bottleneck else (1, stride)
        shortcut = _shortcut(x, _EXPANSION * width, stride, name)
        x = conv_bn(x, inner_width, 1, stride=first_stride, name=f"{name}_1")
        x = conv_bn(x, inner_width, 3, stride=second_stride, groups=self._groups, name=f"{name}_2")
        x = conv_bn(x, _EXPANSION * width, 1, activation=None, gamma=self._last_gamma, name=f"{name}_3")
        return _add_and_activate(shortcut, x, name)


def _shortcut(x: KerasTensor, channels: int, stride: int, name: str) -> KerasTensor:
    """The block's input, projected where its output has another shape."""
    if stride == 1 and x.shape[-1] == channels:
        return x
    return conv_bn(x, channels, 1, stride=stride, activation=None, name=f"{name}_shortcut")


def _add_and_activate(shortcut: KerasTensor, residual: KerasTensor, name: str) -> KerasTensor:
    x = layers.Add(name=f"{name}_add")([shortcut, residual])
    return layers.Activation("relu", name=f"{name}_out")(x)


def _for_224_px(*depths: int, bottleneck: bool) -> dict[str, Any]:
    return {"depths": depths, "bottleneck": bottleneck, "width": 64, "groups": 1, "small_stem": False}


def _for_32_px(*depths: int) -> dict[str, Any]:
    return {"depths": depths, "bottleneck": False, "width": 16, "groups": 1, "small_stem": True}


# ResNet-18, for 224 px. It takes the arguments of `ResNet`.
ResNet18 = preset(ResNet, "resnet18", "ResNet18", _for_224_px(2, 2, 2, 2, bottleneck=False))
# ResNet-34, for 224 px. It takes the arguments of `ResNet`.
ResNet34 = preset(ResNet, "resnet34", "ResNet34", _for_224_px(3, 4, 6, 3, bottleneck=False))
# ResNet-50, for 224 px. It takes the arguments of `ResNet`.
ResNet50 = preset(ResNet, "resnet50", "ResNet50", _for_224_px(3, 4, 6, 3, bottleneck=True))
# ResNet-101, for 224 px. It takes the arguments of `ResNet`.
ResNet101 = preset(ResNet, "resnet101", "ResNet101", _for_224_px(3, 4, 23, 3, bottleneck=True))
# ResNet-152, for 224 px. It takes the arguments of `ResNet`.
ResNet152 = preset(ResNet, "resnet152", "ResNet152", _for_224_px(3, 8, 36, 3, bottleneck=True))
# ResNet-8, for 32 px. It takes the arguments of `ResNet`.
ResNet8 = preset(ResNet, "resnet8", "ResNet8", _for_32_px(1, 1, 1), num_classes=10)
# ResNet-20, for 32 px. It takes the arguments of `ResNet`.
ResNet20 = preset(ResNet, "resnet20", "ResNet20", _for_32_px(3, 3, 3), num_classes=10)
# ResNet-32, for 32 px. It takes the arguments of `ResNet`.
ResNet32 = preset(ResNet, "resnet32", "ResNet32", _for_32_px(5, 5, 5), num_classes=10)
# ResNet-56, for 32 px. It takes the arguments of `ResNet`.
ResNet56 = preset(ResNet, "resnet56", "ResNet56", _for_32_px(9, 9, 9), num_classes=10)
