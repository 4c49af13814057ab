"""The original U-Net (Ronneberger et al., 2015)."""

from __future__ import annotations

import keras
from keras import layers

from ..convert.vision import HEAD, load_with_new_heads
from ..layers.convolution import ImageShape
from ..registry import Weights, register
from .blocks import check_sides, conv_block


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
    """Build the U-Net.

    The paper's convolutions lose their borders, so the input is padded first by all that will be lost: 388 pixels
    become 572.

    Args:
        num_classes: The number of classes, with the background.
        weights: A run folder or weights file of this model. The last layer stays new if the classes differ.
        input_shape: The (height, width, channels) of the images.
        width: The channels of the first level. Each further level doubles them.
        levels: How many times the image is halved.
        padded: Whether each convolution pads for itself, in place of the one border around the input.
        batch_norm: Whether a batch norm follows each convolution. It needs `padded`.
        dropout: The dropout rate at the bottom of the U.

    Returns:
        A model from pixels in 0..255 to float32 logits, [batch, height, width, num_classes].

    Example:
        >>> model = UNet2D(num_classes=3, input_shape=(96, 96, 3), padded=True)
    """
    if batch_norm and not padded:
        raise ValueError("batch_norm needs padded")
    stride = 2**levels
    check_sides(input_shape[:2], stride, remainder=0 if padded else 4 % stride)
    padding = "same" if padded else "valid"

    images = keras.Input(tuple(input_shape), name="images")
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

    logits = layers.Conv2D(num_classes, 1, dtype="float32", name=HEAD)(x)
    return load_with_new_heads(keras.Model(images, logits, name="unet2d"), weights)


def _lost_border(levels: int) -> int:
    """The pixels that an unpadded U loses on each side: 2 at its bottom, and at a level 4 plus twice the loss below."""
    return 6 * 2**levels - 4
