"""Decides what the four numbers of a file's boxes mean, since converters often write them in another format's way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np

from tf_examples.errors import UsageError

BoxFormat = Literal["xywh", "xyxy", "cxcywh", "relative_xywh", "relative_xyxy", "relative_cxcywh"]

_RELATIVE = "relative_"
_MEANINGS = {
    "xywh": "left, top, width and height",
    "xyxy": "left, top, right and bottom",
    "cxcywh": "the centre, width and height",
}
# A box fits if it overshoots its image by no more than this share of a side and this many pixels.
_OVERSHOOT_SHARE = 0.01
_OVERSHOOT_PIXELS = 1.5
# So many boxes, or so small a share of them, are slips of the hand. They are clipped.
_TOLERATED_MISFITS = 2
_TOLERATED_SHARE = 0.05
# From so many misfits on, or so large a share, it is no accident that another format fits.
_TELLING_MISFITS = 10
_TELLING_SHARE = 0.25
# What must hold for the data as a whole must hold for this share of its boxes.
_NEARLY_ALL = 0.98
_LARGEST_RELATIVE_VALUE = 1.5
_MATCHING_SHARE_OF_SIDE = 0.1


@dataclass(frozen=True)
class BoxEvidence:
    """The n boxes of a split as they are written, with all else that says where they are.

    Attributes:
        values: The four numbers of each, [n, 4].
        sizes: The (width, height) of each one's image, [n, 2].
        areas: The area that the file states for each, or NaN, [n].
        spans: The corners of the box around each one's polygons, or NaN, [n, 4].
    """

    values: np.ndarray
    sizes: np.ndarray
    areas: np.ndarray
    spans: np.ndarray


def is_relative(box_format: BoxFormat) -> bool:
    """Return whether the numbers are shares of the image's sides, and not pixels."""
    return box_format.startswith(_RELATIVE)


def as_corners(values: np.ndarray, sizes: np.ndarray, box_format: BoxFormat) -> np.ndarray:
    """Turn [n, 4] numbers into left, top, right and bottom in pixels. `sizes` are (width, height), [n, 2]."""
    if is_relative(box_format):
        values = values * np.tile(sizes, 2)
    first = values[:, :2]
    second = values[:, 2:]
    layout = box_format.removeprefix(_RELATIVE)
    if layout == "xywh":
        return np.hstack([first, first + second])
    if layout == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return values


def decide_format(boxes: BoxEvidence, stated: BoxFormat, likeliest: BoxFormat | None, where: object) -> BoxFormat:
    """Return the format that the file's author meant.

    Args:
        boxes: The split's boxes.
        stated: The format that files of this kind should have.
        likeliest: The format of the training split, if that was another. A small split may not show its own.
        where: The file, for the message.

    Raises:
        UsageError: Many boxes do not fit their images, and the data does not decide why.
    """
    count = len(boxes.values)
    if count == 0:
        return stated
    are_shares = (np.abs(boxes.values) < _LARGEST_RELATIVE_VALUE).all(1).mean() >= _NEARLY_ALL
    prefix = _RELATIVE if are_shares else ""
    usual = cast(BoxFormat, prefix + stated)
    formats = [cast(BoxFormat, prefix + layout) for layout in _MEANINGS]
    corners = {name: as_corners(boxes.values, boxes.sizes, name) for name in formats}

    witnessed = _format_by_polygons(corners, boxes.spans) or _format_by_areas(corners, boxes.areas, usual)
    if witnessed:
        return witnessed
    misfits = {name: _count_misfits(corners[name], boxes.sizes) for name in formats}
    fitting = [name for name in formats if misfits[name] <= (1 - _NEARLY_ALL) * count]
    if likeliest is not None and likeliest in fitting and misfits[likeliest] <= misfits[usual]:
        return likeliest
    if misfits[usual] <= _TOLERATED_MISFITS:
        return usual
    flawless = [name for name in formats if misfits[name] == 0]
    is_few = misfits[usual] <= _TOLERATED_SHARE * count
    others = flawless if is_few else fitting
    if len(others) == 1 and (misfits[usual] >= _TELLING_MISFITS or misfits[usual] >= _TELLING_SHARE * count):
        return others[0]
    if is_few:
        return usual
    raise UsageError(_refusal(where, usual, misfits[usual], count, fitting))


def _count_misfits(corners: np.ndarray, sizes: np.ndarray) -> int:
    room = _OVERSHOOT_SHARE * sizes + _OVERSHOOT_PIXELS
    start = corners[:, :2]
    end = corners[:, 2:]
    return int(((start < -room) | (end > sizes + room) | (end < start)).any(1).sum())


def _format_by_polygons(corners: dict[BoxFormat, np.ndarray], spans: np.ndarray) -> BoxFormat | None:
    """The only format in which most boxes lie around their own polygons."""
    known = ~np.isnan(spans[:, 0])
    if not known.any():
        return None
    spans = spans[known]
    room = _MATCHING_SHARE_OF_SIDE * np.tile(spans[:, 2:] - spans[:, :2], 2) + _OVERSHOOT_PIXELS
    matching = [name for name, boxes in corners.items() if (abs(boxes[known] - spans) <= room).all(1).mean() > 0.5]
    return matching[0] if len(matching) == 1 else None


def _format_by_areas(corners: dict[BoxFormat, np.ndarray], areas: np.ndarray, usual: BoxFormat) -> BoxFormat | None:
    """Corners, if the stated areas are theirs. An area that is the product of the last two numbers says nothing."""
    known = ~np.isnan(areas)
    if not known.any():
        return None
    agrees = {}
    for name, boxes in corners.items():
        box_areas = np.prod(boxes[known, 2:] - boxes[known, :2], axis=1)
        agrees[name] = np.isclose(box_areas, areas[known], rtol=0.01).mean() >= _NEARLY_ALL
    others = [name for name in corners if agrees[name] and name.endswith("xyxy")]
    return others[0] if others and not agrees[usual] else None


def _refusal(where: object, usual: BoxFormat, misfits: int, count: int, fitting: Sequence[BoxFormat]) -> str:
    message = f"{where}: {misfits:,} of {count:,} boxes do not fit their images as {_meaning(usual)}"
    for name in fitting:
        message += f"; they may be {_meaning(name)} (--set data.box_format={name})"
    if not fitting:
        message += ", nor in another usual format, so the images may have been resized since they were annotated"
    return f"{message}; to clip them as they are, give --set data.box_format={usual}"


def _meaning(box_format: BoxFormat) -> str:
    return _MEANINGS[box_format.removeprefix(_RELATIVE)]
