"""NVIDIA's TinyUNet, a small U-Net for finding defects on surfaces."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.vision import HEAD, load_with_new_heads
from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .blocks import check_sides, conv_block

_CONTRAST_GAIN = 20
# Added to the local mean, so that noise in a dark area is not blown up.
_DARKNESS_FLOOR = 0.02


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
    """Build TinyUNet.

    Args:
        num_classes: The number of classes, with the background.
        weights: A run folder or weights file of this model. The last layer stays new if the classes differ.
        input_shape: The (height, width, channels) of the images.
        width: The channels at full size.
        down: The channels of each further level, each at half the size of the one before.
        bottom: The channels at the bottom of the U.
        narrowing: On the way up, each level divides its channels by this.
        batch_norm: Whether a batch norm follows each convolution.
        local_contrast: If not 0, the network also sees each pixel's relative difference from the mean of a window with
            this side, so that faint textures show in any light.

    Returns:
        A model from pixels in 0..255 to float32 logits, [batch, height, width, num_classes]. Two classes get a single
        logit, that of the defect.

    Example:
        >>> model = UNetIndustrial(input_shape=(512, 512, 1), local_contrast=5)
    """
    check_sides(input_shape[:2], 2 ** (1 + len(down)))
    images = keras.Input(tuple(input_shape), name="images")
    x = layers.Rescaling(1 / 255, dtype="float32", name="normalize")(images)
    if local_contrast:
        x = _with_local_contrast(x, local_contrast)

    skips = []
    for level, channels in enumerate([width, *down]):
        x = conv_block(x, [channels, channels], f"down{level}", batch_norm=batch_norm)
        skips.append(x)
        x = layers.MaxPooling2D(2, name=f"down{level}_pool")(x)

    x = conv_block(x, [bottom, bottom], "bottom", batch_norm=batch_norm)
    x = _upsample_and_join(x, skips[-1], bottom // narrowing, f"head_up{len(down)}")
    for level in reversed(range(len(down))):
        narrowed = down[level] // narrowing
        x = conv_block(x, [down[level], narrowed], f"head_level{level}", batch_norm=batch_norm)
        x = _upsample_and_join(x, skips[level], narrowed, f"head_up{level}")

    x = conv_block(x, [width, width], "head_last", batch_norm=batch_norm)
    outputs = 1 if num_classes == 2 else num_classes
    logits = layers.Conv2D(outputs, 1, dtype="float32", name=HEAD)(x)
    return load_with_new_heads(keras.Model(images, logits, name="unet_industrial"), weights)


def _with_local_contrast(x: KerasTensor, window: int) -> KerasTensor:
    local_mean = layers.AveragePooling2D(window, 1, "same", dtype="float32", name="surroundings")(x)
    contrast = _CONTRAST_GAIN * (x - local_mean) / (local_mean + _DARKNESS_FLOOR)
    return layers.Concatenate(name="with_contrast")([x, contrast])


def _upsample_and_join(x: KerasTensor, skip: KerasTensor, channels: int, name: str) -> KerasTensor:
    x = layers.Conv2DTranspose(channels, 2, 2, activation="relu", name=name)(x)
    return layers.Concatenate(name=f"{name}_join")([x, skip])
