"""Rows of token ids in the cache. They are written in a stream and mapped from disk, so no data set is too large.

A cached folder has a file of int32 values for each key. A key whose values are lists has a second file, with the
length of each list. `index.json` names the keys.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from tf_examples.data.cache import cached_folder
from tf_examples.data.order import padded_length
from tf_examples.data.source import Arrays, Source, digest

T = TypeVar("T")
# One example: lists of whole numbers, and single ones. Its keys' names and order are part of the stored format.
Row = Mapping[str, Any]
# An optional key of a row. A hold-out keeps the rows that have the same number here together.
GROUP = "group"

_INDEX_FILE = "index.json"
_SIZES_SUFFIX = ".sizes"
_COUNTED_AT_ONCE = 1 << 24


def in_blocks(items: Iterable[T], size: int = 1000) -> Iterator[list[T]]:
    """Yield lists of `size` items. The last may be shorter."""
    remaining = iter(items)
    while True:
        block = list(itertools.islice(remaining, size))
        if not block:
            return
        yield block


def padded(sequences: Sequence[Sequence[int] | np.ndarray], min_length: int = 1, value: int = 0) -> np.ndarray:
    """Stack sequences into an int32 array, [count, length]. The length is rounded up, so that few shapes occur.

    Args:
        sequences: At least one.
        min_length: The least length of the result.
        value: What the short sequences are filled up with.
    """
    longest = max(map(len, sequences))
    length = max(min_length, int(padded_length(np.array(longest))))
    batch = np.full((len(sequences), length), value, np.int32)
    for row, sequence in enumerate(sequences):
        batch[row, : len(sequence)] = sequence
    return batch


class TokenRows(Source):
    """Cached rows. `fetch` pads each list with zeros.

    Args:
        cache_key: Names the rows in the cache. It must change with anything that changes them.
        make_rows: Yields the rows. It is called only if they are not in the cache.
        cache_dir: The cache.
        min_length: `fetch` pads at least this far.
    """

    def __init__(
        self, cache_key: str, make_rows: Callable[[], Iterable[Row]], cache_dir: Path, min_length: int = 1
    ) -> None:
        folder = cached_folder(cache_dir, f"tokens-1-{cache_key}", functools.partial(_write_rows, make_rows))
        index = json.loads((folder / _INDEX_FILE).read_text())
        self.fingerprint = index["fingerprint"]
        self.ragged = frozenset(index["lists"])
        self._count = index["count"]
        self._min_length = min_length
        self._values = {key: np.asarray(np.memmap(folder / key, np.int32, "r")) for key in index["keys"]}
        sizes = {key: np.fromfile(folder / f"{key}{_SIZES_SUFFIX}", np.int32) for key in self.ragged}
        self._starts = {key: np.r_[0, np.cumsum(sizes[key], dtype=np.int64)] for key in sizes}
        self.lengths = np.max(list(sizes.values()), axis=0) if sizes else None
        self.groups = self._values.get(GROUP)

    def __len__(self) -> int:
        return self._count

    def fetch(self, indices: np.ndarray) -> Arrays:
        batch = {key: values[indices] for key, values in self._values.items() if key not in self.ragged}
        for key, starts in self._starts.items():
            sequences = [self._values[key][starts[index] : starts[index + 1]] for index in indices]
            batch[key] = padded(sequences, self._min_length)
        return batch

    def token_counts(self, key: str, vocab_size: int) -> np.ndarray:
        """Return how often each token occurs in the lists under `key`, [vocab_size]."""
        token_ids = self._values[key]
        counts = np.zeros(vocab_size, np.int64)
        for start in range(0, len(token_ids), _COUNTED_AT_ONCE):
            counts += np.bincount(token_ids[start : start + _COUNTED_AT_ONCE], minlength=vocab_size)
        return counts


def _write_rows(make_rows: Callable[[], Iterable[Row]], folder: Path) -> None:
    files: dict[str, BinaryIO] = {}
    count = 0
    checksum = 0
    with contextlib.ExitStack() as open_files:
        for block in in_blocks(make_rows()):
            count += len(block)
            for name, data in _file_contents(block):
                if name not in files:
                    files[name] = open_files.enter_context((folder / name).open("wb"))
                files[name].write(data)
                checksum = zlib.crc32(data, checksum)
    keys = [name for name in files if not name.endswith(_SIZES_SUFFIX)]
    index = {
        "keys": keys,
        "lists": [key for key in keys if f"{key}{_SIZES_SUFFIX}" in files],
        "count": count,
        "fingerprint": digest(count, checksum),
    }
    (folder / _INDEX_FILE).write_text(json.dumps(index))


def _file_contents(block: Sequence[Row]) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name, and the bytes that these rows add to it."""
    for key in block[0]:
        values = [row[key] for row in block]
        if np.isscalar(values[0]):
            yield key, _int32_bytes(values)
        else:
            yield key, _int32_bytes(np.concatenate(values))
            yield f"{key}{_SIZES_SUFFIX}", _int32_bytes([len(value) for value in values])


def _int32_bytes(values: Sequence[int] | np.ndarray) -> bytes:
    return np.asarray(values, np.int32).tobytes()
