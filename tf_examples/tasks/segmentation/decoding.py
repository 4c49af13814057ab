"""Decodes images, masks and volumes."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from tf_examples.data import images
from tf_examples.errors import UsageError, import_extra

MAX_VOXELS = 1 << 30
# A colour is one mask value, 0xRRGGBB. These are the bits by which red, green and blue are shifted in it.
COLOUR_SHIFTS = np.array([16, 8, 0])

_IMAGE_ERRORS = (images.BadImage, OSError, ValueError, SyntaxError, EOFError)
_VOLUME_AXES = [0, 1, 2]
_VARIANCE_EPSILON = 1e-12


def count_pages(path: Path) -> int:
    """Return the number of images in a TIFF stack, or 1 for any other file."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return 1
    try:
        with path.open("rb") as file:
            image = images.open_image(file)
            return image.n_frames if isinstance(image, TiffImageFile) else 1
    except _IMAGE_ERRORS as error:
        raise _unreadable(path, error) from error


def read_image(path: Path, page: int = 0) -> np.ndarray:
    """Return an image as uint8, [height, width, 3], or [height, width, 1] if all of it is grey."""
    pixels = images.rgb_pixels(_open_page(path, page))
    return pixels[..., :1] if _is_grey(pixels) else pixels


def read_mask(path: Path, page: int = 0) -> np.ndarray:
    """Return a mask's values, [height, width] int64: grey levels, palette indices, or colours as 0xRRGGBB."""
    image = _open_page(path, page)
    if image.mode == "1":
        image = image.convert("L")
    if len(image.getbands()) == 1:
        return np.asarray(image).astype(np.int64)
    pixels = np.asarray(image.convert("RGB")).astype(np.int64)
    return pixels[..., 0] if _is_grey(pixels) else pixels @ (1 << COLOUR_SHIFTS)


def _open_page(path: Path, page: int) -> Image.Image:
    try:
        with path.open("rb") as file:
            image = images.open_image(file)
            image.seek(page)
            return ImageOps.exif_transpose(image)
    except _IMAGE_ERRORS as error:
        raise _unreadable(path, error) from error


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def _unreadable(path: Path, error: Exception) -> UsageError:
    if isinstance(error, images.BadImage):
        return UsageError(f"{path} {error}")
    return UsageError(f"{path} cannot be read: {error}")


def open_nifti(path: Path) -> tuple[Any, np.ndarray]:
    """Return a NIfTI file as nibabel's image, and its values as float32, which have three or four axes."""
    nibabel = import_extra("nibabel", "volumes")
    nibabel_errors = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError)
    try:
        volume = nibabel.load(path)
        if np.prod(volume.shape, dtype=float) > MAX_VOXELS or len(volume.shape) not in (3, 4):
            raise ValueError(f"it is {volume.shape}; expected three or four axes, and at most {MAX_VOXELS:,} values")
        values = np.asarray(volume.dataobj, np.float32)
        if not np.isfinite(values).all():
            raise ValueError(f"{np.sum(~np.isfinite(values))} of its values are not finite")
    except (OSError, ValueError, EOFError, zlib.error, *nibabel_errors) as error:
        raise _unreadable(path, error) from error
    return volume, values


def read_volume(paths: Sequence[Path]) -> np.ndarray:
    """Return a standardised volume, [x, y, z, modalities], from one file or from one for each modality."""
    modalities = []
    for path in paths:
        _, values = open_nifti(path)
        modalities.append(values.reshape(*values.shape[:3], -1))
    if len({values.shape[:3] for values in modalities}) > 1:
        raise UsageError(f"{paths[0]} and the other modalities of its case differ in size")
    return standardise(np.concatenate(modalities, -1)).numpy()


def read_volume_mask(path: Path) -> np.ndarray:
    """Return the values of a volume's mask, [x, y, z] int64."""
    _, values = open_nifti(path)
    if values.ndim == 4 and values.shape[3] == 1:
        values = values[..., 0]
    return np.round(values).astype(np.int64)


def standardise(volume: np.ndarray | tf.Tensor) -> tf.Tensor:
    """Give each modality of a float32 [x, y, z, modalities] volume the mean 0 and the deviation 1.

    Voxels that are 0 lie outside the body. They do not count, and they stay 0.
    """
    is_inside = tf.cast(volume != 0, tf.float32)
    count = tf.maximum(tf.reduce_sum(is_inside, _VOLUME_AXES), 1)
    mean = tf.reduce_sum(volume, _VOLUME_AXES) / count
    centred = (volume - mean) * is_inside
    variance = tf.reduce_sum(centred**2, _VOLUME_AXES) / count
    return centred * tf.math.rsqrt(variance + _VARIANCE_EPSILON)
