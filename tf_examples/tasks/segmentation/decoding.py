"""Decodes pictures and NumPy files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from tf_examples.data import images
from tf_examples.data.deep_images import HEADER_BYTES, BadImage, check_size, may_be_deep
from tf_examples.data.pixel_range import Levels, PixelRule, levels_of
from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation.colours import pack

_IMAGE_ERRORS = (BadImage, OSError, ValueError, SyntaxError, EOFError, RuntimeError)
# Pictures in these formats have 8 bits, unless their header says otherwise.
_USUAL_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp")


@contextlib.contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turn a failure to decode a file into a UsageError that names it."""
    try:
        yield
    except UsageError:
        raise
    except BadImage as error:
        raise UsageError(f"{path} {error}") from error
    except _IMAGE_ERRORS as error:
        raise UsageError(f"{path} cannot be read: {error}") from error


def is_array_name(name: str) -> bool:
    """Return whether a file of this name holds a NumPy array."""
    return name.lower().endswith(".npy")


def count_pages(path: Path) -> int:
    """Return the number of images in a TIFF stack, or 1 for any other file."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return 1
    import tifffile

    with naming_errors(path), path.open("rb") as file:
        is_tiff = file.read(2) in (b"II", b"MM")
        file.seek(0)
        return len(tifffile.TiffFile(file).pages) if is_tiff else 1


def read_array(path: Path) -> np.ndarray:
    """Return the numbers of a NumPy file, which have two or three axes."""
    with naming_errors(path):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if array.ndim not in (2, 3) or array.dtype.kind not in "biuf" or array.size == 0:
            raise ValueError(f"it is {array.dtype} {list(array.shape)}; expected numbers with two or three axes")
        check_size(array.shape[0], array.size // array.shape[0])
        return np.array(array)


def read_values(path: Path, page: int = 0) -> np.ndarray:
    """Return the values that an image stores, [height, width, 3], in its own type."""
    if not is_array_name(path.name):
        with naming_errors(path):
            return images.decode_values(path.read_bytes(), page)
    array = np.atleast_3d(read_array(path))
    if array.shape[2] > 4:
        array = np.moveaxis(array, 0, -1)
    if array.shape[2] not in (1, 3):
        raise UsageError(f"{path} has {array.shape[2]} channels; an image should have one or three")
    return images.three_channels(array)


def read_channels(paths: Sequence[Path], page: int = 0) -> np.ndarray:
    """Return the values of an image that is one file, or a grey file for each of up to three channels."""
    pictures = [read_values(path, page) for path in paths]
    if len(pictures) == 1:
        return pictures[0]
    if len(pictures) > 3 or len({picture.shape for picture in pictures}) > 1:
        raise UsageError(f"{paths[0]}: the channels of an image should be at most three files of one size")
    return np.stack([pictures[min(channel, len(pictures) - 1)][..., 0] for channel in range(3)], -1)


def image_levels(path: Path, page: int = 0) -> Levels:
    """Measure an image's values, without decoding one that plainly has 8 bits."""
    with naming_errors(path), path.open("rb") as file:
        if path.suffix.lower() in _USUAL_SUFFIXES and not may_be_deep(file.read(HEADER_BYTES)):
            return Levels()
    return levels_of(read_values(path, page))


def to_pixels(values: np.ndarray, rule: PixelRule) -> np.ndarray:
    """Return an image's values as uint8, [height, width, 3], or [height, width, 1] if all of it is grey."""
    pixels = rule.apply(values)
    return pixels[..., :1] if _is_grey(pixels) else pixels


def read_mask(path: Path, page: int = 0) -> np.ndarray:
    """Return what one mask stores, [height, width]: grey levels, palette indices, or colours as 0xRRGGBB."""
    with naming_errors(path), path.open("rb") as file:
        image, _ = open_page(file, page)
    if image.mode == "1":
        image = image.convert("L")
    if len(image.getbands()) == 1:
        return np.asarray(image).astype(np.int64)
    pixels = np.asarray(image.convert("RGB"))
    return pixels[..., 0] if _is_grey(pixels) else pack(pixels)


def open_page(file: IO[bytes], page: int) -> tuple[Image.Image, str | None]:
    """Return one upright picture of a file, and Pillow's name for the file's format."""
    image = images.open_image(file)
    image.seek(page)
    return ImageOps.exif_transpose(image), image.format


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels == pixels[..., :1]).all())
