"""Checks pairs once and decodes them into the cache, so that a patch can be read without the rest of its image."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.console import progress_bar, say
from tf_examples.data.cache import cached_folder, stamp
from tf_examples.data.images import in_parallel
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.errors import UsageError, listing
from tf_examples.tasks.segmentation.readers.layouts import Pair, Reading

MAX_MASK_VALUES = 256

_SUMMARY_FILE = "cases.json"
_MAX_LANDMARKS = 64


@dataclass(frozen=True)
class Case:
    """One decoded image or volume with its mask.

    Attributes:
        folder: Its folder in the cache.
        number: Its position there.
        name: What messages call it.
        shape: The image's sides, and then its channels.
        values: The values that occur in its mask, in rising order.
        counts: How many pixels have each of them.
        landmarks: The coordinates of some pixels that do not have the commonest value, for patches to aim at.
        checksum: Identifies its image with its mask.
        identity: Identifies its image alone.
    """

    folder: Path
    number: int
    name: str
    shape: list[int]
    values: list[int]
    counts: list[int]
    landmarks: list[list[int]]
    checksum: int
    identity: int

    def open_image(self) -> np.ndarray:
        """Return the image as uint8 or the volume as float16, [*sides, channels], mapped from disk."""
        return np.load(_array_path(self.folder, self.number, "image"), mmap_mode="r")

    def open_mask(self) -> np.ndarray:
        """Return each pixel's position in `values`, [*sides] uint8, mapped from disk."""
        return np.load(_array_path(self.folder, self.number, "mask"), mmap_mode="r")


class Cases(Source):
    """The cases of a split. `fetch` gives a `Case` for each, and the input pipeline reads the pixels that it wants.

    Args:
        pairs: The files. They are decoded only if the cache does not have them yet.
        reading: How they are decoded.
        cache_dir: The cache.
        groups: See `Source.groups`.
    """

    def __init__(
        self, pairs: Sequence[Pair], reading: Reading, cache_dir: Path, groups: np.ndarray | None = None
    ) -> None:
        def write(folder: Path) -> None:
            say(f"checking {len(pairs):,} images and masks")
            rows = check_all(lambda number: _decode(pairs[number], reading, folder, number), len(pairs), "checking")
            (folder / _SUMMARY_FILE).write_text(json.dumps(rows))

        folder = cached_folder(cache_dir, f"masks-3-{digest(pairs_key(pairs), repr(reading))}", write)

        summaries = json.loads((folder / _SUMMARY_FILE).read_text())
        self.cases = [Case(folder, number, **summary) for number, summary in enumerate(summaries)]
        self.fingerprint = digest([case.checksum for case in self.cases])
        self.groups = groups

    def __len__(self) -> int:
        return len(self.cases)

    def identities(self) -> np.ndarray:
        """Return a hash of each image."""
        return np.array([case.identity for case in self.cases], np.uint64)

    def fetch(self, indices: np.ndarray) -> Arrays:
        return {"case": np.array([self.cases[number] for number in indices], object)}


def cases_at(source: Source, indices: np.ndarray) -> list[Case]:
    """Return some cases of a `Cases`, or of a subset of one."""
    return source.fetch(indices)["case"].tolist()


def _array_path(folder: Path, number: int, part: str) -> Path:
    return folder / f"{number}-{part}.npy"


def pairs_key(pairs: Sequence[Pair]) -> str:
    """Return a hash that changes with the pairs and with any of their files."""
    files: list[Path] = []
    for pair in pairs:
        files += pair.files
    return digest(stamp(dict.fromkeys(files)), *map(repr, pairs))


def check_all(check: Callable[[int], dict[str, Any]], count: int, activity: str) -> list[dict[str, Any]]:
    """Return `check` of each number below `count`. All bad files are named together."""

    def try_to_check(number: int) -> dict[str, Any] | UsageError:
        try:
            return check(number)
        except UsageError as problem:
            # Without its traceback, which would keep the decoded image in memory.
            return UsageError(str(problem))

    summaries = []
    problems = []
    with progress_bar(count, activity, "image") as bar:
        for result in in_parallel(try_to_check, range(count)):
            if isinstance(result, UsageError):
                problems.append(result)
            else:
                summaries.append(result)
            bar.update()
    if problems:
        raise UsageError(f"{len(problems)} bad image(s) or mask(s):{listing(problems)}")
    return summaries


def _decode(pair: Pair, reading: Reading, folder: Path, number: int) -> dict[str, Any]:
    """Save one pair's arrays, and return the rest of its `Case`."""
    image, mask, identity = pair.read(reading)
    if mask.shape != image.shape[:-1]:
        raise UsageError(f"{pair.name} is {_size_text(mask.shape)}, and its image {_size_text(image.shape[:-1])}")
    values, counts = np.unique(mask, return_counts=True)
    if len(values) > MAX_MASK_VALUES:
        raise UsageError(
            f"{pair.name} has {len(values):,} values, more than the limit of {MAX_MASK_VALUES} classes; "
            "if it is a mask, see data.mask_values and --labels"
        )

    positions = np.searchsorted(values, mask).astype(np.uint8)
    image = np.ascontiguousarray(image, np.uint8 if image.dtype == np.uint8 else np.float16)
    np.save(_array_path(folder, number, "image"), image)
    np.save(_array_path(folder, number, "mask"), positions)

    checksum = zlib.crc32(values.astype(np.int64).tobytes() + positions.tobytes())
    # A volume's standardisation may round differently on another host, so its voxels stay out of the checksum.
    if image.dtype == np.uint8:
        checksum = zlib.crc32(image.tobytes(), checksum)
    return {
        "name": pair.name,
        "shape": list(image.shape),
        "values": values.tolist(),
        "counts": counts.tolist(),
        "landmarks": _evenly_spaced_points(positions != counts.argmax()),
        "checksum": checksum,
        "identity": identity,
    }


def _size_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def _evenly_spaced_points(flags: np.ndarray) -> list[list[int]]:
    flagged = np.flatnonzero(flags)
    chosen = np.linspace(0, len(flagged) - 1, min(_MAX_LANDMARKS, len(flagged))).astype(int)
    return np.transpose(np.unravel_index(flagged[chosen], flags.shape)).tolist()
