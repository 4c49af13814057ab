"""A colour as one number, 0xRRGGBB, so that it can be a mask's value."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

WHITE = 255
# A grey level times this is its colour.
GREY_STEP = 0x010101

_SHIFTS = np.array([16, 8, 0], np.int32)


def pack(pixels: npt.ArrayLike) -> np.ndarray:
    """Return [..., 3 or more] red, green and blue as colours, [...] int32."""
    channels = np.asarray(pixels, np.int32)
    return channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2]


def unpack(colours: npt.ArrayLike) -> np.ndarray:
    """Return colours as red, green and blue, [..., 3] int32."""
    return (np.asarray(colours, np.int32)[..., None] >> _SHIFTS) & WHITE
