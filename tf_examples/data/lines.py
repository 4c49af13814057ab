"""Streams the lines of a text file of any size, plain or gzipped."""

from __future__ import annotations

import codecs
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path

from tf_examples.errors import UsageError
from tf_examples.files import marked_encoding

MAX_LINE_CHARACTERS = 1_000_000
_WINDOWS = "tf-examples-cp1252"


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS, _as_windows_text)


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line with its number, without its ending. Bytes that are not UTF-8 are read as Windows-1252."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            marked = marked_encoding(file.peek(4))
            text = io.TextIOWrapper(file, marked or "utf-8-sig", "strict" if marked else _WINDOWS)
            for number in itertools.count(1):
                if not (line := text.readline(MAX_LINE_CHARACTERS + 1)):
                    return
                line = line.removesuffix("\n")
                if "\0" in line:
                    raise UsageError(f"{path}, line {number}: this is not text; save it as UTF-8")
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UsageError(
                        f"{path}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                    )
                yield number, line.lstrip("\ufeff").rstrip("\x1a")
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def plain_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
