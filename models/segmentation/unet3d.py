"""A 3-D U-Net in the style of No New-Net (Isensee et al., 2018). It takes volumes that are already standardised."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from ..convert.vision import HEAD, load_with_new_heads
from ..layers.normalization import InstanceNorm
from ..registry import Weights, register


def _pair(x: KerasTensor, width: int, stride: int, name: str) -> KerasTensor:
    for number in (1, 2):
        options = {"padding": "same", "use_bias": False, "kernel_initializer": "he_normal"}
        x = layers.Conv3D(width, 3, stride if number == 1 else 1, **options, name=f"{name}_{number}")(x)
        x = InstanceNorm(1e-6, name=f"{name}_{number}_norm")(x)
        x = layers.LeakyReLU(0.01, name=f"{name}_{number}_relu")(x)
    return x


@register("unet3d")
def UNet3D(
    num_classes: int = 4,
    weights: Weights = None,
    *,
    input_shape: Sequence[int | None] = (None, None, None, 4),
    widths: Sequence[int] = (32, 64, 128, 256, 320, 320),
) -> keras.Model:
    if any(side and side % (multiple := 1 << (len(widths) - 1)) for side in input_shape[:3]):
        raise ValueError(f"the sides should be multiples of {multiple}")
    x = volumes = keras.Input(tuple(input_shape), name="volumes")
    skips = []
    for level, width in enumerate(widths):
        x = _pair(x, width, 2 if level else 1, f"down{level}")
        skips.append(x)
    for level, width in reversed(list(enumerate(widths[:-1]))):
        x = layers.Conv3DTranspose(width, 2, 2, use_bias=False, name=f"head_up{level}")(x)
        x = _pair(layers.Concatenate(name=f"head_up{level}_join")([x, skips[level]]), width, 1, f"head_up{level}")
    logits = layers.Conv3D(num_classes, 3, padding="same", dtype="float32", name=HEAD)(x)
    return load_with_new_heads(keras.Model(volumes, logits, name="unet3d"), weights)
