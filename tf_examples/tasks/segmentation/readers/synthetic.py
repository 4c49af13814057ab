"""Noise with a bright box to find, written as files so that it takes the same road as real data."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from tf_examples.data.cache import cached_folder
from tf_examples.errors import import_extra

_CASES = 20


def synthetic_folder(axes: int, cache_dir: Path) -> Path:
    def write(folder: Path) -> None:
        random = np.random.RandomState(0)
        for number in range(_CASES):
            mask = np.zeros(random.randint(*((40, 60) if axes == 2 else (10, 16)), axes), np.uint8)
            mask[
                tuple(slice(start, start + side // 2) for side in mask.shape for start in [random.randint(side // 2)])
            ] = 1
            for name, values in (("image", random.randint(1, 128, mask.shape, np.uint8) + 100 * mask), ("mask", mask)):
                if axes == 2:
                    Image.fromarray(values).save(folder / f"box{number}_{name}.png")
                else:
                    import_extra("nibabel", "volumes").Nifti1Image(values, np.eye(4)).to_filename(
                        folder / f"box{number}_{name}.nii"
                    )

    return cached_folder(cache_dir, f"synthetic-masks-1-{axes}", write)
