"""Reads files as documents of raw text, with their spaces and line breaks. No document has to fit in memory."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.text.corpus_files import (
    HEADING,
    are_lines_of_a_text,
    is_delimited_file,
    is_plain_text,
    is_text_column_file,
    texts_in,
)
from tf_examples.data.text.tokenizer import END_OF_TEXT
from tf_examples.errors import UsageError

# A document is tokenized in passages of about this length.
_PASSAGE_CHARACTERS = 20_000
_LINE_ENDING = re.compile(r"\r\n?|\n")
# Stands among the lines, where a document ends.
_END = None


class Passage(NamedTuple):
    """A part of a document. The parts join with nothing between them."""

    text: str
    starts_document: bool


def is_document_file(path: Path) -> bool:
    """Return whether a file in a data folder holds text to learn from."""
    return is_plain_text(path) or is_text_column_file(path) or is_delimited_file(path)


def read_texts(path: Path, column: str | None) -> Iterator[str]:
    """Yield each row of a table's text column, or each line of any other file."""
    if _is_table(path):
        return texts_in(path, column)
    return (line for _, line in read_lines(path))


def read_passages(paths: Sequence[Path], column: str | None) -> Iterator[Passage]:
    """Yield the text of the files. A file, a table's row, `<|endoftext|>` and a WikiText title each end a document."""
    for path in paths:
        if column and not _is_table(path):
            raise UsageError(f"data.text={column} names a column, and {path} is plain text")
        runs = itertools.groupby(_lines_and_ends(path, column), key=lambda line: line is _END)
        for is_end, lines in runs:
            if not is_end:
                yield from _passages(map(str, lines))


def _is_table(path: Path) -> bool:
    """A file that the user named outright may have any suffix."""
    return is_text_column_file(path) or is_delimited_file(path) or plain_suffix(path) == ".json"


def _lines_and_ends(path: Path, column: str | None) -> Iterator[str | None]:
    texts = read_texts(path, column)
    are_lines = True
    if _is_table(path):
        are_lines, texts = are_lines_of_a_text(texts)
    for text in texts:
        if not are_lines or HEADING.fullmatch(text):
            yield _END
        for number, part in enumerate(text.rstrip("\r\n").split(END_OF_TEXT)):
            if number:
                yield _END
            yield from _LINE_ENDING.split(part)


def _passages(lines: Iterable[str]) -> Iterator[Passage]:
    """Join a document's lines, without the blank ones around it.

    A passage ends just before white space, where a token ends too. So the tokens are those of the whole document.
    """
    text = ""
    is_first = True
    for line in itertools.dropwhile(lambda line: not line.strip(), lines):
        text += line + "\n"
        if len(text) > _PASSAGE_CHARACTERS and line.strip():
            passage = text.rstrip()
            yield Passage(passage, is_first)
            text = text[len(passage) :]
            is_first = False
    if text.strip():
        yield Passage(text.rstrip(), is_first)
