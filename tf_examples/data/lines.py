"""Streams the lines of a text file of any size, plain or gzipped."""

from __future__ import annotations

import functools
import gzip
import io
import re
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
# So much of a file is read to tell which character ends its lines.
_SAMPLE_BYTES = 1 << 18
_LONE_RETURNS = re.compile(r"\r(?![\r\n])")
# Lines end in a carriage return, as on old Macs, where that is so many times as common as a line feed.
_RETURNS_PER_LINE_FEED = 4


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Read a text file in UTF-8, UTF-16 or Windows-1252, with any line ending, without holding it in memory.

    Lines are what `wc -l` counts, so a carriage return inside one is read as a space. It ends a line only in a file
    whose lines all end that way.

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
                line = line.rstrip("\r\n").replace("\r", " ")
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

    sample = contents.read(_SAMPLE_BYTES)
    contents.seek(0)
    _, marked_encoding = EncodingDetector.strip_byte_order_mark(sample)
    is_wide = marked_encoding not in (None, "utf-8")
    encoding = str(marked_encoding) if is_wide else _RAW_BYTES
    newline = None if _has_old_mac_endings(sample.decode(encoding, errors="ignore")) else "\n"
    text = io.TextIOWrapper(contents, encoding, newline=newline)
    # A line that is cut here is over the limit in any encoding, and is refused.
    read_line = functools.partial(text.readline, _MAX_CHARACTER_BYTES * (MAX_LINE_CHARACTERS + 1))
    for line in iter(read_line, ""):
        if is_wide or line.isascii():
            yield line
        else:
            yield UnicodeDammit(line.encode(_RAW_BYTES), user_encodings=_LINE_ENCODINGS).unicode_markup or ""


def _has_old_mac_endings(sample: str) -> bool:
    """Such a file may still have line feeds: in a spreadsheet's cells, or at its very end."""
    line_feeds = sample.rstrip("\n").count("\n")
    returns = len(_LONE_RETURNS.findall(sample))
    if sample.endswith("\r"):
        return returns > line_feeds
    if sample.endswith("\n") and not line_feeds:
        return returns > 1
    return returns > _RETURNS_PER_LINE_FEED * line_feeds


def plain_suffix(path: Path) -> str:
    """Return a file's suffix in lower case, looking past `.gz`: `.csv` for `Train.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
