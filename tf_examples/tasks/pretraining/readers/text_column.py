"""A corpus in a column of Parquet, Arrow or JSON Lines files, as Hugging Face's data sets have it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_examples.data.lines import MAX_LINE_CHARACTERS
from tf_examples.data.readers import Reader
from tf_examples.data.text.corpus_files import are_lines_of_a_text, is_text_column_file, texts_in
from tf_examples.errors import UsageError
from tf_examples.tasks.pretraining.readers.plain_text import PlainText


def _lines_of(path: Path) -> Iterator[str]:
    """Each row is a document, unless the rows are the lines of a text file with its blank ones."""
    rows_are_lines, texts = are_lines_of_a_text(texts_in(path))
    for number, text in enumerate(texts, 1):
        lines = text.rstrip("\r\n").split("\n")
        if max(map(len, lines)) > MAX_LINE_CHARACTERS:
            raise UsageError(f"{path}, row {number}: a line is over the limit of {MAX_LINE_CHARACTERS:,} characters")
        if rows_are_lines:
            yield from lines
        else:
            # A blank line inside a document is only between its paragraphs.
            yield from (line for line in lines if line.strip())
            yield ""


def _read(paths: Sequence[Path]) -> PlainText:
    return PlainText(paths, _lines_of)


READER = Reader(recognizes=is_text_column_file, read=_read)
