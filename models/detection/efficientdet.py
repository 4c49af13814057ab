"""EfficientDet (Tan et al., 2020): an EfficientNet, a bidirectional feature pyramid, and separable heads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..backbones import as_backbone, follows_checkpoint, refuse_backbone_settings, without_top
from ..convert.architecture import Architecture
from ..convert.backbone import load_backbone
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, normalize
from ..registry import Constructor, Weights, register, serializable
from ..vision.efficientnet import EfficientNet, efficientnet_levels
from ..vision.presets import renamed
from .anchors import ANCHORS_LAYER, SQUARE_WIDE_TALL, Anchors, pyramid_anchor_shapes
from .backbones import ClassifierBackbone
from .heads import anchor_outputs, shared_heads
from .pyramids import Pyramid, batch_norm, check_image_sides, named_by_stride, strides_of

_BOTTOM_LEVEL = 3
_LAST_BACKBONE_LEVEL = 5
_SCALES_PER_OCTAVE = 3
_FUSION_EPSILON = 1e-4


def _decided_by(classifier: Architecture) -> dict[str, Any]:
    """An EfficientNet sizes the detector's own backbone, and any other classifier takes its place."""
    decided = as_backbone(classifier)
    if classifier.family != "efficientnet" or "stages" in decided.get("backbone_arguments", {}):
        return decided
    return {key: value for key, value in classifier.arguments.items() if key in ("wider", "deeper", "mean", "std")}


@register("efficientdet_d0", "efficientdet")
@follows_checkpoint("efficientdet", _decided_by)
def EfficientDetD0(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (512, 512, 3),
    wider: float = 1.0,
    deeper: float = 1.0,
    top_level: int = 7,
    pyramid_width: int = 64,
    repeats: int = 3,
    head_depth: int = 3,
    anchor_size: float = 4,
    backbone: str | None = None,
    backbone_arguments: Mapping[str, Any] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    include_top: bool = True,
    name: str = "efficientdet",
) -> keras.Model:
    """Build EfficientDet. The defaults are those of D0, and D1 to D3 differ in nothing else.

    Args:
        num_classes: The number of classes. There is none for the background.
        weights: A run or weights file of this detector, or a classifier's checkpoint, which decides the backbone.
        input_shape: The fixed (height, width, channels) of the images. A pretrained stem is fitted to the channels.
        wider: Multiplies the EfficientNet's channels.
        deeper: Multiplies the EfficientNet's blocks.
        top_level: The pyramid's coarsest level, which has stride 2**top_level. Its finest is level 3.
        pyramid_width: The channels of the pyramid and the heads.
        repeats: How many BiFPN layers there are.
        head_depth: The hidden convolutions of each head.
        anchor_size: The side of each level's smallest anchor, in strides.
        backbone: A convolutional classifier, such as `resnet18`, in place of the EfficientNet.
        backbone_arguments: Further arguments of that classifier's constructor.
        mean: The mean of each colour, in 0..255. By default it is the checkpoint's, or the backbone's own.
        std: The standard deviation of each colour, likewise.
        include_top: Without the heads, the model returns its pyramid, as `stride8` and so on.
        name: The model's Keras name.

    Returns:
        A model from RGB in 0..255 to `logits`, [batch, anchors, num_classes], and `deltas`, [batch, anchors, 4].

    Example:
        >>> model = EfficientDetD0(num_classes=3)
        >>> boxes = Detector(model).detect(images)["boxes"]
    """
    if top_level < _BOTTOM_LEVEL:
        raise ValueError(f"top_level should be at least {_BOTTOM_LEVEL}")
    check_image_sides(input_shape, top_level)
    if backbone:
        encoder = ClassifierBackbone(backbone, backbone_arguments, input_shape, mean, std)
        images = encoder.images
        features = encoder.levels(_BOTTOM_LEVEL, min(top_level, _LAST_BACKBONE_LEVEL))
    else:
        refuse_backbone_settings(backbone_arguments=backbone_arguments)
        images = keras.Input(tuple(input_shape), name="images")
        features = efficientnet_levels(normalize(images, mean or IMAGENET_MEAN, std or IMAGENET_STD), wider, deeper)

    pyramid = _first_pyramid(features, top_level, pyramid_width)
    for repeat in range(repeats):
        pyramid = _bifpn_layer(pyramid, pyramid_width, f"head_bifpn{repeat}")
    class_maps, box_maps = shared_heads(
        pyramid,
        anchors_per_cell=_SCALES_PER_OCTAVE * len(SQUARE_WIDE_TALL),
        num_classes=num_classes,
        depth=head_depth,
        convolution=_separable_convolution,
        activation="swish",
    )

    strides = strides_of(pyramid)
    shapes = pyramid_anchor_shapes(strides, anchor_size, _SCALES_PER_OCTAVE, SQUARE_WIDE_TALL)
    anchors = Anchors(strides, shapes, name=ANCHORS_LAYER)
    model = keras.Model(images, anchor_outputs(anchors, class_maps, box_maps), name=name)
    if backbone:
        encoder.load_weights(model, weights)
    else:
        size = {"input_shape": input_shape, "wider": wider, "deeper": deeper}
        load_backbone(model, weights, functools.partial(EfficientNet, **size, features_only=True))
    return model if include_top else without_top(model, images, named_by_stride(strides, pyramid.values()))


