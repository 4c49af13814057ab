"""Tensor2Tensor's subword vocabulary.

A text is cut into words: runs of letters and digits, and runs of anything else. Each word is escaped, gets `_` as its
end, and is cut into the longest pieces that the vocabulary has.
"""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tf_examples.data.source import digest
from tf_examples.data.text.tokenizer import Encoding, Tokenizer
from tf_examples.errors import UsageError
from tf_examples.files import read_text, write_text

SUBWORDS_SUFFIX = ".subwords"
SUBWORDS_FILE = f"vocab{SUBWORDS_SUFFIX}"
# Padding is 0. The end mark is the only other special token.
END_ID = 1

_ESCAPE_CHARACTERS = frozenset("\\_u;0123456789")
_QUOTED = re.compile(r"""^(['"])(.*)\1$""")
_ESCAPE = re.compile(r"\\(u|\\|\d{1,7};)")


class Subwords(Tokenizer):
    """The tokenizer of a `.subwords` file, which has one piece on each line."""

    def __init__(self, path: Path) -> None:
        self._file_text = read_text(path)
        self._pieces = [_QUOTED.sub(r"\2", line) for line in self._file_text.split("\n") if line]
        self._ids = {piece: token_id for token_id, piece in enumerate(self._pieces)}
        self._longest_piece = max(map(len, self._pieces), default=0)
        self.size = len(self._pieces)
        self.fingerprint = digest(self._pieces)
        if not _ESCAPE_CHARACTERS.issubset(self._ids):
            raise UsageError(f"{path} is not a Tensor2Tensor vocabulary: it lacks the characters of its escapes")

    @property
    def start_id(self) -> int:
        return END_ID

    @property
    def end_id(self) -> int:
        return END_ID

    @property
    def mask_id(self) -> int:
        return END_ID

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._encode_text(text) for text in texts]

    def encode_with_offsets(self, texts: Sequence[str]) -> list[Encoding]:
        raise UsageError("a Tensor2Tensor vocabulary cannot say where a token is in the text; see data.tokenizer")

    def decode(self, ids: Sequence[int]) -> str:
        escaped = "".join(self._pieces[token_id] for token_id in ids if END_ID < token_id < self.size)
        words = [_ESCAPE.sub(_unescape, word) for word in escaped.split("_") if word]
        text = ""
        for previous, word in itertools.pairwise(["", *words]):
            if previous[:1].isalnum() and word[0].isalnum():
                text += " "
            text += word
        return text

    def save(self, folder: Path) -> None:
        write_text(folder / SUBWORDS_FILE, self._file_text)

    def _encode_text(self, text: str) -> list[int]:
        ids = []
        for word in _split_words(text):
            escaped = self._escape(word)
            start = 0
            while start < len(escaped):
                piece = self._longest_piece_at(escaped, start)
                ids.append(self._ids[piece])
                start += len(piece)
        return ids

    def _escape(self, word: str) -> str:
        """Spell a word with characters that the vocabulary has, and mark its end."""
        word = word.replace("\\", "\\\\").replace("_", "\\u")
        return "".join(character if character in self._ids else f"\\{ord(character)};" for character in word) + "_"

    def _longest_piece_at(self, escaped: str, start: int) -> str:
        for length in range(self._longest_piece, 1, -1):
            piece = escaped[start : start + length]
            if piece in self._ids:
                return piece
        return escaped[start]


def _split_words(text: str) -> list[str]:
    """A single space between two words is left out, since decoding puts it back."""
    runs = ["".join(run) for _, run in itertools.groupby(text, str.isalnum)]
    return [run for index, run in enumerate(runs) if run != " " or index in (0, len(runs) - 1)]


def _unescape(match: re.Match[str]) -> str:
    escape = match[1]
    if escape == "u":
        return "_"
    if escape == "\\":
        return "\\"
    return chr(min(int(escape.removesuffix(";")), sys.maxunicode))
