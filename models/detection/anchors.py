"""The anchors of a detector, and the layer that lines its heads up with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..registry import serializable

# A (width, height) for each anchor of a cell.
Shapes = Sequence[Sequence[float]]


def pyramid_shapes(strides: Sequence[int], size: float, octaves: int, factors: Shapes) -> list[Shapes]:
    """`size` strides wide, in `octaves` steps up to twice that, each stretched by each of `factors`."""
    sides = [size * 2 ** (octave / octaves) for octave in range(octaves)]
    return [[(stride * side * w, stride * side * h) for side in sides for w, h in factors] for stride in strides]


@serializable
class Anchors(keras.Layer):
    """From each level's class map and box map, `logits` [batch, anchors, classes] and `deltas` [batch, anchors, 4].

    `scales` are those of the box coding. With `background`, the first class is that, and scores are a softmax.
    """

    def __init__(
        self,
        strides: Sequence[float],
        shapes: Sequence[Shapes],
        scales: Sequence[float] = (1, 1, 1, 1),
        background: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self._settings = {"strides": list(strides), "shapes": [np.array(each).tolist() for each in shapes]}
        self.scales, self.background = tuple(scales), background

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._settings, "scales": self.scales, "background": self.background}

    def build(self, maps: Any) -> None:
        levels = []
        for shape, stride, sides in zip(maps[0], self._settings["strides"], self._settings["shapes"], strict=True):
            centres = (np.mgrid[: shape[1], : shape[2]][::-1].reshape(2, -1).T[:, None] + 0.5) * stride
            half = np.array(sides) / 2
            levels.append(np.concatenate([centres - half, centres + half], -1).reshape(-1, 4))
        self.boxes, self.counts = np.concatenate(levels).astype(np.float32), tuple(map(len, levels))

    def call(self, maps: Any) -> list[Any]:
        def rows(level: Any, count: int) -> Any:
            return ops.reshape(level, (-1, count, int(np.prod(level.shape[1:])) // count))

        return [ops.concatenate(list(map(rows, head, self.counts)), 1) for head in maps]
