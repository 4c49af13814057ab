"""Checks the image files of a split once, and serves the good ones."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import tensorflow as tf

from tf_examples.console import progress_bar, say
from tf_examples.data import images
from tf_examples.data.cache import cached_arrays, stamp
from tf_examples.data.classification.labelled import Decoder, LabelledImages, ReadOptions
from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, Levels, PixelRule
from tf_examples.data.source import Arrays, Columns, Source, digest

BAD_IMAGES = "bad images"

# A good image's check, or what is wrong with a bad one.
Checked = images.ImageCheck | str


class IndexedSplit(NamedTuple):
    """One split after its images were checked.

    Attributes:
        source: The good images, or None if there is no such split.
        problems: What is wrong with each of the others.
        levels: The `Levels` of those that have more than 8 bits, [n, 5].
    """

    source: Source | None = None
    problems: Sequence[str] = ()
    levels: np.ndarray = np.zeros((0, len(Levels._fields)))


class _StoredImages(Columns):
    """Rows that say where an image is. An example is identified by the image's bytes."""

    def __init__(self, columns: Arrays, fingerprint: str, identities: np.ndarray) -> None:
        super().__init__(columns, fingerprint)
        self._identities = identities

    def identities(self) -> np.ndarray:
        return self._identities


def index_files(
    paths: Sequence[Path], labels: np.ndarray, cache_dir: Path, groups: np.ndarray | None = None
) -> IndexedSplit:
    """Check image files, unless the cache has their checks. `labels` (for `y`) and `groups` have a row for each."""
    if not paths:
        return IndexedSplit()
    checks = cached_arrays(cache_dir, f"image-files-2-{stamp(paths)}", lambda: _check_files(paths))
    return good_images({"path": np.array([os.fsencode(path) for path in paths], object), "y": labels}, checks, groups)


def good_images(columns: Arrays, checks: Arrays, groups: np.ndarray | None = None) -> IndexedSplit:
    """Return those rows of `columns` whose images are good. `checks` is what `as_arrays` made of all their checks."""
    good = checks["good"]
    rows = {key: column[good] for key, column in columns.items()}
    rows["native"] = checks["native"][good]
    fingerprint = digest(checks["checksum"][good], rows["y"])
    source = _StoredImages(rows, fingerprint, checks["identity"][good])
    source.groups = None if groups is None else groups[good]
    return IndexedSplit(source, checks["problems"].tolist(), checks["levels"])


def as_arrays(results: Iterable[Checked]) -> Arrays:
    """Return the checks of many images in the form in which they are cached."""
    bad = images.ImageCheck(native=False, checksum=0, identity=0, levels=Levels())
    listed = list(results)
    checks = [bad if isinstance(result, str) else result for result in listed]
    return {
        "native": np.array([check.native for check in checks], bool),
        "checksum": np.array([check.checksum for check in checks], np.uint32),
        "identity": np.array([check.identity for check in checks], np.uint64),
        "levels": deep_levels(check.levels for check in checks),
        "good": np.array([not isinstance(result, str) for result in listed], bool),
        "problems": np.array([result for result in listed if isinstance(result, str)], str),
    }


def deep_levels(levels: Iterable[Levels]) -> np.ndarray:
    """Return the levels of the pictures that have any, [n, 5]."""
    deep = [row for row in levels if not np.isnan(row.is_float)]
    return np.array(deep, np.float64).reshape(-1, len(Levels._fields))


def check_image(file: IO[bytes], name: str) -> Checked:
    """Check one image. A problem is a sentence that starts with `name`."""
    try:
        return images.check(file)
    except images.BadImage as problem:
        return f"{name} {problem}"


def _check_files(paths: Sequence[Path]) -> Arrays:
    say(f"checking {len(paths):,} images")
    checks = []
    with progress_bar(len(paths), "checking", "image") as bar:
        for check in images.in_parallel(_check_file, paths):
            checks.append(check)
            bar.update()
    return as_arrays(checks)


def _check_file(path: Path) -> Checked:
    try:
        with path.open("rb") as file:
            return check_image(file, str(path))
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}"


def decode_file(
    example: Mapping[str, tf.Tensor], window: images.Window | None = None, rule: PixelRule = EACH_PICTURE_ALONE
) -> tf.Tensor:
    """Decode a row of `index_files`, in a graph."""
    return images.decode(tf.io.read_file(example["path"]), example["native"], window, rule)


def labelled_images(
    train: IndexedSplit,
    evaluation: IndexedSplit,
    class_names: list[str],
    decode: Decoder,
    options: ReadOptions,
    skipped: Mapping[str, int],
) -> LabelledImages:
    """Put two splits together. Their bad images are an error, or are counted beside `skipped` if `options` say so."""
    problems = [*train.problems, *evaluation.problems]
    images.report_bad(problems, options.skip_bad)
    counts = {reason: count for reason, count in {**skipped, BAD_IMAGES: len(problems)}.items() if count}
    levels = evaluation.levels if train.source is None else train.levels
    return LabelledImages(train.source, evaluation.source, class_names, decode, skipped=counts, levels=levels)
