"""The original U-Net (Ronneberger et al., 2015), and NVIDIA's smaller one for defects. Both take pixels in 0..255."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.vision import HEAD, load_with_new_heads
from ..layers.convolution import ImageShape, conv_bn
from ..registry import Weights, register


def _convs(x: KerasTensor, widths: Sequence[int], name: str, batch_norm: bool, padding: str = "same") -> KerasTensor:
    for number, width in enumerate(widths, 1):
        if batch_norm:
            x = conv_bn(x, width, 3, name=f"{name}_{number}")
        else:
            x = layers.Conv2D(
                width, 3, padding=padding, activation="relu", kernel_initializer="he_normal", name=f"{name}_{number}"
            )(x)
    return x


def _check_sides(shape: ImageShape, multiple: int, remainder: int = 0) -> None:
    if any(side is not None and side % multiple != remainder for side in shape[:2]):
        raise ValueError(f"the sides should be multiples of {multiple}" + (f", plus {remainder}" if remainder else ""))


@register("unet2d")
def UNet2D(
    num_classes: int = 2,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (388, 388, 1),
    width: int = 64,
    levels: int = 4,
    padded: bool = False,
    batch_norm: bool = False,
    dropout: float = 0.5,
) -> keras.Model:
    """The paper's convolutions lose their borders, so the input is padded first: 388 becomes 572.

    With `padded`, which `batch_norm` needs, each convolution pads for itself.
    """
    if batch_norm and not padded:
        raise ValueError("batch_norm needs padded")
    _check_sides(input_shape, 1 << levels, 0 if padded else 4 % (1 << levels))
    images, padding = keras.Input(tuple(input_shape), name="images"), "same" if padded else "valid"
    x, skips = layers.Rescaling(1 / 127.5, -1, dtype="float32", name="normalize")(images), []
    x = x if padded else layers.ZeroPadding2D(6 * (1 << levels) - 4, name="border")(x)
    for level in range(levels):
        skips.append(_convs(x, [width << level] * 2, f"down{level}", batch_norm, padding))
        x = layers.MaxPooling2D(2, name=f"down{level}_pool")(skips[-1])
    x = layers.Dropout(dropout, name="dropout")(_convs(x, [width << levels] * 2, "bottom", batch_norm, padding))
    for level in reversed(range(levels)):
        x = layers.Conv2DTranspose(width << level, 3, 2, "same", activation="relu", name=f"head_up{level}")(x)
        lost = 0 if padded else 12 * (1 << (levels - level - 1)) - 8
        skip = layers.Cropping2D(lost, name=f"head_up{level}_crop")(skips[level]) if lost else skips[level]
        x = layers.Concatenate(name=f"head_up{level}_join")([x, skip])
        x = _convs(x, [width << level] * 2, f"head_up{level}", batch_norm, padding)
    logits = layers.Conv2D(num_classes, 1, dtype="float32", name=HEAD)(x)
    return load_with_new_heads(keras.Model(images, logits, name="unet2d"), weights)


@register("unet_industrial")
def UNetIndustrial(
    num_classes: int = 2,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 1),
    width: int = 32,
    down: Sequence[int] = (32, 64, 128),
    bottom: int = 256,
    narrowing: int = 2,
    batch_norm: bool = False,
    local_contrast: int = 0,
) -> keras.Model:
    """TinyUNet. On the way up, each level divides its width by `narrowing`. Two classes get one logit.

    With `local_contrast`, the network sees each pixel's relative difference from a window of that side, so that faint
    textures show in any light.
    """
    _check_sides(input_shape, 2 << len(down))
    images = keras.Input(tuple(input_shape), name="images")
    x, skips = layers.Rescaling(1 / 255, dtype="float32", name="normalize")(images), []
    if local_contrast:
        around = layers.AveragePooling2D(local_contrast, 1, "same", dtype="float32", name="surroundings")(x)
        x = layers.Concatenate(name="with_contrast")([x, 20 * (x - around) / (around + 0.02)])
    for level, filters in enumerate([width, *down]):
        skips.append(_convs(x, [filters] * 2, f"down{level}", batch_norm))
        x = layers.MaxPooling2D(2, name=f"down{level}_pool")(skips[-1])

    def upward(x: KerasTensor, filters: int, level: int) -> KerasTensor:
        x = layers.Conv2DTranspose(filters, 2, 2, activation="relu", name=f"head_up{level}")(x)
        return layers.Concatenate(name=f"head_up{level}_join")([x, skips[level]])

    x = upward(_convs(x, [bottom] * 2, "bottom", batch_norm), bottom // narrowing, len(down))
    for level, filters in reversed(list(enumerate(down))):
        x = upward(
            _convs(x, [filters, filters // narrowing], f"head_level{level}", batch_norm), filters // narrowing, level
        )
    x = _convs(x, [width] * 2, "head_last", batch_norm)
    logits = layers.Conv2D(1 if num_classes == 2 else num_classes, 1, dtype="float32", name=HEAD)(x)
    return load_with_new_heads(keras.Model(images, logits, name="unet_industrial"), weights)
