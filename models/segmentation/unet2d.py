"""The original U-Net (Ronneberger et al., 2015)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers

from ..backbones import Backbone, as_backbone, follows_checkpoint, refuse_backbone_settings, upsample_to, without_top
from ..convert.architecture import Architecture
from ..convert.backbone import load_with_new_heads
from ..convert.vision import HEAD
from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .blocks import check_sides, conv_block


def _decided_by(classifier: Architecture) -> dict[str, Any]:
    return {**as_backbone(classifier), "padded": True}


@register("unet2d")
@follows_checkpoint("unet2d", _decided_by)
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
    backbone: str | None = None,
    backbone_arguments: Mapping[str, Any] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    include_top: bool = True,
    name: str = "unet2d",
) -> keras.Model:
    """Build the U-Net.

    The paper's convolutions lose their borders, so the input is padded first by all that will be lost: 388 pixels
    become 572.

    Args:
        num_classes: The number of classes, with the background.
        weights: A run or weights file of this model, whose last layer stays new if the classes differ; or a
            classifier's checkpoint, which becomes the backbone.
        input_shape: The (height, width, channels) of the images. A pretrained stem is fitted to the channels.
        width: The channels of the first level. Each further level doubles them.
        levels: How many times the image is halved.
        padded: Whether each convolution pads for itself, in place of the one border around the input.
        batch_norm: Whether a batch norm follows each convolution. It needs `padded`.
        dropout: The dropout rate at the bottom of the U.
        backbone: A convolutional classifier, such as `resnet18`, in place of the U's way down. It needs `padded`.
        backbone_arguments: Further arguments of that classifier's constructor.
        mean: What the backbone subtracts from each channel. By default it is the checkpoint's, or the backbone's own.
        std: What it then divides each channel by, likewise.
        include_top: Without the last layer, the model returns the decoder's features.
        name: The model's Keras name.

    Returns:
        A model from pixels in 0..255 to float32 logits, [batch, height, width, num_classes].

    Example:
        >>> model = UNet2D(num_classes=3, input_shape=(96, 96, 3), padded=True)
        >>> model = UNet2D(3, "timm/resnet18.a1_in1k", input_shape=(None, None, 1), width=16, levels=5)
    """
    if (batch_norm or backbone) and not padded:
        raise ValueError(f"{'a backbone' if backbone else 'batch_norm'} needs padded")
    if backbone:
        encoder = Backbone(backbone, backbone_arguments, input_shape, mean, std)
        images = encoder.images
        features = _u_on_backbone(encoder, width, levels, batch_norm, dropout)
    else:
        refuse_backbone_settings(backbone_arguments=backbone_arguments, mean=mean, std=std)
        images = keras.Input(tuple(input_shape), name="images")
        features = _original_u(images, width, levels, padded, batch_norm, dropout)

    logits = layers.Conv2D(num_classes, 1, dtype="float32", name=HEAD)(features)
    model = keras.Model(images, logits, name=name)
    if backbone:
        encoder.load_weights(model, weights)
    else:
        load_with_new_heads(model, weights)
    return model if include_top else without_top(model, images, features)


def _u_on_backbone(encoder: Backbone, width: int, levels: int, batch_norm: bool, dropout: float) -> KerasTensor:
    """The way up from a classifier's features. A ResNet has none at full size, so that level has no skip."""
    x = layers.Dropout(dropout, name="dropout")(encoder.at_stride(2**levels))
    for level in reversed(range(levels)):
        name = f"head_up{level}"
        if level == 0 and 1 not in encoder.maps:
            x = upsample_to(x, encoder.images.shape[1:3], name)
        else:
            skip = encoder.at_stride(2**level)
            x = layers.Concatenate(name=f"{name}_join")([upsample_to(x, skip.shape[1:3], name), skip])
        channels = width * 2**level
        x = conv_block(x, [channels, channels], name, batch_norm=batch_norm)
    return x


def _original_u(
    images: KerasTensor, width: int, levels: int, padded: bool, batch_norm: bool, dropout: float
) -> KerasTensor:
    stride = 2**levels
    check_sides(images.shape[1:3], stride, remainder=0 if padded else 4 % stride)
    padding = "same" if padded else "valid"

    x = layers.Rescaling(1 / 127.5, -1, dtype="float32", name="normalize")(images)
    if not padded:
        x = layers.ZeroPadding2D(_lost_border(levels), name="border")(x)

    skips = []
    for level in range(levels):
        channels = width * 2**level
        x = conv_block(x, [channels, channels], f"down{level}", batch_norm=batch_norm, padding=padding)
        skips.append(x)
        x = layers.MaxPooling2D(2, name=f"down{level}_pool")(x)

    # Layers draw their seeds as they are made, so moving this line would change what a seed gives.
    drop = layers.Dropout(dropout, name="dropout")
    channels = width * 2**levels
    x = drop(conv_block(x, [channels, channels], "bottom", batch_norm=batch_norm, padding=padding))

    for level in reversed(range(levels)):
        channels = width * 2**level
        name = f"head_up{level}"
        x = layers.Conv2DTranspose(channels, 3, 2, "same", activation="relu", name=name)(x)
        skip = skips[level]
        if not padded:
            lost_below = 2 * _lost_border(levels - level - 1)
            skip = layers.Cropping2D(lost_below, name=f"{name}_crop")(skip)
        x = layers.Concatenate(name=f"{name}_join")([x, skip])
        x = conv_block(x, [channels, channels], name, batch_norm=batch_norm, padding=padding)
    return x


def _lost_border(levels: int) -> int:
    """The pixels that an unpadded U loses on each side: 2 at its bottom, and at a level 4 plus twice the loss below."""
    return 6 * 2**levels - 4
