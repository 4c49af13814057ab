"""CIFAR-10's binary batches. A record is one label byte, then a red, a green and a blue plane of 32 x 32."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf_examples.data.classification.labelled import LabelledImages, ReadOptions, numbered
from tf_examples.data.readers import Reader
from tf_examples.data.source import Arrays, Source, digest, identity_of
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError
from tf_examples.files import read_text

_SIDE = 32
_RECORD_BYTES = 1 + _SIDE * _SIDE * 3
_NUM_CLASSES = 10
_NAMES_FILE = "batches.meta.txt"
# The data's fingerprint depends on this.
_RECORDS_PER_BLOCK = 1024


def is_batch(path: Path) -> bool:
    """Return whether a file is named as a binary batch."""
    return path.suffix.lower() == ".bin"


def find_batches(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the training files and the test files in `folder`, or in the folder that the archive unpacks to."""
    unpacked = [path for path in entries(folder) if path.is_dir() and "cifar" in path.name.lower()]
    for candidate in [folder, *unpacked]:
        files = [path for path in entries(candidate) if path.is_file()]
        train = [path for path in files if path.name.lower().startswith("data_batch")]
        test = [path for path in files if path.name.lower().startswith("test_batch")]
        if any(is_batch(path) for path in train + test):
            return list(filter(is_batch, train)), list(filter(is_batch, test))
        if any(not path.suffix for path in train + test):
            raise UsageError(f"{candidate} is the pickled CIFAR-10, which is unsafe to load; get the binary version")
    return [], []


def read_cifar(train: Sequence[Path], evaluation: Sequence[Path], options: ReadOptions) -> LabelledImages:
    """Check the batches of each split. The class names come from `batches.meta.txt` beside them, if it is there."""
    first_file = (train or evaluation)[0]
    class_names = _stored_class_names(first_file.parent) or numbered(options.num_classes or _NUM_CLASSES)
    return LabelledImages(
        train=_Batches(train, len(class_names)) if train else None,
        eval=_Batches(evaluation, len(class_names)) if evaluation else None,
        class_names=class_names,
        shape=(_SIDE, _SIDE, 3),
    )


def _stored_class_names(folder: Path) -> list[str]:
    for path in entries(folder):
        if path.name.lower() == _NAMES_FILE:
            return [line.strip() for line in read_text(path).split("\n") if line.strip()]
    return []


class _Batches(Source):
    """Records are read when needed, so memory does not grow with the files."""

    def __init__(self, paths: Sequence[Path], num_classes: int) -> None:
        block_digests = []
        for path in paths:
            block_digests += _check_batch(path, num_classes)
        self.fingerprint = digest(*block_digests)
        self._paths = list(paths)
        counts = [path.stat().st_size // _RECORD_BYTES for path in paths]
        # The index of each file's first record, and then the total.
        self._starts = np.cumsum([0, *counts])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def fetch(self, indices: np.ndarray) -> Arrays:
        records = np.empty((len(indices), _RECORD_BYTES), np.uint8)
        file_numbers = np.searchsorted(self._starts, indices, side="right") - 1
        for number in np.unique(file_numbers):
            with self._paths[number].open("rb", buffering=0) as file:
                for row in np.flatnonzero(file_numbers == number):
                    offset = int(indices[row] - self._starts[number]) * _RECORD_BYTES
                    records[row] = np.frombuffer(os.pread(file.fileno(), _RECORD_BYTES, offset), np.uint8)
        planes = records[:, 1:].reshape(-1, 3, _SIDE, _SIDE)
        return {"x": planes.transpose(0, 2, 3, 1), "y": records[:, 0].astype(np.int64)}

    def identities(self) -> np.ndarray:
        hashes = []
        for path in self._paths:
            records = np.memmap(path, np.uint8, "r").reshape(-1, _RECORD_BYTES)
            hashes += [identity_of(record.tobytes()) for record in np.asarray(records)[:, 1:]]
        return np.array(hashes, np.uint64)


def _check_batch(path: Path, num_classes: int) -> list[str]:
    """Check a file's length and labels, and return a digest of each block of its records."""
    size = path.stat().st_size
    if size == 0 or size % _RECORD_BYTES:
        raise UsageError(
            f"{path} is empty or cut short: {size} bytes is no whole number of {_RECORD_BYTES}-byte records"
        )
    digests = []
    with path.open("rb") as file:
        for first_record in range(0, size // _RECORD_BYTES, _RECORDS_PER_BLOCK):
            block = file.read(_RECORD_BYTES * _RECORDS_PER_BLOCK)
            labels = np.frombuffer(block, np.uint8)[::_RECORD_BYTES]
            wrong_rows = np.flatnonzero(labels >= num_classes)
            if len(wrong_rows):
                row = wrong_rows[0]
                raise UsageError(
                    f"{path}: record {first_record + row} has the label {labels[row]}, outside 0..{num_classes - 1}"
                )
            digests.append(digest(block))
    return digests


READER = Reader(recognizes=is_batch, read=read_cifar)
