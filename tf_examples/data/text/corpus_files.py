"""The files that hold a corpus: plain text, or a column of a table as Hugging Face's data sets have it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tf_examples.data import hugging_face
from tf_examples.data.delimited import column_key
from tf_examples.data.lines import plain_suffix
from tf_examples.data.text.table_readers import DELIMITED, json_objects
from tf_examples.errors import UsageError

# An article's title, in WikiText's form: " = Title = ".
HEADING = re.compile(r"\s*= [^=].*[^=] =\s*")

_USUAL_COLUMNS = ("text", "content", "document", "article", "sentence")
_SAMPLE_ROWS = 200
# WikiText has a row for each line, and so one row in three is empty. Documents seldom are.
_EMPTY_SHARE_OF_LINES = 0.2


def is_plain_text(path: Path) -> bool:
    """Return whether a file in a data folder is plain text of a corpus."""
    has_text_suffix = plain_suffix(path) in (".txt", ".tokens", ".raw")
    return has_text_suffix and not path.name.lower().startswith(("readme", "license", "vocab"))


def is_text_column_file(path: Path) -> bool:
    """Return whether a file in a data folder is JSON Lines, Parquet or Arrow."""
    is_json_lines = plain_suffix(path) in (".jsonl", ".ndjson") or path.name.lower().endswith(".json.gz")
    return is_json_lines or hugging_face.is_shard(path)


def is_delimited_file(path: Path) -> bool:
    """Return whether a file is CSV or TSV."""
    return plain_suffix(path) in (".csv", ".tsv")


def texts_in(path: Path, named_column: str | None = None) -> Iterator[str]:
    """Yield each row's text: from the named column, else from one with a usual name, else from the only text."""
    column = None
    for number, row in enumerate(_rows_of(path, named_column), 1):
        column = column or _text_column(path, row, named_column)
        if column not in row or not isinstance(row[column], str | None):
            raise UsageError(f"{path}, row {number}: {column} should be a text")
        yield row[column] or ""


def are_lines_of_a_text(texts: Iterator[str]) -> tuple[bool, Iterator[str]]:
    """Tell whether rows are the lines of a text file with its blank ones, and not documents. Also return the rows."""
    sample = list(itertools.islice(texts, _SAMPLE_ROWS))
    has_blank_rows = sum(not text.strip() for text in sample) > _EMPTY_SHARE_OF_LINES * len(sample)
    are_lines = has_blank_rows and not any("\n" in text.strip() for text in sample)
    return are_lines, itertools.chain(sample, texts)


def _rows_of(path: Path, named_column: str | None) -> Iterator[Mapping[str, Any]]:
    if hugging_face.is_shard(path):
        return hugging_face.read_rows(path)
    if is_delimited_file(path):
        return (row for _, row in DELIMITED.read(path, [named_column] if named_column else _USUAL_COLUMNS))
    return (row for _, row in json_objects(path))


def _text_column(path: Path, row: Mapping[str, Any], named_column: str | None) -> str:
    by_key = {column_key(name): name for name in row}
    wanted = [column_key(named_column)] if named_column else _USUAL_COLUMNS
    found = [by_key[key] for key in wanted if key in by_key][:1]
    if not found and not named_column:
        found = [name for name, value in row.items() if isinstance(value, str)]
    if len(found) != 1:
        raise UsageError(f"{path} should have a column called {named_column or 'text'}; it has {', '.join(row)}")
    return found[0]
