"""Rows of token ids in the cache, written in a stream and mapped from disk."""

from __future__ import annotations

import contextlib
import itertools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tf_examples.data import tfrecords
from tf_examples.data.cache import cached_folder
from tf_examples.data.order import padded_length
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.errors import UsageError

T = TypeVar("T")
# Lists of whole numbers, and single ones. `group` keeps rows together in a hold-out.
Row = Mapping[str, Any]


def in_blocks(items: Iterable[T], size: int = 1000) -> Iterator[list[T]]:
    remaining = iter(items)
    while block := list(itertools.islice(remaining, size)):
        yield block


def padded(rows: Sequence[Sequence[int] | np.ndarray], least: int = 1, value: int = 0) -> np.ndarray:
    batch = np.full((len(rows), max(least, int(padded_length(np.array(max(map(len, rows))))))), value, np.int32)
    for place, row in enumerate(rows):
        batch[place, : len(row)] = row
    return batch


class TokenRows(Source):
    """`fetch` pads each list with zeros."""

    least_length = 1

    def __init__(self, name: str, rows: Callable[[], Iterable[Row]], cache_dir: Path) -> None:
        """`name` must change with anything that changes the rows."""
        folder = cached_folder(cache_dir, f"tokens-1-{name}", lambda scratch: _write(rows(), scratch))
        index = json.loads((folder / "index.json").read_text())
        self.fingerprint, self.ragged, self._count = index["fingerprint"], frozenset(index["lists"]), index["count"]
        self._values = {key: np.asarray(np.memmap(folder / key, np.int32, "r")) for key in index["keys"]}
        sizes = {key: np.fromfile(folder / f"{key}.sizes", np.int32) for key in self.ragged}
        self._starts = {key: np.r_[0, np.cumsum(each, dtype=np.int64)] for key, each in sizes.items()}
        self.lengths, self.groups = np.max([*sizes.values()], 0) if sizes else None, self._values.get("group")

    def __len__(self) -> int:
        return self._count

    def fetch(self, indices: np.ndarray) -> Arrays:
        rows = {key: values[indices] for key, values in self._values.items() if key not in self.ragged}
        for key, starts in self._starts.items():
            rows[key] = padded([self._values[key][starts[n] : starts[n + 1]] for n in indices], self.least_length)
        return rows

    def token_counts(self, size: int) -> np.ndarray:
        ids = self._values["token_ids"]
        return np.sum(
            [np.bincount(ids[start : start + (1 << 24)], minlength=size) for start in range(0, len(ids), 1 << 24)], 0
        )


def _write(rows: Iterable[Row], folder: Path) -> None:
    files: dict[str, Any] = {}
    checksum = count = 0
    with contextlib.ExitStack() as stack:
        for block in in_blocks(rows):
            count += len(block)
            for key in block[0]:
                values = [row[key] for row in block]
                parts = (
                    {key: values}
                    if np.isscalar(values[0])
                    else {key: np.concatenate(values), f"{key}.sizes": [*map(len, values)]}
                )
                for name, part in parts.items():
                    if name not in files:
                        files[name] = stack.enter_context((folder / name).open("wb"))
                    files[name].write(data := np.asarray(part, np.int32).tobytes())
                    checksum = zlib.crc32(data, checksum)
    keys = [name for name in files if not name.endswith(".sizes")]
    index = {"keys": keys, "lists": [key for key in keys if f"{key}.sizes" in files], "count": count}
    (folder / "index.json").write_text(json.dumps({**index, "fingerprint": digest(count, checksum)}))


def integer_records(paths: Sequence[Path], needed: Sequence[str]) -> Iterator[tuple[str, Arrays]]:
    """Each record's place, for messages, and its features."""
    for path in paths:
        for where, _, features in tfrecords.examples(path):
            if not set(needed) <= set(features):
                raise UsageError(f"{where} has {', '.join(sorted(features))}; expected {', '.join(needed)}")
            yield (
                where,
                {
                    key: np.array(each.int64_list.value or each.float_list.value, np.int64)
                    for key, each in features.items()
                },
            )