def _preset(number: int, side: int, **size: Any) -> Constructor:
    """Register a larger member, which is D0 with other defaults."""
    constructor = functools.partial(EfficientDetD0, input_shape=(side, side, 3), **size)
    constructor.__doc__ = f"Build EfficientDet-D{number}, on EfficientNet-B{number}. See `EfficientDetD0`."
    return register(f"efficientdet_d{number}")(renamed(constructor, f"EfficientDetD{number}"))


# EfficientDet-D1, on EfficientNet-B1, for 640 px. It takes the arguments of `EfficientDetD0`.
EfficientDetD1 = _preset(1, 640, wider=1.0, deeper=1.1, pyramid_width=88, repeats=4, head_depth=3)
# EfficientDet-D2, on EfficientNet-B2, for 768 px. It takes the arguments of `EfficientDetD0`.
EfficientDetD2 = _preset(2, 768, wider=1.1, deeper=1.2, pyramid_width=112, repeats=5, head_depth=3)
# EfficientDet-D3, on EfficientNet-B3, for 896 px. It takes the arguments of `EfficientDetD0`.
EfficientDetD3 = _preset(3, 896, wider=1.2, deeper=1.4, pyramid_width=160, repeats=6, head_depth=4)


def _first_pyramid(features: Pyramid, top_level: int, width: int) -> Pyramid:
    """The backbone's levels, continued by pooling up to `top_level`."""
    pyramid = dict(features)
    for level in range(max(features) + 1, top_level + 1):
        pyramid[level] = _downsample(_project(pyramid[level - 1], width, f"head_level{level}"))
    return {level: pyramid[level] for level in range(_BOTTOM_LEVEL, top_level + 1)}


def _bifpn_layer(pyramid: Pyramid, width: int, name: str) -> Pyramid:
    """Pass features from the coarsest level down to the finest, and then back up."""
    bottom = min(pyramid)
    top = max(pyramid)

    top_down = {top: pyramid[top]}
    for level in reversed(range(bottom, top)):
        above = layers.UpSampling2D()(top_down[level + 1])
        top_down[level] = _fuse([pyramid[level], above], width, f"{name}_down{level}")

    bottom_up = {bottom: top_down[bottom]}
    for level in range(bottom + 1, top + 1):
        inputs = [pyramid[level]]
        if level < top:
            inputs.append(top_down[level])
        inputs.append(_downsample(bottom_up[level - 1]))
        bottom_up[level] = _fuse(inputs, width, f"{name}_up{level}")
    return bottom_up


def _fuse(inputs: Sequence[KerasTensor], width: int, name: str) -> KerasTensor:
    """One node of the BiFPN."""
    projected = [_project(x, width, f"{name}_fit{number}") for number, x in enumerate(inputs)]
    x = WeightedSum(name=f"{name}_sum")(projected)
    x = layers.Activation("swish")(x)
    x = _separable_convolution(width, name)(x)
    return batch_norm(x, name)


def _project(x: KerasTensor, width: int, name: str) -> KerasTensor:
    if x.shape[-1] == width:
        return x
    return batch_norm(layers.Conv2D(width, 1, name=name)(x), name)


def _downsample(x: KerasTensor) -> KerasTensor:
    return layers.MaxPooling2D(3, 2, "same")(x)


def _separable_convolution(
    filters: int, name: str, *, bias_initializer: Any = "zeros", dtype: str | None = None
) -> Callable[[KerasTensor], KerasTensor]:
    initializer = keras.initializers.RandomNormal(stddev=1 / 3)
    depthwise = layers.DepthwiseConv2D(
        3, padding="same", use_bias=False, depthwise_initializer=initializer, name=f"{name}_each"
    )
    pointwise = layers.Conv2D(filters, 1, bias_initializer=bias_initializer, dtype=dtype, name=name)

    def apply(x: KerasTensor) -> KerasTensor:
        return pointwise(depthwise(x))

    return apply


@serializable
class WeightedSum(keras.Layer):
    """EfficientDet's fast normalised fusion: a mean of tensors, with learned weights that are never negative."""

    def build(self, input_shape: Any) -> None:
        self.shares = self.add_weight((len(input_shape),), "ones", name="shares")

    def call(self, inputs: list[Any]) -> Any:
        shares = ops.relu(self.shares)
        shares = shares / (ops.sum(shares) + _FUSION_EPSILON)
        total = inputs[0] * shares[0]
        for number in range(1, len(inputs)):
            total = total + inputs[number] * shares[number]
        return total
