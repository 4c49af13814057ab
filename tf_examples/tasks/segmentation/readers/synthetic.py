"""Noise with a bright box to find. It is written as files, so that it is read in the same way as real data."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from tf_examples.data.cache import cached_folder
from tf_examples.errors import import_extra

_CASES = 20
_IMAGE_SIDES = (40, 60)
_VOLUME_SIDES = (10, 16)
_BOX_BRIGHTNESS = 100


def synthetic_folder(axes: int, cache_dir: Path) -> Path:
    """Return a folder in the cache with images (2 axes) or volumes (3 axes) of various sizes, and their masks."""

    def write(folder: Path) -> None:
        random = np.random.RandomState(0)
        for number in range(_CASES):
            mask = _random_mask(axes, random)
            image = random.randint(1, 128, mask.shape, np.uint8) + _BOX_BRIGHTNESS * mask
            _save(image, folder / f"box{number}_image")
            _save(mask, folder / f"box{number}_mask")

    return cached_folder(cache_dir, f"synthetic-masks-1-{axes}", write)


def _random_mask(axes: int, random: np.random.RandomState) -> np.ndarray:
    """Zeros, with a box of ones that is half as long on each side."""
    least_side, greatest_side = _IMAGE_SIDES if axes == 2 else _VOLUME_SIDES
    mask = np.zeros(random.randint(least_side, greatest_side, axes), np.uint8)
    box = []
    for side in mask.shape:
        start = random.randint(side // 2)
        box.append(slice(start, start + side // 2))
    mask[tuple(box)] = 1
    return mask


def _save(values: np.ndarray, stem: Path) -> None:
    if values.ndim == 2:
        Image.fromarray(values).save(stem.with_suffix(".png"))
    else:
        nibabel = import_extra("nibabel", "volumes")
        nibabel.Nifti1Image(values, np.eye(4)).to_filename(stem.with_suffix(".nii"))
