"""SegNet (Badrinarayanan et al., 2017) on a VGG16 encoder, without pooling indices, as keras-segmentation has it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import layers

from ..backbones import Backbone, as_backbone, follows_checkpoint, refuse_backbone_settings, without_top
from ..convert.architecture import Architecture
from ..convert.backbone import load_backbone
from ..convert.vision import HEAD
from ..layers.convolution import ImageShape, conv_bn
from ..registry import Weights, register
from ..vision.vgg import VGG16, vgg16_features
from .blocks import check_sides

# As in VGG16, the channels stop doubling after this many levels.
_MAX_DOUBLINGS = 3


def _decided_by(classifier: Architecture) -> dict[str, Any]:
    """A bare VGG16 file, such as that of keras.applications, fills SegNet's own encoder."""
    if classifier.family == "vgg16" and not classifier.arguments:
        return {}
    return as_backbone(classifier)


@register("segnet")
@follows_checkpoint("segnet", _decided_by)
def SegNet(
    num_classes: int = 12,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (None, None, 3),
    width: int = 64,
    stages: int = 4,
    batch_norm: bool = False,
    decoder_activation: str | None = None,
    backbone: str | None = None,
    backbone_arguments: Mapping[str, Any] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    include_top: bool = True,
    name: str = "segnet",
) -> keras.Model:
    """Build SegNet. It makes its logits at half the image's size, and enlarges them bilinearly.

    Args:
        num_classes: The number of classes.
        weights: A run or weights file of this model, whose last layer stays new if the classes differ; or a
            classifier's checkpoint, which becomes the backbone; or keras.applications' VGG16 file.
        input_shape: The (height, width, channels) of the images. A pretrained stem is fitted to the channels.
        width: The channels of VGG16's first stage, and of the decoder's last.
        stages: How many times the encoder halves the image, up to five.
        batch_norm: Whether the VGG16 encoder has batch norm, for training from scratch. The decoder always has it.
        decoder_activation: The activation in the decoder. keras-segmentation has none.
        backbone: A convolutional classifier, such as `resnet18`, in place of the VGG16 encoder.
        backbone_arguments: Further arguments of that classifier's constructor.
        mean: What the backbone subtracts from each channel. By default it is the checkpoint's, or the backbone's own.
        std: What it then divides each channel by, likewise.
        include_top: Without the last layer, the model returns the decoder's features, at half the image's size.
        name: The model's Keras name.

    Returns:
        A model from pixels in 0..255 to float32 logits, [batch, height, width, num_classes].

    Example:
        >>> model = SegNet(num_classes=11, weights="vgg16_weights_tf_dim_ordering_tf_kernels_notop.h5")
    """
    stride = 2**stages
    check_sides(input_shape[:2], stride)
    if backbone:
        encoder = Backbone(backbone, backbone_arguments, input_shape, mean, std)
        images = encoder.images
        x = encoder.at_stride(stride)
    else:
        refuse_backbone_settings(backbone_arguments=backbone_arguments, mean=mean, std=std)
        images = keras.Input(tuple(input_shape), name="images")
        pixels = layers.Concatenate(name="as_rgb")([images] * 3) if input_shape[-1] == 1 else images
        x = vgg16_features(pixels, stages=stages, width=width, batch_norm=batch_norm)[stride]

    for level in reversed(range(stages)):
        channels = width * 2 ** min(level, _MAX_DOUBLINGS)
        x = conv_bn(x, channels, 3, activation=decoder_activation, name=f"head_level{level}")
        if level > 0:
            x = layers.UpSampling2D(name=f"head_level{level}_up")(x)

    small_logits = layers.Conv2D(num_classes, 3, padding="same", dtype="float32", name=HEAD)(x)
    logits = layers.UpSampling2D(interpolation="bilinear", dtype="float32", name="head_enlarge")(small_logits)
    model = keras.Model(images, logits, name=name)
    if backbone:
        encoder.load_weights(model, weights)
    else:
        size = {"input_shape": pixels.shape[1:], "width": width, "batch_norm": batch_norm}
        load_backbone(model, weights, functools.partial(VGG16, **size, features_only=True))
    return model if include_top else without_top(model, images, x)
