"""Reads a mask file of any mode, and turns it into values by the rule of its data set."""

from __future__ import annotations

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from tf_examples.data.deep_images import decode_deep
from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation import decoding
from tf_examples.tasks.segmentation.colours import GREY_STEP, WHITE, pack, unpack
from tf_examples.tasks.segmentation.soft_edges import snap

MaskKind = Literal["index", "grey", "colour", "alpha", "each_file"]

_WHITE_OF_16_BITS = 65535
_LEVELS_PER_BYTE_LEVEL = 257
_MOST_VALUES_OF_HARD_MASK = 32
# Compression may tint a grey picture by this many levels.
_GREATEST_TINT = 8
_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF")
_LOSSY_WEBP_CHUNK = b"VP8 "
_LOSSLESS_WEBP_CHUNK = b"VP8L"
# Two masks of one image that share more than this of their joint area are two versions of one mask.
_GREATEST_OVERLAP_OF_PARTS = 0.5


@dataclass(frozen=True)
class StoredMask:
    """What a mask file holds. Each array is [height, width].

    Attributes:
        colours: Each pixel as 0xRRGGBB. None if the file holds numbers outside 0..255.
        numbers: Grey levels, palette indices or an array's numbers. None for a picture in true colour.
        alpha: The opacity, if any pixel is less than opaque.
        has_palette: Whether `numbers` are a palette's indices.
        is_lossy: Whether compression has changed its values.
    """

    colours: np.ndarray | None
    numbers: np.ndarray | None
    alpha: np.ndarray | None = None
    has_palette: bool = False
    is_lossy: bool = False

    def is_painted(self) -> np.ndarray:
        """Return which pixels are at least half as opaque as the most opaque one."""
        assert self.alpha is not None
        return self.alpha > self.alpha.max() // 2

    def appearance(self) -> np.ndarray:
        """Return the colours with black in place of what is transparent. Black paint becomes the darkest grey."""
        assert self.colours is not None
        if self.alpha is None:
            return self.colours
        is_alpha_unused = np.ptp(self.alpha) == 0 and np.ptp(self.colours) > 0
        if is_alpha_unused:
            return self.colours
        return np.where(self.is_painted(), np.where(self.colours == 0, GREY_STEP, self.colours), 0)

    def foreground(self) -> np.ndarray:
        """Return which pixels are set, in a mask that has only a background and a foreground."""
        if self.alpha is not None and np.ptp(self.alpha) > 0:
            return self.is_painted()
        levels = self.numbers if self.colours is None else unpack(self.appearance()).max(-1)
        assert levels is not None
        return levels > levels.max() // 2


class MaskCoding(BaseModel, frozen=True):
    """How all the mask files of a data set become values. It is stored with the run.

    Attributes:
        kind: What holds the class: a palette's `index`, the `grey` level, the `colour`, or `alpha`. With `each_file`,
            every file gives whichever of the first three it stores, as in runs of format 1.
        true_colours: Where masks have soft edges or were compressed, the colours that were meant, as 0xRRGGBB.
    """

    kind: MaskKind = "each_file"
    true_colours: list[int] = []

    def read(self, path: Path, page: int = 0) -> np.ndarray:
        """Return a mask's values, [height, width]."""
        if self.kind == "each_file":
            return decoding.read_mask(path, page)
        mask = open_mask(path, page)
        if self.kind == "alpha":
            return WHITE * (mask.foreground() if mask.alpha is None else mask.is_painted())
        if mask.colours is None or (self.kind == "index" and mask.numbers is not None):
            assert mask.numbers is not None
            return mask.numbers

        colours = mask.appearance()
        if self.true_colours:
            colours = snap(colours, self.true_colours)
        if self.kind == "colour":
            return colours
        if (colours % GREY_STEP).any():
            raise UsageError(f"{path} is in colour, and the classes are {self.kind} values; see data.mask_values")
        return colours // GREY_STEP


