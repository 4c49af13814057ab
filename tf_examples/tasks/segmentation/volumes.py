"""Reads NIfTI volumes, brings them to the orientation and spacing of a run, and takes predictions back."""

from __future__ import annotations

import itertools
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from pydantic import BaseModel
from scipy import ndimage

from tf_examples.data.source import identity_of
from tf_examples.errors import UsageError, import_extra

MAX_VOXELS = 1 << 30

_VOLUME_AXES = [0, 1, 2]
_VARIANCE_EPSILON = 1e-12
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_SPACING_DIGITS = 6


class Grid(BaseModel, frozen=True):
    """The voxels that a model sees.

    Attributes:
        orientation: The direction in which each axis runs, such as `RAS` for right, anterior and superior.
        spacing: The size of a voxel along each of these axes, in millimetres.
    """

    orientation: str
    spacing: list[float]


class Scan:
    """The files of one volume, seen on a grid.

    Args:
        paths: One NIfTI file, or one for each modality.
        grid: What to bring them to. With None, voxels stay as they are stored.

    Attributes:
        reference: The first file, as nibabel's image. Predictions get its geometry.
    """

    def __init__(self, paths: Sequence[Path], grid: Grid | None) -> None:
        self._paths = paths
        self._grid = grid
        self.reference = _open(paths[0])
        self._sides = self._oriented_sides = self.reference.shape[:3]
        if grid:
            turn = _turn(self.reference, grid.orientation)
            self._oriented_sides = tuple(np.array(self._sides)[np.argsort(turn[:, 0])])
            extent = _spacing(self.reference, grid.orientation) * self._oriented_sides
            self._sides = tuple(np.maximum(1, np.rint(extent / grid.spacing)).astype(int))
            if np.prod(self._sides, dtype=float) > MAX_VOXELS:
                raise UsageError(
                    f"{paths[0]} would have more than {MAX_VOXELS:,} voxels of {grid.spacing} mm; see data.spacing"
                )

    def read(self) -> tuple[np.ndarray, int]:
        """Return the standardised volume, [x, y, z, modalities], and a hash of its values in any orientation."""
        modalities: list[np.ndarray] = []
        hashes = []
        for path in self._paths:
            values = self._oriented(path)
            if modalities and not self._grid and values.shape[:3] != self._sides:
                raise UsageError(f"{self._paths[0]} and the other modalities of its case differ in size")
            hashes.append(identity_of(np.sort(values, None), *_profiles(values)))
            for modality in np.moveaxis(standardise(values).numpy(), -1, 0):
                modalities.append(_resample(modality, self._sides, order=1))
        return np.stack(modalities, -1), identity_of(hashes)

    def read_mask(self, path: Path) -> np.ndarray:
        """Return the values of this volume's mask, [x, y, z]."""
        values = self._oriented(path)
        if values.shape[3] > 1:
            raise UsageError(f"{path} has {values.shape[3]} channels; a mask should have one value for each voxel")
        labels = np.round(values[..., 0]).astype(np.int32)
        return _resample(labels, self._sides, order=0) if self._grid else labels

    def restore(self, classes: np.ndarray) -> np.ndarray:
        """Take the class of each voxel of the grid back to the voxels of the first file."""
        if not self._grid:
            return classes
        if classes.shape != self._oriented_sides:
            classes = _resample_classes(classes, self._oriented_sides)
        orientations = _nibabel().orientations
        on_grid = orientations.axcodes2ornt(self._grid.orientation)
        return orientations.apply_orientation(classes, orientations.ornt_transform(on_grid, _axes(self.reference)))

    def _oriented(self, path: Path) -> np.ndarray:
        """The values of one of the case's files, [x, y, z, channels], with the grid's axes."""
        volume = _open(path)
        values = _values(volume, path)
        if not self._grid:
            return values
        if not _cover_same_box(volume, self.reference):
            # Many programs save a mask without its image's geometry. Its voxels then lie as the image's do.
            if volume.shape[:3] != self.reference.shape[:3]:
                raise UsageError(f"{path} is {volume.shape[:3]}, and {self._paths[0]} {self.reference.shape[:3]}")
            volume = self.reference
        return _nibabel().orientations.apply_orientation(values, _turn(volume, self._grid.orientation))


