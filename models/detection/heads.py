"""The heads that predict a class and a box for each anchor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import keras
from keras import KerasTensor, layers

from .anchors import Anchors
from .pyramids import Pyramid, batch_norm

# An untrained class head gives every class this probability, so that the many background anchors do not swamp the loss.
_PRIOR_PROBABILITY = 0.01


class ConvolutionFactory(Protocol):
    """Makes a 3 x 3 convolution that can be applied to several feature maps, which then share its weights."""

    def __call__(
        self, filters: int, name: str, *, bias_initializer: Any = ..., dtype: str | None = ...
    ) -> Callable[[KerasTensor], KerasTensor]: ...


def head_convolution(
    filters: int, name: str, *, activation: str | None = None, bias_initializer: Any = "zeros", dtype: str | None = None
) -> layers.Conv2D:
    """Return a 3 x 3 convolution whose weights start small, as those of a detector's heads do."""
    return layers.Conv2D(
        filters,
        3,
        padding="same",
        activation=activation,
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        bias_initializer=bias_initializer,
        dtype=dtype,
        name=name,
    )


def shared_heads(
    pyramid: Pyramid,
    *,
    anchors_per_cell: int,
    num_classes: int,
    depth: int,
    convolution: ConvolutionFactory,
    activation: str,
) -> tuple[list[KerasTensor], list[KerasTensor]]:
    """Apply RetinaNet's class head and box head to every level of a pyramid.

    Args:
        pyramid: The features, with the same number of channels on every level.
        anchors_per_cell: How many anchors each cell of a feature map has.
        num_classes: The number of classes. There is none for the background.
        depth: The hidden convolutions of each head.
        convolution: Makes each convolution.
        activation: Follows each hidden convolution.

    Returns:
        The float32 class maps and box maps, each a list with one map for each level.
    """
    prior_logit = keras.initializers.Constant(-math.log(1 / _PRIOR_PROBABILITY - 1))
    hidden = _hidden_layers(pyramid, depth, convolution, activation, "head_class")
    to_logits = convolution(
        anchors_per_cell * num_classes, "head_logits", bias_initializer=prior_logit, dtype="float32"
    )
    class_maps = [to_logits(x) for x in hidden.values()]

    hidden = _hidden_layers(pyramid, depth, convolution, activation, "head_box")
    to_deltas = convolution(anchors_per_cell * 4, "head_deltas", dtype="float32")
    box_maps = [to_deltas(x) for x in hidden.values()]
    return class_maps, box_maps


def _hidden_layers(
    pyramid: Pyramid, depth: int, convolution: ConvolutionFactory, activation: str, name: str
) -> Pyramid:
    """The levels share each convolution, and each has its own batch norm."""
    maps = dict(pyramid)
    width = maps[min(maps)].shape[-1]
    for number in range(depth):
        shared = convolution(width, f"{name}{number}")
        for level in pyramid:
            x = batch_norm(shared(maps[level]), f"{name}{number}_level{level}")
            maps[level] = layers.Activation(activation)(x)
    return maps


def anchor_outputs(
    anchors: Anchors, class_maps: list[KerasTensor], box_maps: list[KerasTensor]
) -> dict[str, KerasTensor]:
    """Return the outputs that every detector has: `logits` and `deltas`, with a row for each anchor."""
    logits, deltas = anchors([class_maps, box_maps])
    return {"logits": logits, "deltas": deltas}
