"""Feature pyramids, and the heads that run on each of their levels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..registry import serializable

# Level n has stride 2**n.
Pyramid = dict[int, KerasTensor]
# Takes the filters, a name and further options, and gives a function that every level can share.
Convolution = Callable[..., Callable[[KerasTensor], KerasTensor]]

_PRIOR = 0.01


def check_sides(shape: Sequence[int | None], level: int) -> None:
    if any(not side or side % (1 << level) for side in shape[:2]):
        raise ValueError(f"the image's sides should be multiples of {1 << level}")


def plain_convolution(filters: int, name: str, **options: Any) -> layers.Conv2D:
    initializer = keras.initializers.RandomNormal(stddev=0.01)
    return layers.Conv2D(filters, 3, padding="same", kernel_initializer=initializer, name=name, **options)


def separable_convolution(filters: int, name: str, **options: Any) -> Callable[[KerasTensor], KerasTensor]:
    spread = keras.initializers.RandomNormal(stddev=1 / 3)
    first = layers.DepthwiseConv2D(3, padding="same", use_bias=False, depthwise_initializer=spread, name=f"{name}_each")
    second = layers.Conv2D(filters, 1, name=name, **options)
    return lambda x: second(first(x))


def _norm(x: KerasTensor, name: str) -> KerasTensor:
    return layers.BatchNormalization(momentum=0.9, name=f"{name}_bn")(x)


def fpn(stages: Pyramid, levels: range, width: int, batch_norm: bool) -> Pyramid:
    """Lin et al., 2017. Levels past the backbone are strided convolutions, or without `batch_norm` every other cell."""
    pyramid, above = {}, None
    for level in sorted(set(levels) & set(stages), reverse=True):
        x = layers.Conv2D(width, 1, name=f"head_fpn{level}_lateral")(stages[level])
        above = x if above is None else layers.Add()([x, layers.UpSampling2D()(above)])
        pyramid[level] = layers.Conv2D(width, 3, padding="same", name=f"head_fpn{level}")(above)
    for level in range(max(stages) + 1, levels.stop):
        x = pyramid[level - 1] if level - 1 in stages else layers.ReLU()(pyramid[level - 1])
        halve = layers.Conv2D(width, 3, 2, "same", name=f"head_fpn{level}") if batch_norm else layers.MaxPooling2D(1, 2)
        pyramid[level] = halve(x)
    return {level: _norm(pyramid[level], f"head_fpn{level}") if batch_norm else pyramid[level] for level in levels}


@serializable
class WeightedSum(keras.Layer):
    """EfficientDet's fast normalised fusion."""

    def build(self, shapes: Any) -> None:
        self.shares = self.add_weight((len(shapes),), "ones", name="shares")

    def call(self, inputs: list[Any]) -> Any:
        shares = ops.relu(self.shares)
        shares = shares / (ops.sum(shares) + 1e-4)
        return sum((x * shares[place] for place, x in enumerate(inputs) if place), inputs[0] * shares[0])


def bifpn(stages: Pyramid, levels: range, width: int, repeats: int) -> Pyramid:
    """Tan et al., 2020."""

    def fitted(x: KerasTensor, name: str) -> KerasTensor:
        return x if x.shape[-1] == width else _norm(layers.Conv2D(width, 1, name=name)(x), name)

    def halved(x: KerasTensor) -> KerasTensor:
        return layers.MaxPooling2D(3, 2, "same")(x)

    def node(name: str, *inputs: KerasTensor) -> KerasTensor:
        x = WeightedSum(name=f"{name}_sum")([fitted(x, f"{name}_fit{place}") for place, x in enumerate(inputs)])
        return _norm(separable_convolution(width, name)(layers.Activation("swish")(x)), name)

    pyramid = dict(stages)
    for level in range(max(stages) + 1, levels.stop):
        pyramid[level] = halved(fitted(pyramid[level - 1], f"head_level{level}"))
    for repeat in range(repeats):
        inner = {levels[-1]: pyramid[levels[-1]]}
        for level in reversed(levels[:-1]):
            above = layers.UpSampling2D()(inner[level + 1])
            inner[level] = node(f"head_bifpn{repeat}_down{level}", pyramid[level], above)
        pyramid[levels[0]] = inner[levels[0]]
        for level in levels[1:]:
            own = [pyramid[level], inner[level]] if level != levels[-1] else [pyramid[level]]
            pyramid[level] = node(f"head_bifpn{repeat}_up{level}", *own, halved(pyramid[level - 1]))
    return {level: pyramid[level] for level in levels}


def dense_heads(
    pyramid: Pyramid, anchors: int, num_classes: int, depth: int, convolution: Convolution, activation: str
) -> list[list[KerasTensor]]:
    """The class maps and the box maps. Levels share the convolutions, and each has its own batch norm."""
    heads, rare = [], keras.initializers.Constant(-math.log(1 / _PRIOR - 1))
    for name, last, units, bias in (("class", "logits", num_classes, rare), ("box", "deltas", 4, "zeros")):
        maps = dict(pyramid)
        for number in range(depth):
            shared = convolution(maps[min(maps)].shape[-1], f"head_{name}{number}")
            maps = {level: _norm(shared(x), f"head_{name}{number}_level{level}") for level, x in maps.items()}
            maps = {level: layers.Activation(activation)(x) for level, x in maps.items()}
        shared = convolution(anchors * units, f"head_{last}", bias_initializer=bias, dtype="float32")
        heads.append([shared(x) for x in maps.values()])
    return heads
