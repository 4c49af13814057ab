"""CIFAR-10's binary batches: one label byte, then a red, a green and a blue plane of 32 x 32."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf_examples.data.classification.labelled import LabelledImages, ReadOptions, numbered
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError
from tf_examples.files import read_text

SHAPE = (32, 32, 3)
_RECORD_BYTES = 1 + 32 * 32 * 3
_CHECKED_AT_ONCE = 1024


def find_batches(folder: Path) -> tuple[list[Path], list[Path]]:
    """The training and test files in `folder`, or in the folder that the archive unpacks to."""
    for place in (folder, *(path for path in entries(folder) if path.is_dir() and "cifar" in path.name.lower())):
        files = [path for path in entries(place) if path.is_file()]
        train, test = ([f for f in files if f.name.lower().startswith(start)] for start in ("data_batch", "test_batch"))
        binary = [[path for path in paths if is_batch(path)] for paths in (train, test)]
        if binary[0] or binary[1]:
            return binary[0], binary[1]
        if any(not path.suffix for path in train + test):
            raise UsageError(f"{place} is the pickled CIFAR-10, which is unsafe to load; get the binary version")
    return [], []


def is_batch(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


class _Batches(Source):
    """Records are read when needed, so memory does not grow with the files."""

    def __init__(self, paths: Sequence[Path], num_classes: int) -> None:
        self.paths = list(paths)
        self.fingerprint = digest(*(part for path in paths for part in _check(path, num_classes)))
        self.starts = np.cumsum([0, *(path.stat().st_size // _RECORD_BYTES for path in paths)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def fetch(self, indices: np.ndarray) -> Arrays:
        records = np.empty((len(indices), _RECORD_BYTES), np.uint8)
        files = np.searchsorted(self.starts, indices, side="right") - 1
        for number in np.unique(files):
            with self.paths[number].open("rb", buffering=0) as file:
                for row in np.flatnonzero(files == number):
                    offset = int(indices[row] - self.starts[number]) * _RECORD_BYTES
                    records[row] = np.frombuffer(os.pread(file.fileno(), _RECORD_BYTES, offset), np.uint8)
        return {"x": records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), "y": records[:, 0].astype(np.int64)}


def _check(path: Path, num_classes: int) -> list[str]:
    """Returns digests of the contents."""
    size = path.stat().st_size
    if size == 0 or size % _RECORD_BYTES:
        raise UsageError(
            f"{path} is empty or cut short: {size} bytes is no whole number of {_RECORD_BYTES}-byte records"
        )
    digests: list[str] = []
    with path.open("rb") as file:
        while block := file.read(_RECORD_BYTES * _CHECKED_AT_ONCE):
            labels = np.frombuffer(block, np.uint8)[::_RECORD_BYTES]
            if len(outside := np.flatnonzero(labels >= num_classes)):
                record = len(digests) * _CHECKED_AT_ONCE + outside[0]
                raise UsageError(
                    f"{path}: record {record} has the label {labels[outside[0]]}, outside 0..{num_classes - 1}"
                )
            digests.append(digest(block))
    return digests


def read_cifar(train: Sequence[Path], evaluation: Sequence[Path], wanted: ReadOptions) -> LabelledImages:
    meta = [path for path in entries([*train, *evaluation][0].parent) if path.name.lower() == "batches.meta.txt"]
    names = [line.strip() for path in meta for line in read_text(path).split("\n") if line.strip()]
    names = names or numbered(wanted.num_classes or 10)
    sources = [_Batches(paths, len(names)) if paths else None for paths in (train, evaluation)]
    return LabelledImages(sources[0], sources[1], names, shape=SHAPE)
