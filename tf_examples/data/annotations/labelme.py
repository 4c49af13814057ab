"""LabelMe's JSON: one file for each picture, which may hold the picture too. AnyLabeling writes the same."""

from __future__ import annotations

import base64
import io
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.data import images
from tf_examples.data.annotations import shapes
from tf_examples.data.annotations.locate import PictureFinder, as_posix, mentions
from tf_examples.data.annotations.shapes import Drawing, Patch, Shape
from tf_examples.errors import UsageError
from tf_examples.files import read_text

MAX_BYTES = 1 << 28
# LabelMe's own converters give these two labels a meaning of their own.
IGNORE_LABEL = "__ignore__"
BACKGROUND_LABEL = "_background_"

_KEYS = re.compile(rb'"(imagePath|imageData|shape_type|shapes)"\s*:')
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_POLYGONS = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")


def is_labelme_json(path: Path) -> bool:
    """Return whether `path` is a file of LabelMe's."""
    return path.suffix.lower() == ".json" and mentions(path, _KEYS)


def read_labelme(path: Path, finder: PictureFinder) -> Drawing:
    """Read one file's rectangles, polygons, circles and masks. Raises a UsageError that names what is malformed.

    Args:
        path: The file.
        finder: One for all files of a data set.
    """
    text = read_text(path, MAX_BYTES)
    try:
        content = json.loads(text)
        drawn = [_shape(entry) for entry in content["shapes"]]
        width = int(content.get("imageWidth") or 0)
        height = int(content.get("imageHeight") or 0)
        stated = as_posix(content.get("imagePath") or f"{path.stem}.jpg")
    except KeyError as error:
        raise UsageError(f"{path} is not in LabelMe's format: it lacks {error}") from error
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError, OSError, images.BadImage) as error:
        raise UsageError(f"{path} is not in LabelMe's format: {error}") from error

    # Files are often renamed in pairs, which leaves `imagePath` pointing to nothing, or to another picture.
    picture = path.parent / stated
    if stated.stem != path.stem or not picture.is_file():
        picture = finder.find(path, path.stem) or picture
    if not picture.is_file():
        picture = finder.find(path, stated.stem) or picture
    is_embedded = not picture.is_file() and bool(content.get("imageData"))
    return Drawing(
        name=path.stem,
        path=path if is_embedded else picture,
        size=(width, height) if width and height else None,
        shapes=[shape for shape in drawn if shape is not None],
        without_area=sum(shape is None for shape in drawn),
        is_embedded=is_embedded,
    )


def embedded_picture(path: Path) -> bytes:
    """Return the image file that a LabelMe file holds as `imageData`. Raises ValueError if that is damaged."""
    return _from_base64(json.loads(read_text(path, MAX_BYTES))["imageData"])


def _from_base64(text: object) -> bytes:
    # Tools in a browser put `data:image/png;base64,` in front.
    return base64.b64decode(str(text).rpartition(",")[2])


def _shape(entry: Mapping[str, Any]) -> Shape | None:
    """None for what has no area."""
    kind = entry.get("shape_type") or "polygon"
    if kind in _WITHOUT_AREA or len(entry["points"]) < (3 if kind in _POLYGONS else 2):
        return None
    label = "" if entry["label"] is None else str(entry["label"]).strip()
    if not label:
        raise ValueError("a shape has no label")
    group = None if entry.get("group_id") in (None, "") else str(entry["group_id"])
    points = np.array([(float(x), float(y)) for x, y in entry["points"]])

    if kind in _POLYGONS:
        return shapes.polygon_shape(label, points, group)
    if kind == "rectangle":
        # It may have been dragged from any corner.
        return Shape(label, shapes.span_of(points), group=group)
    if kind == "circle":
        centre, on_rim = points.tolist()
        radius = math.dist(centre, on_rim)
        return shapes.polygon_shape(label, shapes.ellipse_points(centre, (radius, radius)), group)
    if kind == "mask":
        return _mask(label, points, entry["mask"], group)
    raise ValueError(f"the shape_type {kind!r} is unknown")


def _mask(label: str, points: np.ndarray, png: str, group: str | None) -> Shape:
    painted = np.asarray(images.open_image(io.BytesIO(_from_base64(png))).convert("L")) > 0
    height, width = painted.shape
    left, top, _, _ = map(int, shapes.span_of(points))
    changes = np.flatnonzero(np.diff(painted.ravel(), prepend=False))
    runs = np.diff(changes, prepend=0, append=painted.size)
    return Shape(label, (left, top, left + width, top + height), patch=Patch(left, top, width, runs), group=group)
