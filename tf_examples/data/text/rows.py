"""Rows of token ids in the cache. They are written in a stream and mapped from disk, so no data set is too large.

A cached folder has a file of int32 values for each key. A key whose values are lists has a second file, with the
length of each list. `index.json` names the keys, and counts what was left out or cut.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import json
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from tf_examples.data.cache import cached_folder
from tf_examples.data.order import padded_length
from tf_examples.data.source import Arrays, Source, Stream, Subset, digest, identity_of

T = TypeVar("T")
# One example: lists of whole numbers, and single ones. Its keys' names and order are part of the stored format.
Row = Mapping[str, Any]
# An optional key of a row. A hold-out keeps the rows that have the same number here together.
GROUP = "group"
# A key that starts like this is a note on the row. It is in neither a batch nor the fingerprint.
NOTE = "note_"
# The note that holds `text_identity`.
IDENTITY = f"{NOTE}identity"
# How many examples were left out or cut, by the reason.
Skipped = collections.Counter[str]

_INDEX_FILE = "index.json"
_SIZES_SUFFIX = ".sizes"
_COUNTED_AT_ONCE = 1 << 24
_ROWS_AT_ONCE = 1 << 15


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


def text_identity(*texts: str) -> np.ndarray:
    """Return the hash of an example's raw texts as two int32 values, to be stored under `IDENTITY`."""
    composed = [unicodedata.normalize("NFC", text) for text in texts]
    identity = identity_of(*(text.encode(errors="surrogatepass") for text in composed))
    return np.array([identity], np.uint64).view(np.int32)


class TokenRows(Source):
    """Cached rows. `fetch` pads each list with zeros.

    Args:
        cache_key: Names the rows in the cache. It must change with anything that changes them.
        make_rows: Yields the rows, and counts what it leaves out or cuts. It is called only if they are not cached.
        cache_dir: The cache.
        min_length: `fetch` pads at least this far.

    Attributes:
        skipped: What `make_rows` counted.
    """

    def __init__(
        self, cache_key: str, make_rows: Callable[[Skipped], Iterable[Row]], cache_dir: Path, min_length: int = 1
    ) -> None:
        folder = cached_folder(cache_dir, f"tokens-2-{cache_key}", functools.partial(_write_rows, make_rows))
        index = json.loads((folder / _INDEX_FILE).read_text())
        self.fingerprint = index["fingerprint"]
        self.skipped: Skipped = collections.Counter(index["skipped"])
        self.ragged = frozenset(key for key in index["lists"] if not key.startswith(NOTE))
        self._count = index["count"]
        self._min_length = min_length
        self._values = {key: _mapped(folder / key) for key in index["keys"]}
        sizes = {key: np.fromfile(folder / f"{key}{_SIZES_SUFFIX}", np.int32) for key in index["lists"]}
        self._starts = {key: np.r_[0, np.cumsum(sizes[key], dtype=np.int64)] for key in sizes}
        self.lengths = np.max([sizes[key] for key in self.ragged], axis=0) if self.ragged else None
        self.groups = self._values.get(GROUP)

    def __len__(self) -> int:
        return self._count

    def fetch(self, indices: np.ndarray) -> Arrays:
        batch = {}
        for key, values in self._values.items():
            if key in self.ragged:
                batch[key] = padded([self.list_at(key, index) for index in indices], self._min_length)
            elif not key.startswith(NOTE):
                batch[key] = values[indices]
        return batch

    def identities(self) -> np.ndarray:
        """Return the hash of each row's raw texts."""
        return self._values.get(IDENTITY, np.zeros(0, np.int32)).view(np.uint64)

    def has_identities(self) -> bool:
        """Return whether the rows were stored with them."""
        return IDENTITY in self._values

    def has(self, key: str) -> bool:
        """Return whether the rows have this key."""
        return key in self._values

    def values(self, key: str) -> np.ndarray:
        """Return the values of all rows under `key`. Lists are joined end to end."""
        return self._values[key]

    def sizes(self, key: str) -> np.ndarray:
        """Return the length of each row's list under `key`, [rows]."""
        return np.diff(self._starts[key])

    def list_at(self, key: str, index: int) -> np.ndarray:
        """Return one row's list under `key`."""
        starts = self._starts[key]
        return self._values[key][starts[index] : starts[index + 1]]

    def most_nonzero(self, key: str) -> int:
        """Return the most values other than 0 that any row's list under `key` has."""
        most = 0
        for first in range(0, len(self), _ROWS_AT_ONCE):
            starts = self._starts[key][first : first + _ROWS_AT_ONCE + 1]
            places = starts[0] + np.flatnonzero(self._values[key][starts[0] : starts[-1]])
            most = max(most, int(np.diff(np.searchsorted(places, starts)).max()))
        return most

    def token_counts(self, key: str, vocab_size: int) -> np.ndarray:
        """Return how often each token occurs in the lists under `key`, [vocab_size]."""
        token_ids = self._values[key]
        counts = np.zeros(vocab_size, np.int64)
        for start in range(0, len(token_ids), _COUNTED_AT_ONCE):
            counts += np.bincount(token_ids[start : start + _COUNTED_AT_ONCE], minlength=vocab_size)
        return counts


def stored_rows(split: Source | Stream) -> tuple[TokenRows, np.ndarray]:
    """Return the cached rows that a split was selected from, and the number there of each of its examples."""
    indices = np.arange(len(split))
    while isinstance(split, Subset):
        indices = split.indices[indices]
        split = split.whole
    assert isinstance(split, TokenRows), "a text task's splits are token rows"
    return split, indices


def _mapped(path: Path) -> np.ndarray:
    if not path.stat().st_size:
        return np.zeros(0, np.int32)
    return np.asarray(np.memmap(path, np.int32, "r"))


def _write_rows(make_rows: Callable[[Skipped], Iterable[Row]], folder: Path) -> None:
    skipped: Skipped = collections.Counter()
    files: dict[str, BinaryIO] = {}
    count = 0
    checksum = 0
    with contextlib.ExitStack() as open_files:
        for block in in_blocks(make_rows(skipped)):
            count += len(block)
            for name, data in _file_contents(block):
                if name not in files:
                    files[name] = open_files.enter_context((folder / name).open("wb"))
                files[name].write(data)
                if not name.startswith(NOTE):
                    checksum = zlib.crc32(data, checksum)
    keys = [name for name in files if not name.endswith(_SIZES_SUFFIX)]
    index = {
        "keys": keys,
        "lists": [key for key in keys if f"{key}{_SIZES_SUFFIX}" in files],
        "count": count,
        "skipped": +skipped,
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
