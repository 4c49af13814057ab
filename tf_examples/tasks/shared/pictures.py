"""Draws and writes the pictures that tasks show their results in."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from tf_examples.files import written_aside

_FIRST_HUE = 0.62
# As a share of the colour wheel. Steps of this size never return to a hue, and keep neighbours far apart.
_GOLDEN_ANGLE = 0.382
_SATURATION = 0.9
_CELL_MARGIN = 2
_CAPTION_HEIGHT = 18
_CAPTIONED_COLUMNS = 4


def write_png(path: Path, picture: np.ndarray | Image.Image) -> Path:
    """Write a Pillow image or an array of pixels to `path`, whose folder is made if need be. Returns `path`."""
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture)
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_aside(path) as scratch:
        picture.save(scratch, "PNG")
    return path


def class_colours(count: int) -> np.ndarray:
    """Return an RGB colour for each class, [count, 3] uint8. There is always at least one."""
    colours = []
    for number in range(max(1, count)):
        hue = (_FIRST_HUE + _GOLDEN_ANGLE * number) % 1
        brightness = 0.7 if number % 3 == 2 else 1.0
        colours.append(colorsys.hsv_to_rgb(hue, _SATURATION, brightness))
    return (np.array(colours) * 255).astype(np.uint8)


def captioned_grid(pictures: Sequence[np.ndarray], captions: Sequence[str], cell: int = 192) -> Image.Image:
    """Lay pictures in 0..255 out in rows of four, each above a line of text."""
    columns = min(_CAPTIONED_COLUMNS, len(pictures))
    height = cell + _CAPTION_HEIGHT
    sheet = Image.new("RGB", (cell * columns, height * math.ceil(len(pictures) / columns)), "white")
    for number, (pixels, caption) in enumerate(zip(pictures, captions, strict=True)):
        tile = Image.new("RGB", (cell, height), "white")
        tile.paste(picture_grid([[pixels.astype(np.float32).clip(0, 255)]], cell))
        ImageDraw.Draw(tile).text((_CELL_MARGIN, cell), caption, fill="black")
        row, column = divmod(number, columns)
        sheet.paste(tile, (column * cell, row * height))
    return sheet


def picture_grid(rows: Sequence[Sequence[np.ndarray]], cell: int = 256) -> Image.Image:
    """Lay pictures out on a white sheet.

    Args:
        rows: The pictures of each row, as [height, width, 1 or 3] arrays in 0..255.
        cell: The side of the square that each is scaled to fit, in pixels.
    """
    grid = Image.new("RGB", (cell * len(rows[0]), cell * len(rows)), "white")
    room = cell - 2 * _CELL_MARGIN
    for row, pictures in enumerate(rows):
        for column, pixels in enumerate(pictures):
            rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8)
            fitted = ImageOps.contain(Image.fromarray(rgb), (room, room))
            grid.paste(fitted, (column * cell + _CELL_MARGIN, row * cell + _CELL_MARGIN))
    return grid
