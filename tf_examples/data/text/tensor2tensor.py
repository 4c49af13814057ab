"""Tensor2Tensor's translation records, packed or not, and its subword vocabulary."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tf_examples.data.source import digest
from tf_examples.data.text.rows import integer_records
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.errors import UsageError
from tf_examples.files import read_text, write_text

SUBWORDS_FILE = "vocab.subwords"
_END = 1


class Subwords(Tokenizer):
    """Text is cut into runs of letters and digits and runs of the rest. Each run is escaped, and ends in `_`."""

    def __init__(self, path: Path) -> None:
        self._stored = read_text(path)
        self._pieces = [re.sub(r"""^(['"])(.*)\1$""", r"\2", line) for line in self._stored.split("\n") if line]
        self._numbers = {piece: number for number, piece in enumerate(self._pieces)}
        self._longest = max(map(len, self._pieces), default=0)
        self.size, self.fingerprint = len(self._pieces), digest(self._pieces)
        if not set("\\_u;0123456789") <= self._numbers.keys():
            raise UsageError(f"{path} is not a Tensor2Tensor vocabulary: it lacks the characters of its escapes")

    def special(self, role: str) -> int:
        return _END

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[number for word in _words(text) for number in self._longest_first(word)] for text in texts]

    def _longest_first(self, word: str) -> Iterator[int]:
        escaped = word.replace("\\", "\\\\").replace("_", "\\u")
        rest = "".join(c if c in self._numbers else f"\\{ord(c)};" for c in escaped) + "_"
        start = 0
        while start < len(rest):
            piece = next(
                p for size in range(self._longest, 0, -1) if (p := rest[start : start + size]) in self._numbers
            )
            start += len(piece)
            yield self._numbers[piece]

    def decode(self, ids: Sequence[int]) -> str:
        def unescaped(match: re.Match[str]) -> str:
            return {"u": "_", "\\": "\\"}.get(match[1]) or chr(min(int(match[1][:-1]), 0x10FFFF))

        joined = "".join(self._pieces[number] for number in ids if _END < number < self.size)
        words = [re.sub(r"\\(u|\\|\d{1,7};)", unescaped, word) for word in joined.split("_") if word]
        return "".join(
            " " * (before[:1].isalnum() and word[0].isalnum()) + word
            for before, word in itertools.pairwise(["", *words])
        )

    def save(self, folder: Path) -> None:
        write_text(folder / SUBWORDS_FILE, self._stored)


def _words(text: str) -> list[str]:
    runs = ["".join(run) for _, run in itertools.groupby(text, str.isalnum)]
    return [run for place, run in enumerate(runs) if run != " " or place in (0, len(runs) - 1)]


def record_pairs(paths: Sequence[Path]) -> Iterator[tuple[list[int], list[int]]]:
    """Each sentence pair, taken out of its pack, without end marks."""
    for where, record in integer_records(paths, ("inputs", "targets")):
        sides = []
        for key in ("inputs", "targets"):
            ids = record[key]
            if len(numbers := record.get(f"{key}_segmentation", np.ones_like(ids))) != len(ids):
                raise UsageError(f"{where}: {key} and its segmentation differ in length")
            sides.append([ids[(numbers == n) & (ids > _END)].tolist() for n in np.unique(numbers[numbers > 0])])
        if len(sides[0]) != len(sides[1]):
            raise UsageError(f"{where} packs {len(sides[0])} sources and {len(sides[1])} targets")
        yield from zip(*sides, strict=True)
