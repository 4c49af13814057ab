"""Checked pairs, decoded into the cache so that a patch can be read without the rest of its image."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.console import progress_bar, say
from tf_examples.data.cache import cached_folder, stamp
from tf_examples.data.images import in_parallel
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.errors import UsageError, listing
from tf_examples.tasks.segmentation.readers import formats
from tf_examples.tasks.segmentation.readers.layouts import Pair

MAX_MASK_VALUES = 256
_LANDMARKS = 64


@dataclass(frozen=True)
class Case:
    name: str
    # With the channels last.
    shape: list[int]
    # The mask's values, and how many pixels have each. The stored mask holds places in this list.
    values: list[int]
    counts: list[int]
    # Some pixels that do not have the commonest value.
    landmarks: list[list[int]]
    checksum: int


class Cases(Source):
    """`fetch` gives only each case's number. The task reads the pixels that it wants."""

    def __init__(self, pairs: Sequence[Pair], cache_dir: Path) -> None:
        files = [path for pair in pairs for path in (*pair.images, pair.mask) if path]
        name = f"masks-1-{digest(stamp(files), [pair.page for pair in pairs])}"
        self._folder = cached_folder(cache_dir, name, lambda folder: _decode_all(pairs, folder))
        self.cases = [Case(**fields) for fields in json.loads((self._folder / "cases.json").read_text())]
        self.fingerprint = digest([case.checksum for case in self.cases])

    def __len__(self) -> int:
        return len(self.cases)

    def fetch(self, indices: np.ndarray) -> Arrays:
        return {"source": np.full(len(indices), self.fingerprint), "case": indices}

    def arrays(self, number: int) -> list[np.ndarray]:
        """The image and the mask, mapped from disk."""
        return [np.load(self._folder / f"{number}-{part}.npy", "r") for part in ("image", "mask")]


def _read(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
    first, page = pair.images[0], pair.page or 0
    if pair.is_record:
        return formats.read_brats_record(first, page)
    if formats.is_volume_name(first.name):
        assert pair.mask
        return formats.read_volume(pair.images), formats.read_volume_mask(pair.mask)
    picture = formats.read_picture(first, page)
    return picture, formats.read_mask(pair.mask, page) if pair.mask else np.zeros(picture.shape[:2], int)


def _decode_all(pairs: Sequence[Pair], folder: Path) -> None:
    def decode(number: int) -> dict[str, Any] | str:
        pair = pairs[number]
        try:
            image, mask = _read(pair)
        except UsageError as error:
            return str(error)
        if mask.shape != image.shape[:-1]:
            return (
                f"{pair} is {' x '.join(map(str, mask.shape))}, and its image {' x '.join(map(str, image.shape[:-1]))}"
            )
        values, counts = np.unique(mask, return_counts=True)
        if len(values) > MAX_MASK_VALUES:
            return f"{pair} has {len(values):,} values, more than the limit of {MAX_MASK_VALUES}; was it saved as JPEG?"
        places = np.searchsorted(values, mask).astype(np.uint8)
        image = np.ascontiguousarray(image, np.uint8 if image.dtype == np.uint8 else np.float16)
        np.save(folder / f"{number}-image.npy", image)
        np.save(folder / f"{number}-mask.npy", places)
        rare = np.flatnonzero(places != counts.argmax())
        chosen = rare[np.linspace(0, len(rare) - 1, min(_LANDMARKS, len(rare))).astype(int)]
        landmarks = np.transpose(np.unravel_index(chosen, mask.shape)).tolist()
        # A volume's standardisation may round differently on another host, so its voxels stay out of the checksum.
        checksum = zlib.crc32(
            values.astype(np.int64).tobytes() + places.tobytes() + (image.tobytes() if image.dtype == np.uint8 else b"")
        )
        return vars(Case(str(pair), list(image.shape), values.tolist(), counts.tolist(), landmarks, checksum))

    say(f"checking {len(pairs):,} images and masks")
    results = []
    with progress_bar(len(pairs), "checking", "image") as bar:
        for result in in_parallel(decode, range(len(pairs))):
            results.append(result)
            bar.update()
    if problems := [result for result in results if isinstance(result, str)]:
        raise UsageError(f"{len(problems)} bad image(s) or mask(s):{listing(problems)}")
    (folder / "cases.json").write_text(json.dumps(results))
