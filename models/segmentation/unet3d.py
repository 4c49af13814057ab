"""A 3-D U-Net in the style of No New-Net (Isensee et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import keras
from keras import KerasTensor, layers

from ..backbones import follows_checkpoint, without_top
from ..convert.architecture import Architecture
from ..convert.backbone import load_with_new_heads
from ..convert.locate import WeightsError
from ..convert.vision import HEAD
from ..layers.normalization import InstanceNorm
from ..registry import Weights, register
from .blocks import check_sides


def _refuse_classifier(classifier: Architecture) -> NoReturn:
    raise WeightsError(
        f"unet3d cannot start from a {classifier.preset}: its kernels have three axes, and an image classifier's two. "
        "Give a run of unet3d, or train unet2d on the slices"
    )


@register("unet3d")
@follows_checkpoint("unet3d", _refuse_classifier)
def UNet3D(
    num_classes: int = 4,
    weights: Weights = None,
    *,
    input_shape: Sequence[int | None] = (None, None, None, 4),
    widths: Sequence[int] = (32, 64, 128, 256, 320, 320),
    include_top: bool = True,
    name: str = "unet3d",
) -> keras.Model:
    """Build the 3-D U-Net, which has instance norm and halves its volumes by strided convolutions.

    Args:
        num_classes: The number of classes, with the background.
        weights: A run folder or weights file of this model. The last layer stays new if the classes differ.
        input_shape: The (x, y, z, modalities) of the volumes. A pretrained stem is fitted to the modalities.
        widths: The channels of each level. The first is at full size, and each further one at half the size.
        include_top: Without the last layer, the model returns the decoder's features.
        name: The model's Keras name.

    Returns:
        A model from volumes that are already standardised to float32 logits, [batch, x, y, z, num_classes].

    Example:
        >>> model = UNet3D(num_classes=3, input_shape=(32, 48, 32, 1), widths=(16, 32, 64))
    """
    halvings = len(widths) - 1
    check_sides(input_shape[:3], 2**halvings)
    volumes = keras.Input(tuple(input_shape), name="volumes")

    x = volumes
    skips = []
    for level, width in enumerate(widths):
        x = _conv_pair(x, width, f"down{level}", stride=1 if level == 0 else 2)
        skips.append(x)

    for level in reversed(range(halvings)):
        prefix = f"head_up{level}"
        x = layers.Conv3DTranspose(widths[level], 2, 2, use_bias=False, name=prefix)(x)
        x = layers.Concatenate(name=f"{prefix}_join")([x, skips[level]])
        x = _conv_pair(x, widths[level], prefix, stride=1)

    logits = layers.Conv3D(num_classes, 3, padding="same", dtype="float32", name=HEAD)(x)
    model = load_with_new_heads(keras.Model(volumes, logits, name=name), weights)
    return model if include_top else without_top(model, volumes, x)


def _conv_pair(x: KerasTensor, width: int, name: str, stride: int) -> KerasTensor:
    x = _conv_norm_relu(x, width, f"{name}_1", stride)
    return _conv_norm_relu(x, width, f"{name}_2", stride=1)


def _conv_norm_relu(x: KerasTensor, width: int, name: str, stride: int) -> KerasTensor:
    x = layers.Conv3D(width, 3, stride, padding="same", use_bias=False, kernel_initializer="he_normal", name=name)(x)
    x = InstanceNorm(1e-6, name=f"{name}_norm")(x)
    return layers.LeakyReLU(0.01, name=f"{name}_relu")(x)
