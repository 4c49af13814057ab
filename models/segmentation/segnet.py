"""SegNet on a VGG16 encoder, without pooling indices, as keras-segmentation has it."""

from __future__ import annotations

import keras
from keras import layers

from ..convert.vgg import with_vgg16_weights
from ..convert.vision import HEAD
from ..layers.convolution import ImageShape, conv_bn
from ..registry import Weights, register
from ..vision.vgg import vgg16_features


@register("segnet")
def SegNet(
    num_classes: int = 12,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 64,
    stages: int = 4,
    batch_norm: bool = False,
    decoder_activation: str | None = None,
) -> keras.Model:
    """Pixels in 0..255 to logits. These are made at half the size, and enlarged. `weights` may be a VGG16 file."""
    if any(side and side % (1 << stages) for side in input_shape[:2]):
        raise ValueError(f"the sides should be multiples of {1 << stages}")
    images = keras.Input(tuple(input_shape), name="images")
    x = layers.Concatenate(name="as_rgb")([images] * 3) if input_shape[-1] == 1 else images
    x = vgg16_features(x, stages=stages, width=width, batch_norm=batch_norm)[1 << stages]
    for level in reversed(range(stages)):
        x = conv_bn(x, width << min(level, 3), 3, activation=decoder_activation, name=f"head_level{level}")
        x = layers.UpSampling2D(name=f"head_level{level}_up")(x) if level else x
    x = layers.Conv2D(num_classes, 3, padding="same", dtype="float32", name=HEAD)(x)
    logits = layers.UpSampling2D(interpolation="bilinear", dtype="float32", name="head_enlarge")(x)
    return with_vgg16_weights(keras.Model(images, logits, name="segnet"), weights)
