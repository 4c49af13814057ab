"""A corpus in a column of Parquet, Arrow or JSON Lines files, as Hugging Face's data sets have it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tf_examples.data import hugging_face
from tf_examples.data.lines import MAX_LINE_CHARACTERS, plain_suffix
from tf_examples.data.readers import Reader
from tf_examples.data.text.table_readers import json_objects
from tf_examples.errors import UsageError
from tf_examples.tasks.pretraining.readers.plain_text import PlainText

_USUAL_COLUMNS = ("text", "content", "document", "article", "sentence")
_SAMPLE_ROWS = 200
# WikiText has a row for each line, and so one row in three is empty. Documents seldom are.
_EMPTY_SHARE_OF_LINES = 0.2


def is_text_column_file(path: Path) -> bool:
    """Return whether a file in a data folder holds a corpus in a column."""
    is_json_lines = plain_suffix(path) in (".jsonl", ".ndjson") or path.name.lower().endswith(".json.gz")
    return is_json_lines or hugging_face.is_shard(path)


def texts_in(path: Path) -> Iterator[str]:
    """Yield each row's text, from the column with a usual name or else from the only one that holds text."""
    rows = hugging_face.read_rows(path) if hugging_face.is_shard(path) else (row for _, row in json_objects(path))
    column = None
    for number, row in enumerate(rows, 1):
        column = column or _text_column(path, row)
        if column not in row or not isinstance(row[column], str | None):
            raise UsageError(f"{path}, row {number}: {column} should be a text")
        yield row[column] or ""


def _text_column(path: Path, row: dict[str, Any]) -> str:
    by_lower_case = {name.lower(): name for name in row}
    usual = [by_lower_case[name] for name in _USUAL_COLUMNS if name in by_lower_case]
    found = usual[:1] or [name for name, value in row.items() if isinstance(value, str)]
    if len(found) != 1:
        raise UsageError(f"{path} should have a column called text; it has {', '.join(row)}")
    return found[0]


def _lines_of(path: Path) -> Iterator[str]:
    """Each row is a document, unless the rows are the lines of a text file with its blank ones."""
    texts = texts_in(path)
    sample = list(itertools.islice(texts, _SAMPLE_ROWS))
    has_blank_rows = sum(not text.strip() for text in sample) > _EMPTY_SHARE_OF_LINES * len(sample)
    rows_are_lines = has_blank_rows and not any("\n" in text.strip() for text in sample)
    for number, text in enumerate(itertools.chain(sample, texts), 1):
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