def open_mask(path: Path, page: int = 0) -> StoredMask:
    """Read a picture or a NumPy file as a mask."""
    if decoding.is_array_name(path.name):
        return _from_array(decoding.read_array(path), path)
    with decoding.naming_errors(path):
        encoded = path.read_bytes()
        deep = decode_deep(encoded, page)
        if deep is not None:
            return _from_array(deep[0], path)
        image, file_format = decoding.open_page(io.BytesIO(encoded), page)
        if image.mode.startswith(("I", "F")):
            return _from_array(np.asarray(image), path)
        pixels = np.asarray(image.convert("RGBA"))
    if image.mode == "P":
        return StoredMask(pack(pixels), np.asarray(image).astype(np.int32), _alpha_of(pixels), has_palette=True)
    is_lossy_webp = file_format == "WEBP" and _LOSSY_WEBP_CHUNK in encoded and _LOSSLESS_WEBP_CHUNK not in encoded
    return _from_pixels(pixels, is_lossy_webp or file_format in _LOSSY_FORMATS)


def join_parts(parts: list[tuple[str, np.ndarray, int]]) -> np.ndarray:
    """Make one mask of several, each given as its name, its foreground and its value. Smaller ones lie on top."""
    by_size = sorted(parts, key=lambda part: -np.count_nonzero(part[1]))
    first_name, first, _ = by_size[0]
    values = np.zeros(first.shape, np.int32)
    owners = np.full(first.shape, -1, np.int32)
    areas = []
    for number, (name, foreground, value) in enumerate(by_size):
        if foreground.shape != first.shape:
            raise UsageError(f"{name} and {first_name} differ in size")
        covered = owners[foreground]
        areas.append(len(covered))
        for other, shared in enumerate(np.bincount(covered[covered >= 0])):
            if shared > _GREATEST_OVERLAP_OF_PARTS * (areas[other] + len(covered) - shared):
                raise UsageError(f"{name} and {by_size[other][0]} are two versions of one mask; choose with --mask_dir")
        owners[foreground] = number
        values[foreground] = value
    return values


def _alpha_of(pixels: np.ndarray) -> np.ndarray | None:
    return pixels[..., 3] if pixels.shape[-1] == 4 and pixels[..., 3].min() < WHITE else None


def _from_pixels(pixels: np.ndarray, is_lossy: bool = False) -> StoredMask:
    red, green, blue = np.moveaxis(pixels[..., :3], -1, 0).astype(np.int32)
    tint = max(np.abs(red - green).max(), np.abs(blue - green).max())
    if tint <= (_GREATEST_TINT if is_lossy else 0):
        return StoredMask(green * GREY_STEP, green, _alpha_of(pixels), is_lossy=is_lossy)
    return StoredMask(pack(pixels), None, _alpha_of(pixels), is_lossy=is_lossy)


def _from_array(array: np.ndarray, path: Path) -> StoredMask:
    if not np.isfinite(array).all():
        raise UsageError(f"{path} holds values that are not finite")
    if array.ndim == 3 and array.shape[0] < min(array.shape[1:]) and array.shape[2] > 4:
        array = np.moveaxis(array, 0, -1)
    numbers = _whole_numbers(np.atleast_3d(array))
    bands = numbers.shape[-1]
    if bands > 1 and numbers.min() == 0 and (numbers.sum(-1) == 1).all():
        numbers = numbers.argmax(-1)[..., None]
    elif bands == 2:
        numbers = numbers[..., [0, 0, 0, 1]]
    elif bands == 3 and (numbers == numbers[..., :1]).all():
        numbers = numbers[..., :1]

    fits_a_byte = numbers.min() >= 0 and numbers.max() <= WHITE
    if numbers.shape[-1] == 1:
        return StoredMask(numbers[..., 0] * GREY_STEP if fits_a_byte else None, numbers[..., 0])
    if numbers.shape[-1] > 4 or not fits_a_byte:
        raise UsageError(f"{path} is {list(array.shape)}; a mask should hold numbers, colours or one-hot classes")
    return _from_pixels(numbers)


def _whole_numbers(array: np.ndarray) -> np.ndarray:
    """Shares of 1, and grey levels that were spread over 16 bits, become 0..255."""
    if array.dtype.kind == "f" and (array != np.rint(array)).any():
        array = np.rint(array * WHITE if array.max() <= 1 else array)
    numbers = array.astype(np.int64)
    highest = numbers.max()
    if WHITE < highest <= _WHITE_OF_16_BITS and numbers.min() >= 0:
        is_spread = not (numbers % _LEVELS_PER_BYTE_LEVEL).any()
        if is_spread or (highest == _WHITE_OF_16_BITS and len(np.unique(numbers)) > _MOST_VALUES_OF_HARD_MASK):
            return numbers // _LEVELS_PER_BYTE_LEVEL
    return numbers
