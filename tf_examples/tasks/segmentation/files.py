"""Writes predicted masks in the values of the training masks, and overlays to look at."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tf_examples.data.image_files import image_files
from tf_examples.errors import UsageError
from tf_examples.files import written_aside
from tf_examples.tasks.segmentation.readers import formats
from tf_examples.tasks.segmentation.readers.layouts import by_modality, is_mask_name, stem_of, volume_files
from tf_examples.tasks.shared.pictures import class_colours, write_png
from tf_examples.tasks.shared.prediction import output_names


def overlay(image: np.ndarray, classes: np.ndarray, plain_background: bool) -> np.ndarray:
    """Of a picture, or of a volume's middle slice."""
    if image.ndim == 4:
        image, classes = image[:, :, image.shape[2] // 2, :1] * 50.0 + 128, classes[:, :, image.shape[2] // 2]
    tinted = (image + class_colours(int(classes.max()) + 1)[classes] * 1.0) / 2
    return np.where((classes < plain_background)[..., None], image, tinted).clip(0, 255).astype(np.uint8)


def predict_files(
    segment: Callable[[np.ndarray, Path], np.ndarray],
    inputs: Sequence[Path],
    output: Path,
    values: list[int],
    volumes: bool,
) -> list[Path]:
    """Returns a mask's path for each picture, page or volume."""
    paths: list[Path] = []
    for given in inputs:
        found = [p for p in volume_files(given) if not is_mask_name(stem_of(p))] if volumes else image_files(given)
        if given.is_dir() and not found:
            raise UsageError(f"--input: no {'NIfTI volumes' if volumes else 'images'} were found in {given}")
        paths += found if given.is_dir() else [given]
    cases, written = by_modality(paths), []
    for name, files in zip(
        output_names([path.with_name(stem_of(path)) for path in cases]), cases.values(), strict=True
    ):
        if volumes:
            original, path = formats.open_nifti(files[0])[0], output / f"{name}.mask.nii.gz"
            mask = np.array(values, np.int16)[segment(formats.read_volume(files), files[0])]
            saved = type(original)(mask, original.affine, original.header)
            saved.set_data_dtype(np.int16)
            with written_aside(path) as scratch:
                saved.to_filename(scratch)
            written.append(path)
            continue
        for page in range(pages := formats.count_pages(files[0])):
            picture, stem = formats.read_picture(files[0], page), f"{name}.{page + 1}" if pages > 1 else name
            classes = segment(picture, files[0])
            mask = np.array(values)[classes]
            pixels = mask if max(values) < 256 else mask[..., None] >> [16, 8, 0] & 255
            written.append(write_png(output / f"{stem}.mask.png", Image.fromarray(pixels.astype(np.uint8))))
            write_png(output / f"{stem}.overlay.png", overlay(picture, classes, len(values) < 4))
    return written
