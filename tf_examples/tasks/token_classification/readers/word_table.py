"""CSV files with a row for each word, and a column that says which sentence the word is in."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tf_examples.data.delimited import column_key
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.readers import Reader
from tf_examples.data.text.tables import open_text_table, text_in
from tf_examples.errors import UsageError
from tf_examples.tasks.token_classification.readers.sentences import (
    TAG_COLUMNS,
    WORD_COLUMNS,
    Columns,
    Sentence,
    find_column,
    missing_column,
)

SENTENCE_COLUMNS = ("sentence_id", "sent_id", "sentence_idx", "sentence_number", "sentence")


def read_word_table(path: Path, columns: Columns) -> Iterator[Sentence]:
    """Yield the sentences. A row whose sentence is left empty belongs to the same one as the row above."""
    table = open_text_table(path, [*WORD_COLUMNS, *TAG_COLUMNS, *SENTENCE_COLUMNS])
    word_key = find_column(table.columns, columns.words, WORD_COLUMNS)
    tag_key = find_column(table.columns, columns.tags, TAG_COLUMNS)
    sentence_key = find_column(table.columns, None, SENTENCE_COLUMNS)
    if word_key is None:
        raise missing_column(str(path), "text", table.columns)
    if tag_key is None and columns.needs_tags:
        raise missing_column(str(path), "label", table.columns)
    if sentence_key is None:
        raise UsageError(f"{path} should have a row for each word, and a column sentence_id that tells sentences apart")

    sentence = None
    current_id = ""
    for line, cells in table.rows:
        location = f"{path}, line {line}"
        sentence_id = text_in(cells, sentence_key, location) or current_id
        if sentence is None or sentence_id != current_id:
            if sentence:
                yield sentence
            sentence = Sentence(path, line, [], [])
            current_id = sentence_id
        sentence.words.append(text_in(cells, word_key, location))
        sentence.tags.append(text_in(cells, tag_key, location) if tag_key else "")
    if sentence:
        yield sentence


def _is_word_table(path: Path) -> bool:
    """A TSV file without a column for the sentence is a CoNLL file."""
    if plain_suffix(path) != ".tsv":
        return plain_suffix(path) == ".csv"
    _, first_line = next(read_lines(path), (0, ""))
    keys = [column_key(name) for name in first_line.split("\t")]
    return bool(find_column(keys, None, SENTENCE_COLUMNS) and find_column(keys, None, WORD_COLUMNS))


READER = Reader(recognizes=_is_word_table, read=read_word_table)
