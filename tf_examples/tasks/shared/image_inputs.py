"""Finds and reads the images that a predictor is given, as files or as arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageOps

from tf_examples.console import progress_bar, say
from tf_examples.data import images
from tf_examples.data.image_files import count_passed_over, list_folder
from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, PixelRule
from tf_examples.errors import UsageError

T = TypeVar("T")


def find_images(inputs: Sequence[Path], flag: str = "--input") -> list[Path]:
    """Return each named file, and the images at any depth in each named folder, once each.

    Args:
        inputs: Files and folders.
        flag: The flag that named them, for messages.
    """
    found: list[Path] = []
    for path in inputs:
        files, others = list_folder(path) if path.is_dir() else ([path], [])
        if not files:
            raise UsageError(f"{flag}: no images were found in {path}")
        found += files
        for reason, count in count_passed_over(others).items():
            say(f"{path}: {count:,} {reason}")
    return list(dict.fromkeys(found))


def read_images(
    paths: Sequence[Path], skip_bad: bool, prepare: Callable[[np.ndarray], T], rule: PixelRule = EACH_PICTURE_ALONE
) -> Iterator[tuple[Path, T]]:
    """Read image files on several threads, for `Predictor.predict_files`.

    Args:
        paths: The files.
        skip_bad: Whether bad files are a warning and not an error. They are named together, once all have been tried.
        prepare: Is called on each image's upright pixels, [height, width, 3] uint8, on the thread that read them.
        rule: The run's rule for pictures of more than 8 bits.

    Yields:
        Each good file's path, and what `prepare` made of it, in the order of `paths`.
    """

    def read(path: Path) -> T | images.BadImage:
        try:
            pixels = _read_file(path, rule)
        except images.BadImage as problem:
            return problem
        return prepare(pixels)

    problems = []
    with progress_bar(len(paths), "predicting", "image") as bar:
        for path, result in zip(paths, images.in_parallel(read, paths), strict=True):
            bar.update()
            if isinstance(result, images.BadImage):
                problems.append(f"{path} {result}")
            elif skip_bad or not problems:
                yield path, result
    images.report_bad(problems, skip_bad)


def is_path(value: Any) -> bool:
    """Return whether an input of `Predictor.predict` names a file."""
    return isinstance(value, str | os.PathLike)


def load_image(value: Any, position: int, dtype: type = np.uint8, rule: PixelRule = EACH_PICTURE_ALONE) -> np.ndarray:
    """Turn one input of `Predictor.predict` into upright RGB pixels.

    Args:
        value: A path, a Pillow image, or an array of grey, RGB or RGBA pixels, [height, width(, channels)].
        position: Its place in the list of inputs, for messages.
        dtype: `np.uint8`, for which an array must lie in 0..255, or `np.float32`, which keeps its values.
        rule: The run's rule for pictures of more than 8 bits. If the run was trained on such pictures, it applies to
            arrays of their kind too.

    Returns:
        [height, width, 3] pixels of that type.

    Example:
        >>> [load_image(value, position) for position, value in enumerate(require_list(inputs))]
    """
    if is_path(value):
        try:
            return _read_file(Path(value), rule).astype(dtype)
        except images.BadImage as problem:
            raise UsageError(f"input {position}: {os.fspath(value)} {problem}") from problem
    if isinstance(value, Image.Image):
        return images.rgb_pixels(ImageOps.exif_transpose(value), rule).astype(dtype)
    pixels = _as_rgb(numeric_array(value, position), position)
    if rule.has_range_for(pixels):
        pixels = rule.apply(pixels)
    if dtype is np.uint8 and pixels.dtype != np.uint8:
        if pixels.min() < 0 or pixels.max() > 255:
            raise UsageError(f"input {position}: pixels should lie in 0..255, not {pixels.min()}..{pixels.max()}")
        pixels = np.rint(pixels)
    return pixels.astype(dtype)


def numeric_array(value: Any, position: int) -> np.ndarray:
    """Return one input of `Predictor.predict` as an array of finite numbers, or refuse it by its position."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise UsageError(f"input {position}: its rows differ in length") from error
    if array.dtype.kind not in "biuf":
        raise UsageError(f"input {position}: this {type(value).__name__} is not an array of numbers")
    if not np.isfinite(array).all():
        raise UsageError(f"input {position}: some of its values are not finite")
    return array


def _as_rgb(pixels: np.ndarray, position: int) -> np.ndarray:
    shape = list(pixels.shape)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or pixels.size == 0:
        raise UsageError(f"input {position}: an image should be [height, width, channels], not {shape}")
    return images.three_channels(pixels)


def _read_file(path: Path, rule: PixelRule) -> np.ndarray:
    try:
        with path.open("rb") as file:
            images.check(file)
        return images.decode_with_pillow(path.read_bytes(), rule)
    except (OSError, ValueError, SyntaxError) as error:
        raise images.BadImage(f"cannot be read: {error}") from error
