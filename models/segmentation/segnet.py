"""SegNet (Badrinarayanan et al., 2017) on a VGG16 encoder, without pooling indices, as keras-segmentation has it."""

from __future__ import annotations

import keras
from keras import layers

from ..convert.vgg import with_vgg16_weights
from ..convert.vision import HEAD
from ..layers.convolution import ImageShape, conv_bn
from ..registry import Weights, register
from ..vision.vgg import vgg16_features
from .blocks import check_sides

# As in VGG16, the channels stop doubling after this many levels.
_MAX_DOUBLINGS = 3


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
    """Build SegNet. It makes its logits at half the image's size, and enlarges them bilinearly.

    Args:
        num_classes: The number of classes.
        weights: A run folder or weights file of this model, or keras.applications' VGG16 file for the encoder.
        input_shape: The (height, width, channels) of the images, with 1 or 3 channels.
        width: The channels of the encoder's first stage.
        stages: How many of VGG16's five stages the encoder has.
        batch_norm: Whether the encoder has batch norm, for training from scratch. The decoder always has it.
        decoder_activation: The activation in the decoder. keras-segmentation has none.

    Returns:
        A model from pixels in 0..255 to float32 logits, [batch, height, width, num_classes].

    Example:
        >>> model = SegNet(num_classes=11, weights="vgg16_weights_tf_dim_ordering_tf_kernels_notop.h5")
    """
    stride = 2**stages
    check_sides(input_shape[:2], stride)
    images = keras.Input(tuple(input_shape), name="images")
    x = images
    if input_shape[-1] == 1:
        x = layers.Concatenate(name="as_rgb")([images, images, images])
    x = vgg16_features(x, stages=stages, width=width, batch_norm=batch_norm)[stride]

    for level in reversed(range(stages)):
        channels = width * 2 ** min(level, _MAX_DOUBLINGS)
        x = conv_bn(x, channels, 3, activation=decoder_activation, name=f"head_level{level}")
        if level > 0:
            x = layers.UpSampling2D(name=f"head_level{level}_up")(x)

    x = layers.Conv2D(num_classes, 3, padding="same", dtype="float32", name=HEAD)(x)
    logits = layers.UpSampling2D(interpolation="bilinear", dtype="float32", name="head_enlarge")(x)
    return with_vgg16_weights(keras.Model(images, logits, name="segnet"), weights)
