"""MobileNet V2 (Sandler et al., 2018), and the inverted residual block that EfficientNet shares."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.vision import load_classifier
from ..layers.convolution import ImageShape, classifier_head, normalize
from ..registry import Weights, register

# Expansion, channels, blocks, first stride.
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


def rounded_channels(count: float) -> int:
    """To a multiple of 8, losing at most a tenth."""
    rounded = max(8, int(count + 4) // 8 * 8)
    return rounded + 8 * (rounded < 0.9 * count)


def mobile_conv(
    x: KerasTensor, filters: int | None, kernel: int, stride: int, activation: str | None, momentum: float, name: str
) -> KerasTensor:
    """Convolution, batch norm and activation, with TensorFlow's own padding. Without `filters` it is depthwise."""
    options = {"strides": stride, "padding": "same", "use_bias": False, "name": f"{name}_conv"}
    if filters:
        x = layers.Conv2D(filters, kernel, kernel_initializer="he_normal", **options)(x)
    else:
        x = layers.DepthwiseConv2D(
            kernel, depthwise_initializer=keras.initializers.RandomNormal(stddev=1 / kernel), **options
        )(x)
    x = layers.BatchNormalization(momentum=momentum, name=f"{name}_bn")(x)
    return layers.Activation(activation, name=f"{name}_{activation}")(x) if activation else x


def inverted_residual(
    x: KerasTensor,
    filters: int,
    expansion: int,
    kernel: int,
    stride: int,
    activation: str,
    momentum: float,
    name: str,
    squeeze: float = 0.0,
) -> KerasTensor:
    y, channels = x, x.shape[-1]
    if expansion > 1:
        y = mobile_conv(y, expansion * channels, 1, 1, activation, momentum, f"{name}_expand")
    y = mobile_conv(y, None, kernel, stride, activation, momentum, f"{name}_depthwise")
    if squeeze:
        gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_squeeze")(y)
        gate = layers.Conv2D(max(1, int(channels * squeeze)), 1, activation=activation, name=f"{name}_reduce")(gate)
        gate = layers.Conv2D(y.shape[-1], 1, activation="sigmoid", name=f"{name}_gate")(gate)
        y = layers.Multiply(name=f"{name}_excite")([y, gate])
    y = mobile_conv(y, filters, 1, 1, None, momentum, f"{name}_project")
    return layers.Add(name=f"{name}_add")([x, y]) if stride == 1 and channels == filters else y


@register("mobilenet_v2")
def MobileNetV2(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    alpha: float = 1.0,
    stages: Sequence[Sequence[int]] = _STAGES,
    stem_stride: int = 2,
    last_width: int = 1280,
    dropout: float = 0.2,
    momentum: float = 0.9,
) -> keras.Model:
    """RGB in 0..255 to float32 logits. A stage is (expansion, channels, blocks, first stride)."""
    images = keras.Input(tuple(input_shape), name="images")
    x = mobile_conv(
        normalize(images, [127.5] * 3, [127.5] * 3),
        rounded_channels(32 * alpha),
        3,
        stem_stride,
        "relu6",
        momentum,
        "stem",
    )
    for stage, (expansion, channels, blocks, stride) in enumerate(stages, 1):
        for block in range(blocks):
            name = f"stage{stage}_block{block + 1}"
            x = inverted_residual(
                x, rounded_channels(channels * alpha), expansion, 3, 1 if block else stride, "relu6", momentum, name
            )
    x = mobile_conv(x, rounded_channels(last_width * max(1.0, alpha)), 1, 1, "relu6", momentum, "last")
    return load_classifier(keras.Model(images, classifier_head(x, num_classes, dropout), name="mobilenet_v2"), weights)
