"""Streams the lines of a text file of any size, plain or gzipped."""

from __future__ import annotations

import functools
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from tf_examples.errors import UsageError
from tf_examples.files import TEXT_ENCODINGS

MAX_LINE_CHARACTERS = 1_000_000

_GZIP_MAGIC = b"\x1f\x8b"
_MAX_CHARACTER_BYTES = 4
_BYTE_ORDER_MARK = "\ufeff"
# DOS programs end a file with this character.
_END_OF_FILE_MARK = "\x1a"
# Latin-1 has one character for each byte, so text that is read in it can be turned back into the file's bytes.
_RAW_BYTES = "latin-1"
# The last one takes any bytes, so that one damaged line does not stop the reading of a large corpus.
_LINE_ENCODINGS = (*TEXT_ENCODINGS, _RAW_BYTES)


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Read a text file in UTF-8, UTF-16 or Windows-1252, with any line ending, without holding it in memory.

    Args:
        path: The file, which may be gzipped.

    Yields:
        Each line's number, counted from 1, and its text without the ending.

    Raises:
        UsageError: The file cannot be read, is not text, or has a line of over `MAX_LINE_CHARACTERS`.
    """
    try:
        with path.open("rb") as file:
            is_gzipped = file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC)
            contents = gzip.GzipFile(fileobj=file) if is_gzipped else file
            for number, line in enumerate(_decoded_lines(contents), 1):
                line = line.removesuffix("\n")
                if "\0" in line:
                    raise UsageError(f"{path}, line {number}: this is not text; save it as UTF-8")
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UsageError(
                        f"{path}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
                    )
                yield number, line.lstrip(_BYTE_ORDER_MARK).rstrip(_END_OF_FILE_MARK)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except (EOFError, UnicodeError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {error}") from error


def _decoded_lines(contents: io.BufferedReader | gzip.GzipFile) -> Iterator[str]:
    """UTF-16 is known from its mark. Other files are decoded by the line, as the first accent may be anywhere."""
    from bs4.dammit import EncodingDetector, UnicodeDammit

    _, marked_encoding = EncodingDetector.strip_byte_order_mark(contents.peek(_MAX_CHARACTER_BYTES))
    is_wide = marked_encoding not in (None, "utf-8")
    text = io.TextIOWrapper(contents, marked_encoding if is_wide else _RAW_BYTES)
    # A line that is cut here is over the limit in any encoding, and is refused.
    read_line = functools.partial(text.readline, _MAX_CHARACTER_BYTES * (MAX_LINE_CHARACTERS + 1))
    for line in iter(read_line, ""):
        if is_wide or line.isascii():
            yield line
        else:
            yield UnicodeDammit(line.encode(_RAW_BYTES), user_encodings=_LINE_ENCODINGS).unicode_markup or ""


def plain_suffix(path: Path) -> str:
    """Return a file's suffix in lower case, looking past `.gz`: `.csv` for `Train.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
