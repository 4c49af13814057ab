"""Random access to ArrayRecord files."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.errors import UsageError, import_extra

_OPEN_FILES = 256


def _open(path: Path, options: str) -> Any:
    module = import_extra("array_record.python.array_record_module", "tfds")
    try:
        reader = module.ArrayRecordReader(str(path), options)
        if not reader.ok():
            reader.close()  # raises the reason
    except RuntimeError as error:
        raise UsageError(f"{path} is not a whole ArrayRecord file: {error}") from error
    return reader


def scan(path: Path) -> Iterator[tuple[int, bytes]]:
    """Every record with its number."""
    reader = _open(path, "")
    for number in range(reader.num_records()):
        try:
            yield number, reader.read()
        except (RuntimeError, IndexError) as error:
            raise UsageError(f"{path}: record {number} is damaged: {error}") from error


class Readers:
    """Reads records by file and number, and keeps the most recently used files open."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._reader = functools.lru_cache(_OPEN_FILES)(lambda file: _open(paths[file], "readahead_buffer_size:0"))
        self._lock = threading.Lock()

    def read(self, files: np.ndarray, numbers: np.ndarray) -> list[bytes]:
        with self._lock:
            pairs = zip(files.tolist(), numbers.tolist(), strict=True)
            return [self._reader(file).read([number])[0] for file, number in pairs]