def learn_grid(paths: Sequence[Path], spacing: Sequence[float] | None) -> Grid:
    """Return the commonest orientation of some NIfTI files, with `spacing` or else their median spacing."""
    volumes = [_open(path) for path in paths]
    codes = Counter("".join(_nibabel().orientations.ornt2axcodes(_axes(volume))) for volume in volumes)
    orientation = codes.most_common(1)[0][0]
    if spacing is None:
        spacings = [_spacing(volume, orientation) for volume in volumes]
        spacing = np.quantile(spacings, 0.5, axis=0, method="lower").round(_SPACING_DIGITS).tolist()
    return Grid(orientation=orientation, spacing=list(spacing))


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


def _nibabel() -> Any:
    return import_extra("nibabel", "volumes")


def _open(path: Path) -> Any:
    """Reads only the header."""
    nibabel = _nibabel()
    nibabel_errors = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError)
    try:
        volume = nibabel.load(path)
        if np.prod(volume.shape, dtype=float) > MAX_VOXELS or len(volume.shape) not in (3, 4, 5):
            raise ValueError(f"it is {volume.shape}; expected three or four axes, and at most {MAX_VOXELS:,} values")
    except (OSError, ValueError, EOFError, zlib.error, *nibabel_errors) as error:
        raise UsageError(f"{path} cannot be read: {error}") from error
    return volume


def _values(volume: Any, path: Path) -> np.ndarray:
    try:
        values = np.asarray(volume.dataobj, np.float32)
        if not np.isfinite(values).all():
            raise ValueError(f"{np.sum(~np.isfinite(values))} of its values are not finite")
    except (OSError, ValueError, TypeError, EOFError, zlib.error) as error:
        raise UsageError(f"{path} cannot be read: {error}") from error
    return values.reshape(*values.shape[:3], -1)


def _profiles(values: np.ndarray) -> list[bytes]:
    """Tell apart volumes that have the same values in other places, in a way that no flip or swap of axes changes."""
    bits = np.ascontiguousarray(values).view(np.uint32)
    profiles = []
    for axis in _VOLUME_AXES:
        sums = bits.sum(tuple(other for other in range(4) if other != axis), np.uint64)
        profiles.append(min(sums.tobytes(), sums[::-1].tobytes()))
    return sorted(profiles)


def _axes(volume: Any) -> np.ndarray:
    """nibabel's orientation of a file: for each of its axes, the nearest axis of the body and its direction."""
    is_usable = np.isfinite(volume.affine).all() and np.linalg.matrix_rank(volume.affine[:3, :3]) == 3
    if not is_usable:
        raise UsageError(f"{volume.get_filename()} states no orientation; use --set data.spacing=as_stored")
    return _nibabel().orientations.io_orientation(volume.affine)


def _turn(volume: Any, orientation: str) -> np.ndarray:
    orientations = _nibabel().orientations
    return orientations.ornt_transform(_axes(volume), orientations.axcodes2ornt(orientation))


def _spacing(volume: Any, orientation: str) -> np.ndarray:
    """In millimetres, along the axes of `orientation`."""
    unit, _ = volume.header.get_xyzt_units()
    sizes = np.linalg.norm(volume.affine[:3, :3], axis=0) * _MILLIMETRES.get(unit, 1.0)
    return sizes[np.argsort(_turn(volume, orientation)[:, 0])]


def _cover_same_box(first: Any, second: Any) -> bool:
    """Whether two files fill the same part of the scanner's space, to within a voxel."""
    boxes = []
    voxel = 0.0
    for volume in (first, second):
        corners = np.array(list(itertools.product(*[(-0.5, side - 0.5) for side in volume.shape[:3]])))
        points = _nibabel().affines.apply_affine(volume.affine, corners)
        boxes.append([points.min(0), points.max(0)])
        voxel = max(voxel, np.linalg.norm(volume.affine[:3, :3], axis=0).max())
    return bool(np.allclose(boxes[0], boxes[1], rtol=0, atol=voxel))


def _resample(values: np.ndarray, sides: tuple[int, ...], order: int) -> np.ndarray:
    if values.shape == sides:
        return values
    return ndimage.zoom(values, np.divide(sides, values.shape), order=order, mode="nearest", grid_mode=True)


def _resample_classes(classes: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Each voxel gets the class that covers most of its surroundings, which leaves no steps in the outlines."""
    best_class = np.zeros(sides, np.uint8)
    best_share = np.zeros(sides, np.float32)
    for number in np.unique(classes):
        share = _resample((classes == number).astype(np.float32), sides, order=1)
        best_class[share > best_share] = number
        np.maximum(best_share, share, out=best_share)
    return best_class
