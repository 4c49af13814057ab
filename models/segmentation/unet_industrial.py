"""NVIDIA's TinyUNet, a small U-Net for finding defects on surfaces."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers

from ..backbones import Backbone, follows_checkpoint, refuse_backbone_settings, without_top
from ..convert.backbone import load_with_new_heads
from ..convert.vision import HEAD
from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .blocks import check_sides, conv_block

_CONTRAST_GAIN = 20
# Added to the local mean, so that noise in a dark area is not blown up.
_DARKNESS_FLOOR = 0.02


@register("unet_industrial")
@follows_checkpoint("unet_industrial")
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
    backbone: str | None = None,
    backbone_arguments: Mapping[str, Any] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    include_top: bool = True,
    name: str = "unet_industrial",
) -> keras.Model:
    """Build TinyUNet.

    Args:
        num_classes: The number of classes, with the background.
        weights: A run or weights file of this model, whose last layer stays new if the classes differ; or a
            classifier's checkpoint, which becomes the backbone.
        input_shape: The (height, width, channels) of the images. A pretrained stem is fitted to the channels.
        width: The channels at full size.
        down: The channels of each further level, each at half the size of the one before.
        bottom: The channels at the bottom of the U.
        narrowing: On the way up, each level divides its channels by this.
        batch_norm: Whether a batch norm follows each convolution.
        local_contrast: If not 0, the network also sees each pixel's relative difference from the mean of a window with
            this side, so that faint textures show in any light.
        backbone: A convolutional classifier, such as `resnet18`, in place of the way down below full size.
        backbone_arguments: Further arguments of that classifier's constructor.
        mean: What the backbone subtracts from each channel. By default it is the checkpoint's, or the backbone's own.
        std: What it then divides each channel by, likewise.
        include_top: Without the last layer, the model returns the decoder's features.
        name: The model's Keras name.

    Returns:
        A model from pixels in 0..255 to float32 logits, [batch, height, width, num_classes]. Two classes get a single
        logit, that of the defect.

    Example:
        >>> model = UNetIndustrial(input_shape=(512, 512, 1), local_contrast=5)
    """
    check_sides(input_shape[:2], 2 ** (1 + len(down)))
    if backbone:
        encoder = Backbone(backbone, backbone_arguments, input_shape, mean, std)
        images = encoder.images
        # A classifier halves the image at once, which would lose the finest defects. So the first level stays.
        x = _scaled(images, local_contrast, "head_")
        skips = [conv_block(x, [width, width], "head_down0", batch_norm=batch_norm)]
        skips += [encoder.at_stride(2**level) for level in range(1, 1 + len(down))]
        x = conv_block(encoder.at_stride(2 ** len(skips)), [bottom, bottom], "head_bottom", batch_norm=batch_norm)
    else:
        refuse_backbone_settings(backbone_arguments=backbone_arguments, mean=mean, std=std)
        images = keras.Input(tuple(input_shape), name="images")
        x, skips = _way_down(_scaled(images, local_contrast, ""), [width, *down], batch_norm)
        x = conv_block(x, [bottom, bottom], "bottom", batch_norm=batch_norm)

    x = _upsample_and_join(x, skips[-1], bottom // narrowing, f"head_up{len(down)}")
    for level in reversed(range(len(down))):
        narrowed = down[level] // narrowing
        x = conv_block(x, [down[level], narrowed], f"head_level{level}", batch_norm=batch_norm)
        x = _upsample_and_join(x, skips[level], narrowed, f"head_up{level}")

    x = conv_block(x, [width, width], "head_last", batch_norm=batch_norm)
    outputs = 1 if num_classes == 2 else num_classes
    logits = layers.Conv2D(outputs, 1, dtype="float32", name=HEAD)(x)
    model = keras.Model(images, logits, name=name)
    if backbone:
        encoder.load_weights(model, weights)
    else:
        load_with_new_heads(model, weights)
    return model if include_top else without_top(model, images, x)


def _way_down(x: KerasTensor, widths: Sequence[int], batch_norm: bool) -> tuple[KerasTensor, list[KerasTensor]]:
    """Returns what reaches the bottom, and each level's features."""
    skips = []
    for level, channels in enumerate(widths):
        x = conv_block(x, [channels, channels], f"down{level}", batch_norm=batch_norm)
        skips.append(x)
        x = layers.MaxPooling2D(2, name=f"down{level}_pool")(x)
    return x, skips


def _scaled(images: KerasTensor, contrast_window: int, prefix: str) -> KerasTensor:
    x = layers.Rescaling(1 / 255, dtype="float32", name=f"{prefix}normalize")(images)
    return _with_local_contrast(x, contrast_window) if contrast_window else x


def _with_local_contrast(x: KerasTensor, window: int) -> KerasTensor:
    local_mean = layers.AveragePooling2D(window, 1, "same", dtype="float32", name="surroundings")(x)
    contrast = _CONTRAST_GAIN * (x - local_mean) / (local_mean + _DARKNESS_FLOOR)
    return layers.Concatenate(name="with_contrast")([x, contrast])


def _upsample_and_join(x: KerasTensor, skip: KerasTensor, channels: int, name: str) -> KerasTensor:
    x = layers.Conv2DTranspose(channels, 2, 2, activation="relu", name=name)(x)
    return layers.Concatenate(name=f"{name}_join")([x, skip])
