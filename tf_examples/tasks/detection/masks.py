"""An object's mask in its several forms: polygons, run-length encoding (RLE), pixels, and a small crop over its box."""

from __future__ import annotations

import json
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from tf_examples.errors import import_extra

# COCO's compressed run-length encoding: `size`, as [height, width], and `counts`.
Rle = dict[str, Any]

# A polygon of fewer than three points has no area.
_LEAST_POLYGON_VALUES = 6
# pycocotools allocates by a polygon's length, so its points may lie only this many image sides away.
_FARTHEST_POINT = 10

# Compressed RLE writes each number in groups of five bits, one group a character, lowest first.
_FIRST_CHARACTER = ord("0")
_GROUP_BITS = 5
_VALUE_BITS = 0b011111
_SIGN_BIT = 0b010000
_MORE_BIT = 0b100000


def mask_tools() -> ModuleType:
    """Return `pycocotools.mask`, or raise a UsageError that names the extra which has it."""
    return import_extra("pycocotools.mask", "detection")


def encode_mask(mask: np.ndarray) -> Rle:
    """Turn [height, width] zeros and ones into compressed RLE, in a form that JSON can hold."""
    rle = mask_tools().encode(np.asfortranarray(mask, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def decode_mask(rle: Rle) -> np.ndarray:
    """Turn compressed RLE into [height, width] uint8 zeros and ones."""
    return mask_tools().decode(rle)


def parse_segmentation(segmentation: bytes, width: int, height: int) -> Rle:
    """Turn COCO's `segmentation` into compressed RLE.

    Args:
        segmentation: As JSON: a list of polygons, or RLE in either form.
        width: The image's width.
        height: The image's height.

    Raises:
        ValueError: If it is malformed, or does not fit the image.
    """
    parsed = json.loads(segmentation)
    if isinstance(parsed, list):
        return _from_polygons(parsed, width, height)
    return _from_runs(parsed, width, height)


def _from_polygons(coordinates: list[Any], width: int, height: int) -> Rle:
    polygons = []
    for values in coordinates:
        if len(values) < _LEAST_POLYGON_VALUES:
            continue
        polygon = np.array(values, float)
        is_pairs = polygon.ndim == 1 and len(polygon) % 2 == 0
        if not (is_pairs and np.abs(polygon).max() < _FARTHEST_POINT * max(width, height)):
            raise ValueError("a polygon should be pairs of coordinates near its image")
        polygons.append(polygon.tolist())
    if not polygons:
        return _from_runs({"size": [height, width], "counts": [height * width]}, width, height)
    tools = mask_tools()
    return tools.merge(tools.frPyObjects(polygons, height, width))


def _from_runs(rle: dict[str, Any], width: int, height: int) -> Rle:
    size = list(rle["size"])
    if size != [height, width]:
        raise ValueError(f"its mask is {size[1]} x {size[0]}, and its image {width} x {height}")
    counts = rle["counts"]
    is_compressed = not isinstance(counts, list)
    runs = _decompress(counts) if is_compressed else counts
    # pycocotools trusts the runs, and would write past the end of its mask.
    if sum(runs) != width * height or min(runs) < 0:
        raise ValueError("its mask's runs do not add up to its image")
    if is_compressed:
        return {"size": [height, width], "counts": counts}
    return mask_tools().frPyObjects(rle, height, width)


def _decompress(text: str) -> list[int]:
    """The run lengths that compressed RLE spells, or none if it stops in the middle of a number."""
    runs: list[int] = []
    value = 0
    shift = 0
    for character in text:
        group = ord(character) - _FIRST_CHARACTER
        value |= (group & _VALUE_BITS) << shift
        shift += _GROUP_BITS
        if group & _MORE_BIT:
            continue
        if group & _SIGN_BIT:
            value -= 1 << shift
        # From the fourth on, a run is written as its difference from the run two before.
        if len(runs) > 2:
            value += runs[-2]
        runs.append(value)
        value = 0
        shift = 0
    return runs if shift == 0 else []


def crop_mask(mask: np.ndarray, box: np.ndarray, size: int) -> np.ndarray:
    """Turn zeros and ones over an image into [size, size] values in 0..255 over `box`."""
    image = Image.fromarray(mask * 255)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, box.tolist()))


def paste_mask(mask: np.ndarray, box: np.ndarray, width: int, height: int) -> np.ndarray:
    """Turn square values in 0..255 over `box` into [height, width] booleans over the image."""
    whole = np.zeros((height, width), bool, order="F")
    start = np.maximum(0, np.floor(box[:2])).astype(int)
    end = np.minimum((width, height), np.ceil(box[2:])).astype(int)
    box_sides = box[2:] - box[:2]
    if not ((end > start).all() and (box_sides > 0).all()):
        return whole
    # The whole pixels that the box touches, in the small mask's coordinates.
    corners = (np.stack([start, end]) - box[:2]) / box_sides * len(mask)
    enlarged = Image.fromarray(mask).transform(
        (end - start).tolist(), Image.Transform.EXTENT, corners.ravel().tolist(), Image.Resampling.BILINEAR
    )
    whole[start[1] : end[1], start[0] : end[0]] = np.asarray(enlarged) > 127
    return whole
