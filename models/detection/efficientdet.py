"""EfficientDet (Tan et al., 2020): an EfficientNet, a bidirectional feature pyramid, and separable heads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..convert.vision import load_backbone
from ..layers.convolution import IMAGENET_MEAN, IMAGENET_STD, ImageShape, normalize
from ..registry import Weights, register, serializable
from ..vision.efficientnet import EfficientNet, efficientnet_levels
from .anchors import ANCHORS_LAYER, SQUARE_WIDE_TALL, Anchors, pyramid_anchor_shapes
from .heads import anchor_outputs, shared_heads
from .pyramids import Pyramid, batch_norm, check_image_sides, strides_of

_BOTTOM_LEVEL = 3
_SCALES_PER_OCTAVE = 3
_FUSION_EPSILON = 1e-4


@register("efficientdet_d0", "efficientdet")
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
) -> keras.Model:
    """Build EfficientDet. The defaults are those of D0, and D1 to D3 differ in nothing else.

    Args:
        num_classes: The number of classes. There is none for the background.
        weights: A detector's run or weights file, or keras.applications' EfficientNet file for the backbone.
        input_shape: The fixed (height, width, 3) of the images.
        wider: Multiplies the backbone's channels.
        deeper: Multiplies the backbone's blocks.
        top_level: The pyramid's coarsest level, which has stride 2**top_level. Its finest is level 3.
        pyramid_width: The channels of the pyramid and the heads.
        repeats: How many BiFPN layers there are.
        head_depth: The hidden convolutions of each head.
        anchor_size: The side of each level's smallest anchor, in strides.

    Returns:
        A model from RGB in 0..255 to `logits`, [batch, anchors, num_classes], and `deltas`, [batch, anchors, 4].

    Example:
        >>> model = EfficientDetD0(num_classes=3)
        >>> boxes = Detector(model).detect(images)["boxes"]
    """
    if top_level < _BOTTOM_LEVEL:
        raise ValueError(f"top_level should be at least {_BOTTOM_LEVEL}")
    check_image_sides(input_shape, top_level)
    images = keras.Input(tuple(input_shape), name="images")

    features = efficientnet_levels(normalize(images, IMAGENET_MEAN, IMAGENET_STD), wider, deeper)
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
    model = keras.Model(images, anchor_outputs(anchors, class_maps, box_maps), name="efficientdet")
    return load_backbone(model, weights, functools.partial(EfficientNet, wider=wider, deeper=deeper))


@register("efficientdet_d1")
def EfficientDetD1(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (640, 640, 3),
    wider: float = 1.0,
    deeper: float = 1.1,
    top_level: int = 7,
    pyramid_width: int = 88,
    repeats: int = 4,
    head_depth: int = 3,
    anchor_size: float = 4,
) -> keras.Model:
    """Build EfficientDet-D1, on EfficientNet-B1. `EfficientDetD0` describes the arguments and the outputs."""
    return EfficientDetD0(
        num_classes,
        weights,
        input_shape=input_shape,
        wider=wider,
        deeper=deeper,
        top_level=top_level,
        pyramid_width=pyramid_width,
        repeats=repeats,
        head_depth=head_depth,
        anchor_size=anchor_size,
    )


@register("efficientdet_d2")
def EfficientDetD2(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (768, 768, 3),
    wider: float = 1.1,
    deeper: float = 1.2,
    top_level: int = 7,
    pyramid_width: int = 112,
    repeats: int = 5,
    head_depth: int = 3,
    anchor_size: float = 4,
) -> keras.Model:
    """Build EfficientDet-D2, on EfficientNet-B2. `EfficientDetD0` describes the arguments and the outputs."""
    return EfficientDetD0(
        num_classes,
        weights,
        input_shape=input_shape,
        wider=wider,
        deeper=deeper,
        top_level=top_level,
        pyramid_width=pyramid_width,
        repeats=repeats,
        head_depth=head_depth,
        anchor_size=anchor_size,
    )


@register("efficientdet_d3")
def EfficientDetD3(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (896, 896, 3),
    wider: float = 1.2,
    deeper: float = 1.4,
    top_level: int = 7,
    pyramid_width: int = 160,
    repeats: int = 6,
    head_depth: int = 4,
    anchor_size: float = 4,
) -> keras.Model:
    """Build EfficientDet-D3, on EfficientNet-B3. `EfficientDetD0` describes the arguments and the outputs."""
    return EfficientDetD0(
        num_classes,
        weights,
        input_shape=input_shape,
        wider=wider,
        deeper=deeper,
        top_level=top_level,
        pyramid_width=pyramid_width,
        repeats=repeats,
        head_depth=head_depth,
        anchor_size=anchor_size,
    )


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
