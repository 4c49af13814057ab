"""Random access to ArrayRecord files."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.errors import UsageError, import_extra

_MAX_OPEN_FILES = 256
_RANDOM_ACCESS_OPTIONS = "readahead_buffer_size:0"


def _open(path: Path, options: str = "") -> Any:
    module = import_extra("array_record.python.array_record_module", "tfds")
    try:
        reader = module.ArrayRecordReader(str(path), options)
        if not reader.ok():
            reader.close()  # raises the reason
    except RuntimeError as error:
        raise UsageError(f"{path} is not a whole ArrayRecord file: {error}") from error
    return reader


def count(path: Path) -> int:
    """Return the number of records in a file, without reading them."""
    return int(_open(path).num_records())


def scan(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each record's number and contents. A damaged record is an error that names it."""
    reader = _open(path)
    for number in range(reader.num_records()):
        try:
            yield number, reader.read()
        except (RuntimeError, IndexError) as error:
            raise UsageError(f"{path}: record {number} is damaged: {error}") from error


class Readers:
    """Reads the records of several files in any order, and keeps the most recently used files open."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._reader_of = functools.lru_cache(_MAX_OPEN_FILES)(self._open_file)
        self._lock = threading.Lock()

    def read(self, files: np.ndarray, numbers: np.ndarray) -> list[bytes]:
        """Return one record for each position in `paths` (`files`, [n]) and number in that file (`numbers`, [n])."""
        records = []
        with self._lock:
            for file, number in zip(files.tolist(), numbers.tolist(), strict=True):
                records += self._reader_of(file).read([number])
        return records

    def _open_file(self, file: int) -> Any:
        return _open(self._paths[file], _RANDOM_ACCESS_OPTIONS)
