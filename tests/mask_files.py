"""Writes small data sets of images and volumes with masks."""

from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

# 20 x 24, in three stripes. Each image is this times 100.
MASK = np.repeat([[0] * 14 + [1] * 6 + [2] * 4], 20, 0).astype(np.uint8)
AFFINE = np.array([[0, 2.0, 0, 5], [-1, 0, 0, 7], [0, 0, 3, 9], [0, 0, 0, 1]])


def write_image(path, *pages):
    """Each page is an array or a Pillow image. Several make a TIFF stack."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    first, *others = [page if isinstance(page, Image.Image) else Image.fromarray(page) for page in pages]
    if others:
        first.save(path, save_all=True, append_images=others)
    else:
        first.save(path)


def write_pairs(image_pattern, mask_pattern, mask=MASK):
    """Three pairs in data/, with their numbers in place of the patterns' braces."""
    for number in range(3):
        write_image(f"data/{image_pattern.format(number)}", MASK * 100)
        write_image(f"data/{mask_pattern.format(number)}", mask)


def write_brats():
    """Three cases in data/, as BraTS lays them out. Returns their mask."""
    labels = np.dstack([MASK * 2] * 9)
    for number in range(3):
        folder = Path(f"data/HGG/case_{number}")
        folder.mkdir(parents=True)
        nibabel.Nifti1Image(labels, AFFINE).to_filename(folder / f"{folder.name}_seg.nii.gz")
        for power, modality in enumerate(("t1", "t1ce", "t2", "flair"), 1):
            volume = (labels**power + 1.0).astype(np.float32)
            nibabel.Nifti1Image(volume, AFFINE).to_filename(folder / f"{folder.name}_{modality}.nii.gz")
    return labels
