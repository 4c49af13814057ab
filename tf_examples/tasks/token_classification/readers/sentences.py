"""What the readers of tagged text share: a sentence, the usual names of its columns, and the choice of a reader."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.delimited import column_key
from tf_examples.data.readers import find_reader
from tf_examples.errors import UsageError
from tf_examples.registry import READERS

TAGGED_TEXT = "tagged_text"
# The usual names, in the order in which they are looked for.
WORD_COLUMNS = ("tokens", "words", "token", "word", "form")
TAG_COLUMNS = ("ner_tags", "tags", "labels", "ner", "ner_tag", "tag", "label", "upos", "pos_tags", "pos")


class Columns(NamedTuple):
    """The columns of the `words` and the `tags` that the user named, or None. Prediction has no `needs_tags`."""

    words: str | None = None
    tags: str | None = None
    needs_tags: bool = True


class Sentence(NamedTuple):
    """The `words` that start on a `line` of a file, their `tags` if needed, and whether it `starts_document`."""

    path: Path
    line: int
    words: list[str]
    tags: list[str]
    starts_document: bool = False


def is_tagged_text(path: Path) -> bool:
    """Return whether a file in a data folder is to be read as tagged text."""
    is_about_the_data = path.name.lower().startswith(("readme", "license", "label", "tags.", "classes."))
    return not is_about_the_data and find_reader(TAGGED_TEXT, path) is not None


def read_sentences(paths: Sequence[Path], columns: Columns) -> Iterator[Sentence]:
    """Read the sentences of some files. A word that is only white space is left out, with its tag.

    Example:
        >>> sentence = next(read_sentences([Path("eng.train")], Columns()))
        >>> sentence.words[:2], sentence.tags[:2]
        (['EU', 'rejects'], ['B-ORG', 'O'])
    """
    for path in paths:
        # A file that the user named outright may have any suffix.
        reader = find_reader(TAGGED_TEXT, path) or READERS["conll"].implementation
        for sentence in reader.read(path, columns):
            word_count = len(sentence.words)
            if columns.needs_tags and word_count != len(sentence.tags):
                raise UsageError(f"{path}, line {sentence.line}: {word_count} words have {len(sentence.tags)} tags")
            kept = [position for position in range(word_count) if sentence.words[position].strip()]
            words = [sentence.words[position].strip() for position in kept]
            tags = [sentence.tags[position].strip() for position in kept] if columns.needs_tags else []
            if not all(tags):
                raise UsageError(f"{path}, line {sentence.line}: the word {words[tags.index('')]!r} has no tag")
            if words:
                yield sentence._replace(words=words, tags=tags)


def find_column(keys: Collection[str], named: str | None, usual: Sequence[str]) -> str | None:
    """Return the key of the column that the user named, or else of the first usual one, if it is among `keys`."""
    wanted = [column_key(named)] if named else usual
    return next((key for key in wanted if key in keys), None)


def missing_column(location: str, field: str, keys: Collection[str]) -> UsageError:
    """Return the error for a file that lacks the column of the words (`field` is `text`) or the tags (`label`)."""
    noun = "words" if field == "text" else "tags"
    return UsageError(
        f"{location}: name the column of the {noun} with --set data.{field}=NAME; the columns are {', '.join(keys)}"
    )
