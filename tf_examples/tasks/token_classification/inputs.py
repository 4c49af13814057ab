"""Reads the texts to tag, and divides them into words."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_examples.data.delimited import column_key
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.text.labelled import read_texts
from tf_examples.data.text.tables import open_text_table
from tf_examples.errors import import_extra
from tf_examples.tasks.shared.text.inputs import bad_input
from tf_examples.tasks.token_classification.config import TaggedTextData
from tf_examples.tasks.token_classification.readers.conll import CONLL_SUFFIXES
from tf_examples.tasks.token_classification.readers.sentences import WORD_COLUMNS, Columns, find_column, read_sentences

# These scripts put no space between words, and their corpora tag each character.
_CHARACTER_AS_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
# A text file is told from a CoNLL file by this many lines.
_SAMPLE_LINES = 20


class WordsOfText(NamedTuple):
    """A `text`, and the `spans` of its words: where the characters of each start and end."""

    text: str
    spans: list[tuple[int, int]]

    @property
    def words(self) -> list[str]:
        """The words themselves."""
        return [self.text[start:end] for start, end in self.spans]


def split_into_words(text: str) -> WordsOfText:
    """Divide a text at white space and punctuation, as tagged corpora do."""
    tokenizers = import_extra("tokenizers", "text")
    splitters = tokenizers.pre_tokenizers
    characters = splitters.Split(tokenizers.Regex(_CHARACTER_AS_WORD), "isolated")
    splitter = splitters.Sequence([splitters.BertPreTokenizer(), characters])
    # Half of a surrogate pair becomes one question mark, so that the offsets stay right.
    pieces = splitter.pre_tokenize_str(text.encode(errors="replace").decode())
    return WordsOfText(text, [span for _, span in pieces])


def join_words(words: Sequence[str]) -> WordsOfText:
    """Make a text of words that are already divided, with a space between them."""
    starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    return WordsOfText(
        " ".join(words), [(start, start + len(word)) for word, start in zip(words, starts, strict=False)]
    )


def as_words(value: Any, position: int, settings: TaggedTextData) -> WordsOfText:
    """Read one of a caller's inputs: a text, a list of words, or a dictionary with either."""
    if isinstance(value, Mapping):
        row = {column_key(str(name)): cell for name, cell in value.items()}
        key = find_column(row, settings.text, ()) or find_column(row, None, (*WORD_COLUMNS, "text", "sentence"))
        value = row[key] if key else value
    if isinstance(value, str):
        return split_into_words(value)
    if isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
        return join_words(value)
    raise bad_input(position, value, "a text, a list of words, or a dictionary with text or tokens")


def read_inputs(path: Path, settings: TaggedTextData, tag_names: Collection[str]) -> Iterator[tuple[int, WordsOfText]]:
    """Yield the line number and the words of each text in a file: tagged text, a table, or one text on each line."""
    if _has_divided_words(path, settings, tag_names):
        for sentence in read_sentences([path], Columns(settings.text, needs_tags=False)):
            yield sentence.line, join_words(sentence.words)
    elif plain_suffix(path) == ".txt":
        # The lines are not stripped, so that offsets count from the start of the line.
        for line, text in read_lines(path):
            if text.strip():
                yield line, split_into_words(text)
    else:
        for example in read_texts(path, [], None):
            yield example.line, split_into_words(" ".join(example.texts))


def _has_divided_words(path: Path, settings: TaggedTextData, tag_names: Collection[str]) -> bool:
    suffix = plain_suffix(path)
    if suffix in CONLL_SUFFIXES:
        return True
    if suffix in (".txt", ".tsv"):
        lines = [text.split() for _, text in itertools.islice(read_lines(path), _SAMPLE_LINES) if text.strip()]
        tagged_lines = [cells for cells in lines if any(cell in tag_names for cell in cells[1:])]
        if 2 * len(tagged_lines) > len(lines):
            return True
    if suffix == ".txt":
        return False
    columns = open_text_table(path, [*WORD_COLUMNS, "text"]).columns
    return bool(find_column(columns, settings.text, WORD_COLUMNS))
