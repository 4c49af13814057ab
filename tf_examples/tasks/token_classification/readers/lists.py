"""JSON Lines files and Hugging Face shards, in which each row has a list of words and a list of tags."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tf_examples.data import hugging_face
from tf_examples.data.delimited import column_key
from tf_examples.data.lines import plain_suffix
from tf_examples.data.readers import Reader
from tf_examples.data.text.table_readers import json_objects
from tf_examples.errors import UsageError
from tf_examples.tasks.token_classification.readers.sentences import (
    TAG_COLUMNS,
    WORD_COLUMNS,
    Columns,
    Sentence,
    find_column,
    missing_column,
)


def read_lists(path: Path, columns: Columns) -> Iterator[Sentence]:
    """Yield the sentence of each row. The indices of a `ClassLabel` become its names."""
    is_shard = hugging_face.is_shard(path)
    declared = hugging_face.class_names(path) if is_shard else {}
    names_by_column = {column_key(column): dict(enumerate(names)) for column, names in declared.items()}
    rows = enumerate(hugging_face.read_rows(path), 1) if is_shard else json_objects(path)
    for line, fields in rows:
        location = f"{path}, line {line}"
        row = {column_key(name): value for name, value in fields.items()}
        word_key = find_column(row, columns.words, WORD_COLUMNS)
        if word_key is None:
            raise missing_column(location, "text", row)
        tags = []
        if columns.needs_tags:
            tag_key = find_column(row, columns.tags, TAG_COLUMNS)
            if tag_key is None:
                raise missing_column(location, "label", row)
            names = names_by_column.get(tag_key, {})
            tags = [names.get(tag, str(tag)) for tag in _list_in(row, tag_key, location)]
        yield Sentence(path, line, [str(word) for word in _list_in(row, word_key, location)], tags)


def _list_in(row: Mapping[str, Any], key: str, location: str) -> list[Any]:
    value = row[key]
    if isinstance(value, str):
        return value.split()
    if not isinstance(value, list) or not all(isinstance(item, str | int | float) for item in value):
        raise UsageError(f"{location}: {key} should be a list of texts, not {str(value)[:60]}")
    return value


def _has_lists(path: Path) -> bool:
    return plain_suffix(path) in (".jsonl", ".ndjson", ".json") or hugging_face.is_shard(path)


READER = Reader(recognizes=_has_lists, read=read_lists)
