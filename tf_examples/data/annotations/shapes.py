"""What people draw in annotation tools, in one form for all of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

# Left, top, right and bottom.
Box = tuple[float, float, float, float]

_ELLIPSE_CORNERS = 64


@dataclass(frozen=True)
class Patch:
    """A painted mask, which covers a rectangle of its picture.

    Attributes:
        left: The rectangle's first column.
        top: Its first row.
        width: Its width.
        runs: The lengths of the runs of unpainted and painted pixels in turn, row by row, starting with unpainted.
    """

    left: int
    top: int
    width: int
    runs: np.ndarray

    def pixels(self) -> np.ndarray:
        """Return the rectangle as [rows, width] booleans."""
        is_painted = np.arange(len(self.runs)) % 2 == 1
        return np.repeat(is_painted, self.runs).reshape(-1, self.width)


@dataclass(frozen=True)
class Shape:
    """One drawn shape that has an area. It is a plain box if it has neither a polygon nor a patch.

    Attributes:
        label: The name of its class.
        box: What it spans.
        polygon: Its outline, [corners, 2] as (x, y). Circles, ellipses and turned boxes have one too.
        patch: Its painted mask.
        group: Shapes of one label and one group are parts of one object.
    """

    label: str
    box: Box
    polygon: np.ndarray | None = None
    patch: Patch | None = None
    group: str | None = None

    @property
    def is_box(self) -> bool:
        """Whether it is a plain, upright box."""
        return self.polygon is None and self.patch is None

    def outline(self) -> np.ndarray:
        """Return its polygon, or else the corners of its box, [corners, 2]."""
        return box_corners(self.box) if self.polygon is None else self.polygon

    def scaled(self, width: int, height: int) -> Shape:
        """Return a shape in pixels, from one whose coordinates are shares of its picture's sides, as YOLO's are."""
        left, top, right, bottom = self.box
        polygon = None if self.polygon is None else self.polygon * (width, height)
        return Shape(self.label, (left * width, top * height, right * width, bottom * height), polygon)

    def mask(self, width: int, height: int) -> np.ndarray:
        """Return the pixels that it covers in a picture of this size, as [height, width] booleans."""
        if self.patch is None:
            return _pixels_inside(self.outline(), width, height)
        canvas = Image.new("1", (width, height))
        canvas.paste(Image.fromarray(self.patch.pixels()), (self.patch.left, self.patch.top))
        return np.asarray(canvas)


def _pixels_inside(outline: np.ndarray, width: int, height: int) -> np.ndarray:
    """The pixels whose centres lie inside. Pillow would paint the far edges too, which makes a shape too large."""
    # A pixel is inside if the outline crosses its row an odd number of times to its left.
    crossings = np.zeros((height, width + 1), bool)
    corners = (outline - 0.5).tolist()
    for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
        (x0, y0), (x1, y1) = (start, end) if start[1] < end[1] else (end, start)
        rows = np.arange(min(max(math.ceil(y0), 0), height), max(min(math.ceil(y1), height), 0))
        if len(rows):
            columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0))
            crossings[rows, columns.clip(0, width).astype(int)] ^= True
    crossed = crossings.any(axis=1)
    crossings[crossed] = np.logical_xor.accumulate(crossings[crossed], axis=1)
    return crossings[:, :width]


@dataclass(frozen=True)
class Drawing:
    """The shapes on one picture.

    Attributes:
        name: The picture's name in the data set.
        path: The picture's file. If that is missing, the place where it should be.
        size: The (width, height) that it was annotated at, if the file says.
        shapes: From the lowest to the topmost.
        without_area: How many points, lines and the like were left out of `shapes`.
        subset: The split that the tool put it in, if any.
        is_embedded: Whether `path` is a LabelMe file that holds the picture. See `labelme.embedded_picture`.
    """

    name: str
    path: Path
    size: tuple[int, int] | None
    shapes: list[Shape] = field(default_factory=list)
    without_area: int = 0
    subset: str = ""
    is_embedded: bool = False


def polygon_shape(label: str, points: np.ndarray, group: str | None = None) -> Shape:
    """Return the shape with these [corners, 2] points. Raises ValueError if one is not finite."""
    return Shape(label, span_of(points), points, group=group)


def span_of(points: np.ndarray) -> Box:
    """Return the smallest box around [n, 2] points. Raises ValueError if one is not finite."""
    if not np.isfinite(points).all():
        raise ValueError("a coordinate is not a finite number")
    left, top = points.min(0).tolist()
    right, bottom = points.max(0).tolist()
    return left, top, right, bottom


def box_corners(box: Sequence[float]) -> np.ndarray:
    """Return a box's corners in turn, [4, 2]."""
    left, top, right, bottom = box
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def ellipse_points(centre: Sequence[float], radii: Sequence[float]) -> np.ndarray:
    """Return a polygon that follows an upright ellipse, [corners, 2]."""
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_CORNERS, endpoint=False)
    return np.add(centre, np.stack([np.cos(angles), np.sin(angles)], 1) * radii)


def turned(points: np.ndarray, degrees: float) -> np.ndarray:
    """Turn [n, 2] points clockwise, as seen in the picture, about their mean."""
    cosine = math.cos(math.radians(degrees))
    sine = math.sin(math.radians(degrees))
    centre = points.mean(0)
    return centre + (points - centre) @ np.array([[cosine, sine], [-sine, cosine]])
