"""Packs documents end to end into rows, in which each token is predicted exactly once.

Rows come in groups, and a hold-out takes whole groups. A row never has text of two groups.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tf_examples.data.text.rows import GROUP, IDENTITY, Row, in_blocks, text_identity
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.models.language import names
from tf_examples.tasks.language_modeling.documents import Passage

# The key of a row that has the token after each of its `token_ids`. The string names files in users' caches.
NEXT_IDS = "next_ids"

# With fewer documents than this, whole ones would make too coarse a hold-out.
_LEAST_WHOLE_DOCUMENTS = 10
_USUAL_GROUP_COUNT = 50
_CHARACTERS_PER_TOKEN = 4
_PASSAGES_AT_ONCE = 256


class Grouping(NamedTuple):
    """A group has at least `rows` rows, and with `whole_documents` goes on to the end of a document."""

    rows: int
    whole_documents: bool


def choose_grouping(passages: Iterable[Passage], max_length: int) -> Grouping:
    """Go through the text once, to divide it into enough groups of about one size."""
    documents = 0
    characters = 0
    for passage in passages:
        documents += passage.starts_document
        characters += len(passage.text)
    rows = characters // (_CHARACTERS_PER_TOKEN * max_length * _USUAL_GROUP_COUNT)
    return Grouping(rows=max(1, rows), whole_documents=documents >= _LEAST_WHOLE_DOCUMENTS)


def pack_rows(
    passages: Iterable[Passage], tokenizer: Tokenizer, end_id: int, max_length: int, grouping: Grouping
) -> Iterator[Row]:
    """Tokenize the documents, put an end mark after each, and cut the whole into rows.

    Args:
        passages: The text.
        tokenizer: Its tokenizer.
        end_id: The end mark. The very first token is predicted from one too.
        max_length: The tokens in a row. Only the last row of a group may have fewer.
        grouping: What `choose_grouping` returned.

    Yields:
        Rows of `token_ids`, their `next_ids`, and a `mask` of ones.
    """
    packer = _Packer(end_id, max_length, grouping)
    has_text = False
    for block in in_blocks(passages, _PASSAGES_AT_ONCE):
        for passage, token_ids in zip(block, tokenizer.encode([passage.text for passage in block]), strict=True):
            if passage.starts_document and has_text:
                yield from packer.add([end_id])
                yield from packer.before_document(len(token_ids))
            yield from packer.add(token_ids)
            has_text = True
    if has_text:
        yield from packer.add([end_id])
        yield from packer.end_group()


class _Packer:
    """Collects tokens, and yields each row when it is full."""

    def __init__(self, end_id: int, max_length: int, grouping: Grouping) -> None:
        self._max_length = max_length
        self._grouping = grouping
        self._group = 0
        self._rows_in_group = 0
        # The open row's tokens. The first was predicted in the row before, and is here only read.
        self._tokens = [end_id]

    def add(self, token_ids: list[int]) -> Iterator[Row]:
        self._tokens += token_ids
        while len(self._tokens) > self._max_length:
            yield self._take_row(self._max_length)
            if not self._grouping.whole_documents and self._rows_in_group >= self._grouping.rows:
                self._start_group()

    def before_document(self, length: int) -> Iterator[Row]:
        """A group that is large enough ends before a document that would run over into another row."""
        open_length = len(self._tokens) - 1
        is_large_enough = self._rows_in_group + bool(open_length) >= self._grouping.rows
        fits = 0 < open_length < self._max_length - length
        if self._grouping.whole_documents and is_large_enough and not fits:
            yield from self.end_group()

    def end_group(self) -> Iterator[Row]:
        if len(self._tokens) > 1:
            yield self._take_row(len(self._tokens) - 1)
        self._start_group()

    def _start_group(self) -> None:
        self._group += 1
        self._rows_in_group = 0

    def _take_row(self, length: int) -> Row:
        tokens = np.array(self._tokens[: length + 1], np.int32)
        del self._tokens[:length]
        self._rows_in_group += 1
        return {
            names.TOKEN_IDS: tokens[:-1],
            NEXT_IDS: tokens[1:],
            names.MASK: np.ones(length, np.int32),
            GROUP: self._group,
            IDENTITY: text_identity(tokens.tobytes().hex()),
        }
