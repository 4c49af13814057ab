"""What every reader of boxes gives, and masks in their several forms."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tf_examples.errors import import_extra


class Thing(NamedTuple):
    """One annotated object."""

    # Left, top, right and bottom, in pixels.
    box: tuple[float, ...]
    category: int | str
    crowd: bool = False
    area: float | None = None
    # COCO's `segmentation`, as JSON.
    outline: bytes = b""


class Picture(NamedTuple):
    name: int | str
    path: Path
    # The width and height that the annotation was made at, where it says.
    size: tuple[int, int] | None
    things: list[Thing]
    # Where its record starts, if `path` is a TFRecord file.
    offset: int = -1


# The name of each category, and the pictures. A reader may go on adding categories while the pictures are read.
Annotations = tuple[dict[Any, str], Iterable[Picture]]


class Split(NamedTuple):
    # Everything that `read` depends on.
    files: list[Path]
    read: Callable[[], Annotations]


def mask_tools() -> Any:
    return import_extra("pycocotools.mask", "detection")


def run_lengths(outline: bytes, width: int, height: int) -> dict[str, Any]:
    """Compressed RLE, from polygons or from either form of RLE. Raises ValueError if the outline is malformed."""
    tools, shape = mask_tools(), json.loads(outline)
    if isinstance(shape, list):
        polygons = [np.array(polygon, float) for polygon in shape if len(polygon) >= 6]
        if any(
            each.ndim != 1 or len(each) % 2 or not np.abs(each).max() < 10 * max(width, height) for each in polygons
        ):
            raise ValueError("a polygon should be pairs of coordinates near its image")
        if polygons:
            return tools.merge(tools.frPyObjects([each.tolist() for each in polygons], height, width))
        shape = {"size": [height, width], "counts": [height * width]}
    if list(shape["size"]) != [height, width]:
        raise ValueError(f"its mask is {shape['size'][1]} x {shape['size'][0]}, and its image {width} x {height}")
    if isinstance(counts := shape["counts"], list):
        if sum(counts) != width * height or min(counts) < 0:
            raise ValueError("its mask's runs do not add up to its image")
        return tools.frPyObjects(shape, height, width)
    # pycocotools trusts the runs, and would write past the end of its mask.
    if _total_of_runs(counts) != width * height:
        raise ValueError("its mask's runs do not add up to its image")
    return {"size": [height, width], "counts": counts}


def _total_of_runs(text: str) -> int:
    """Five bits to a character, with a sign. From the fourth on, a run is given against the one two before."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            runs.append(value - (bool(code & 16) << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return sum(runs) if min(runs, default=-1) >= 0 and not shift else -1


def encoded(mask: np.ndarray) -> dict[str, Any]:
    """As JSON can hold it."""
    runs = mask_tools().encode(np.asfortranarray(mask, np.uint8))
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def outline_of_png(png: bytes) -> bytes:
    return json.dumps(encoded(np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]).convert("L")) > 0)).encode()
