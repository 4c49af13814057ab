"""Decodes pictures, masks and volumes."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from PIL import Image, ImageOps

from tf_examples.data import images, tfrecords
from tf_examples.errors import UsageError, import_extra

MAX_VOXELS = 1 << 30
_BRATS_SHAPE = (240, 240, 155)
_DECODING_ERRORS = (images.BadImage, OSError, ValueError, SyntaxError, EOFError)


def is_volume_name(name: str) -> bool:
    return name.lower().endswith((".nii", ".nii.gz")) and not name.startswith(".")


def count_pages(path: Path) -> int:
    if path.suffix.lower() not in (".tif", ".tiff"):
        return 1
    try:
        with path.open("rb") as file:
            return getattr(images.open_image(file), "n_frames", 1)
    except _DECODING_ERRORS as error:
        raise _unreadable(path, error) from error


def _page(path: Path, page: int) -> Image.Image:
    try:
        with path.open("rb") as file:
            image = images.open_image(file)
            image.seek(page)
            return ImageOps.exif_transpose(image)
    except _DECODING_ERRORS as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> UsageError:
    return UsageError(f"{path} {error}" if isinstance(error, images.BadImage) else f"{path} cannot be read: {error}")


def read_picture(path: Path, page: int = 0) -> np.ndarray:
    """[height, width, 1 or 3] uint8."""
    pixels = images.rgb_pixels(_page(path, page))
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def read_mask(path: Path, page: int = 0) -> np.ndarray:
    """Grey values or palette indices, or colours as 0xRRGGBB."""
    image = _page(path, page)
    if len(image.getbands()) == 1:
        return np.asarray(image.convert("L") if image.mode == "1" else image).astype(np.int64)
    pixels = np.asarray(image.convert("RGB")).astype(np.int64)
    return pixels[..., 0] if (pixels == pixels[..., :1]).all() else pixels @ [1 << 16, 1 << 8, 1]


def open_nifti(path: Path) -> tuple[Any, np.ndarray]:
    nibabel = import_extra("nibabel", "volumes")
    try:
        volume = nibabel.load(path)
        if np.prod(volume.shape, dtype=float) > MAX_VOXELS or len(volume.shape) not in (3, 4):
            raise ValueError(f"it is {volume.shape}; expected three or four axes, and at most {MAX_VOXELS:,} values")
        values = np.asarray(volume.dataobj, np.float32)
        if not np.isfinite(values).all():
            raise ValueError(f"{np.sum(~np.isfinite(values))} of its values are not finite")
    except (
        OSError,
        ValueError,
        EOFError,
        zlib.error,
        nibabel.filebasedimages.ImageFileError,
        nibabel.spatialimages.HeaderDataError,
    ) as error:
        raise _unreadable(path, error) from error
    return volume, values


def read_volume(paths: Sequence[Path]) -> np.ndarray:
    """[x, y, z, channels], from one file or one for each channel."""
    parts = [open_nifti(path)[1] for path in paths]
    if len({part.shape[:3] for part in parts}) > 1:
        raise UsageError(f"{paths[0]} and the other modalities of its case differ in size")
    return standardised(np.concatenate([part.reshape(*part.shape[:3], -1) for part in parts], -1))


def read_volume_mask(path: Path) -> np.ndarray:
    values = open_nifti(path)[1]
    return np.round(values[..., 0] if values.ndim == 4 and values.shape[3] == 1 else values).astype(np.int64)


def standardised(volume: Any) -> Any:
    """Each channel, over the voxels that are not 0. Those stay 0. It takes arrays, and tensors in a graph."""
    inside = tf.cast(volume != 0, tf.float32)
    count = tf.maximum(tf.reduce_sum(inside, [0, 1, 2]), 1)
    centred = (volume - tf.reduce_sum(volume, [0, 1, 2]) / count) * inside
    result = centred * tf.math.rsqrt(tf.reduce_sum(centred**2, [0, 1, 2]) / count + 1e-12)
    return result.numpy() if isinstance(volume, np.ndarray) else result


def read_brats_record(path: Path, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """One of Habana's records."""
    try:
        features = tf.train.Example.FromString(
            tfrecords.read_record(str(path), tf.constant(offset, tf.int64)).numpy()
        ).features.feature
        volume, mask = (np.frombuffer(features[key].bytes_list.value[0], np.uint8) for key in ("X", "Y"))
        return standardised(volume.reshape(*_BRATS_SHAPE, 4).astype(np.float32)), mask.reshape(_BRATS_SHAPE)
    except (DecodeError, IndexError, ValueError) as error:
        raise UsageError(
            f"{path}: the record at byte {offset} should have X and Y of {_BRATS_SHAPE}: {error}"
        ) from error
