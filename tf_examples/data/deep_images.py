"""Decodes the PNG and TIFF files that have more than 8 bits a sample. Pillow would drop bits, or refuse them."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

MAX_PIXELS = 200_000_000
MAX_BANDS = 4
# So much of a file tells whether it may be deep.
HEADER_BYTES = 32

_PNG_START = b"\x89PNG\r\n\x1a\n"
# Where a PNG's header has its size and its bits a sample.
_PNG_WIDTH = slice(16, 20)
_PNG_HEIGHT = slice(20, 24)
_PNG_BITS = slice(24, 25)
# Either byte order, of TIFF and of BigTIFF.
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# The photometric interpretations whose samples are brightness. The others, such as a palette, are left to Pillow.
_GREY_OR_RGB = (0, 1, 2)
_ORIENTATION_TAG = 274
_GDAL_NO_DATA_TAG = 42113


class BadImage(Exception):
    """A file is no usable image. The message continues a sentence that starts with the file's name."""


def check_size(width: int, height: int) -> None:
    """Raise BadImage if a picture is too large to decode."""
    if width * height > MAX_PIXELS:
        raise BadImage(f"is {width} x {height}, larger than the limit of {MAX_PIXELS // 1_000_000} megapixels")


def may_be_deep(header: bytes) -> bool:
    """Return whether a file that starts with these bytes is a 16-bit PNG, or any TIFF."""
    return header.startswith(_TIFF_STARTS) or (header.startswith(_PNG_START) and header[_PNG_BITS] == b"\x10")


def decode_deep(encoded: bytes, page: int = 0) -> tuple[np.ndarray, int | None] | None:
    """Decode a file if it is a deep PNG or TIFF. Raises BadImage.

    Returns:
        Its values, [height, width, bands], and a TIFF's EXIF orientation. None for any other file.
    """
    if not may_be_deep(encoded):
        return None
    try:
        if encoded.startswith(_PNG_START):
            return _decode_png(encoded), None
        return _decode_tiff(encoded, page)
    except BadImage:
        raise
    except Exception as error:
        # Each codec has an error class of its own, and a damaged directory can fail in any way.
        raise BadImage(f"is damaged: {error}") from error


def _decode_png(encoded: bytes) -> np.ndarray:
    import imagecodecs

    check_size(int.from_bytes(encoded[_PNG_WIDTH], "big"), int.from_bytes(encoded[_PNG_HEIGHT], "big"))
    return np.atleast_3d(imagecodecs.png_decode(encoded))


def _decode_tiff(encoded: bytes, page_number: int) -> tuple[np.ndarray, int] | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(encoded)) as tiff:
        page: Any = tiff.pages[page_number]
        if page.dtype in (np.uint8, np.bool_) or page.photometric not in _GREY_OR_RGB:
            return None
        check_size(page.imagewidth, page.imagelength)
        if page.samplesperpixel > MAX_BANDS:
            raise BadImage(f"has {page.samplesperpixel} bands; save the one or the three that the model should see")
        if page.imagedepth > 1 or page.dtype.kind not in "iuf":
            raise BadImage(f"holds {page.dtype} values in the shape {list(page.shape)}, which is no picture")
        values = page.asarray(maxworkers=1)
        if page.axes.startswith("S"):
            values = np.moveaxis(values, 0, -1)
        no_data = page.tags.valueof(_GDAL_NO_DATA_TAG)
        if no_data is not None and values.dtype.kind == "f":
            values = np.where(values == float(no_data), np.nan, values)
        return np.atleast_3d(values), int(page.tags.valueof(_ORIENTATION_TAG, 1))
