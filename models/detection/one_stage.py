"""SSD (Liu et al., 2016, as MLPerf has it), RetinaNet (Lin et al., 2017) and EfficientDet (Tan et al., 2020).

Each takes RGB in 0..255 at a fixed size, and gives `logits` and `deltas` with a row for each anchor.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import KerasTensor, layers

from ..layers.convolution import ImageShape, normalize
from ..registry import Constructor, Weights, register
from ..vision.efficientnet import EfficientNet, efficientnet_levels
from .anchors import Anchors, pyramid_shapes
from .backbones import finished, resnet_classifier, resnet_pyramid, scale_of
from .pyramids import bifpn, check_sides, dense_heads, fpn, plain_convolution, separable_convolution

STRETCHES = ((1.0, 1.0), (1.4, 0.7), (0.7, 1.4))
# Each further map's inner width, width and stride. At stride 1 the convolution is unpadded.
_SSD_EXTRAS = ((256, 512, 2), (256, 512, 2), (128, 256, 2), (128, 256, 1), (128, 256, 1))


def _model(images: KerasTensor, anchors: Anchors, heads: Any, name: str) -> keras.Model:
    return keras.Model(images, dict(zip(("logits", "deltas"), anchors(heads), strict=True)), name=name)


@register("ssd")
def SSD(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (300, 300, 3),
    backbone: str = "resnet34",
    width: int = 64,
    extras: Sequence[Sequence[int]] = _SSD_EXTRAS,
    strides: Sequence[float] = (8, 16, 32, 64, 100, 300),
    sizes: Sequence[float] = (21, 45, 99, 153, 207, 261, 315),
    widest_ratios: Sequence[int] = (2, 3, 3, 3, 2, 2),
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> keras.Model:
    """`strides`, `sizes` and `widest_ratios` have a value for each map, and `sizes` one more."""
    if not len(extras) + 1 == len(strides) == len(sizes) - 1 == len(widest_ratios):
        raise ValueError("n extras need n + 1 strides and widest_ratios, and n + 2 sizes")
    images, scale = keras.Input(tuple(input_shape), name="images"), scale_of(weights, mean, std)
    maps = [resnet_pyramid(images, backbone, width, scale, stages=3, last_stride=1)[4]]
    for number, (inner, outer, stride) in enumerate(extras):
        x = layers.Conv2D(inner, 1, activation="relu", name=f"head_extra{number}_1")(maps[-1])
        padding = "same" if stride > 1 else "valid"
        maps.append(layers.Conv2D(outer, 3, stride, padding, activation="relu", name=f"head_extra{number}_2")(x))
    shapes = []
    for side, larger, widest in zip(sizes, sizes[1:], widest_ratios, strict=False):
        roots = [ratio**power for ratio in range(2, widest + 1) for power in (0.5, -0.5)]
        shapes.append([(side, side), (math.sqrt(side * larger),) * 2, *((side * r, side / r) for r in roots)])
    heads = [
        [
            plain_convolution(len(shapes[n]) * units, f"head_map{n}_{name}", dtype="float32")(x)
            for n, x in enumerate(maps)
        ]
        for name, units in (("logits", num_classes + 1), ("deltas", 4))
    ]
    model = _model(images, Anchors(strides, shapes, (10, 10, 5, 5), background=True, name="anchors"), heads, "ssd")
    return finished(model, weights, resnet_classifier(backbone, width), scale)


@register("retinanet")
def RetinaNet(
    num_classes: int = 80,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (640, 640, 3),
    backbone: str = "resnet50",
    width: int = 64,
    top_level: int = 7,
    pyramid_width: int = 256,
    head_depth: int = 4,
    anchor_size: float = 4,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> keras.Model:
    """`anchor_size` is in strides."""
    check_sides(input_shape, min(5, top_level))
    images, scale = keras.Input(tuple(input_shape), name="images"), scale_of(weights, mean, std)
    stages = resnet_pyramid(images, backbone, width, scale, min(4, top_level - 1))
    pyramid = fpn(stages, range(3, top_level + 1), pyramid_width, batch_norm=True)
    strides, factors = [1 << level for level in pyramid], [(ratio**0.5, ratio**-0.5) for ratio in (0.5, 1, 2)]
    anchors = Anchors(strides, pyramid_shapes(strides, anchor_size, 3, factors), name="anchors")
    model = _model(
        images, anchors, dense_heads(pyramid, 9, num_classes, head_depth, plain_convolution, "relu"), "retinanet"
    )
    return finished(model, weights, resnet_classifier(backbone, width), scale)


def _efficientdet(number: int, side: int, factors: tuple[float, float], channels: int, *aliases: str) -> Constructor:
    def construct(
        num_classes: int = 80,
        weights: Weights = None,
        *,
        input_shape: ImageShape = (side, side, 3),
        wider: float = factors[0],
        deeper: float = factors[1],
        top_level: int = 7,
        pyramid_width: int = channels,
        repeats: int = 3 + number,
        head_depth: int = 3 + number // 3,
        anchor_size: float = 4,
    ) -> keras.Model:
        """`wider` and `deeper` scale the backbone. `anchor_size` is in strides."""
        check_sides(input_shape, top_level)
        images, levels = keras.Input(tuple(input_shape), name="images"), range(3, top_level + 1)
        stages = efficientnet_levels(normalize(images, **scale_of(None, None, None)), wider, deeper)
        pyramid, strides = bifpn(stages, levels, pyramid_width, repeats), [1 << level for level in levels]
        anchors = Anchors(strides, pyramid_shapes(strides, anchor_size, 3, STRETCHES), name="anchors")
        heads = dense_heads(pyramid, 9, num_classes, head_depth, separable_convolution, "swish")
        classifier = functools.partial(EfficientNet, wider=wider, deeper=deeper)
        return finished(_model(images, anchors, heads, "efficientdet"), weights, classifier, {})

    construct.__name__ = construct.__qualname__ = f"EfficientDetD{number}"
    return register(f"efficientdet_d{number}", *aliases)(construct)


EfficientDetD0 = _efficientdet(0, 512, (1.0, 1.0), 64, "efficientdet")
EfficientDetD1 = _efficientdet(1, 640, (1.0, 1.1), 88)
EfficientDetD2 = _efficientdet(2, 768, (1.1, 1.2), 112)
EfficientDetD3 = _efficientdet(3, 896, (1.2, 1.4), 160)
