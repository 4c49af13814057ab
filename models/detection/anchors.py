"""The anchors of a detector, and the layer that lines its predictions up with them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..registry import serializable

# The name of every detector's `Anchors` layer.
ANCHORS_LAYER = "anchors"

# A (width, height) for each anchor of one cell of a feature map.
AnchorShapes = Sequence[Sequence[float]]

# A square, a wide and a tall anchor, as factors of (width, height).
SQUARE_WIDE_TALL = ((1.0, 1.0), (1.4, 0.7), (0.7, 1.4))


def pyramid_anchor_shapes(
    strides: Sequence[int], size: float, scales_per_octave: int, aspects: AnchorShapes
) -> list[AnchorShapes]:
    """Return the anchor shapes of each level of a feature pyramid, in pixels.

    Args:
        strides: The stride of each level.
        size: The side of a level's smallest anchor, in strides.
        scales_per_octave: How many sizes a level has, from `size` up to but not including twice that.
        aspects: The factors of (width, height) that are applied to each size.
    """
    sides = [size * 2 ** (step / scales_per_octave) for step in range(scales_per_octave)]
    levels: list[AnchorShapes] = []
    for stride in strides:
        shapes = []
        for side in sides:
            for width_factor, height_factor in aspects:
                shapes.append((stride * side * width_factor, stride * side * height_factor))
        levels.append(shapes)
    return levels


def _anchor_grid(rows: int, columns: int, stride: float, shapes: AnchorShapes) -> np.ndarray:
    """Return the anchors of one feature map, [rows * columns * shapes, 4], row by row."""
    y, x = np.mgrid[:rows, :columns]
    cells = np.stack([x.ravel(), y.ravel()], axis=1)
    centres = (cells[:, None] + 0.5) * stride
    half_sides = np.array(shapes) / 2
    return np.concatenate([centres - half_sides, centres + half_sides], -1).reshape(-1, 4)


@serializable
class Anchors(keras.Layer):
    """Flattens the maps of a detector's heads to one row for each anchor, and knows where those anchors lie.

    It takes `[class_maps, box_maps]`, each a list with a [batch, rows, columns, channels] map for each level. It
    returns `logits`, [batch, anchors, classes], and `deltas`, [batch, anchors, 4].

    Args:
        strides: The stride of each level, in pixels.
        shapes: The anchor shapes of each level, in pixels.
        scales: The scales of the box coding; see `boxes.encode`.
        background: Whether the first class is the background, so that scores are a softmax and not sigmoids.

    Attributes:
        boxes: Once the layer is built, every anchor as (left, top, right, bottom), [anchors, 4].
        counts: Once the layer is built, the number of anchors on each level.
    """

    def __init__(
        self,
        strides: Sequence[float],
        shapes: Sequence[AnchorShapes],
        scales: Sequence[float] = (1, 1, 1, 1),
        background: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        self.strides = list(strides)
        self.shapes = [np.array(level).tolist() for level in shapes]
        self.scales = tuple(scales)
        self.background = background

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "strides": self.strides,
            "shapes": self.shapes,
            "scales": self.scales,
            "background": self.background,
        }

    def build(self, input_shape: Any) -> None:
        class_map_shapes, _ = input_shape
        levels = []
        for map_shape, stride, shapes in zip(class_map_shapes, self.strides, self.shapes, strict=True):
            _, rows, columns, _ = map_shape
            levels.append(_anchor_grid(rows, columns, stride, shapes))
        self.boxes = np.concatenate(levels).astype(np.float32)
        self.counts = tuple(len(level) for level in levels)

    def call(self, maps: Any) -> list[Any]:
        class_maps, box_maps = maps
        return [self._flatten(class_maps), self._flatten(box_maps)]

    def _flatten(self, maps: Sequence[Any]) -> Any:
        levels = []
        for feature_map, count in zip(maps, self.counts, strict=True):
            values_per_anchor = math.prod(feature_map.shape[1:]) // count
            levels.append(ops.reshape(feature_map, (-1, count, values_per_anchor)))
        return ops.concatenate(levels, 1)
