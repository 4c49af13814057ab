"""Packs short sequences into shared rows, so that little of a batch is padding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tf_examples.data.text.tokenizer import EncoderInput
from tf_examples.models.language import names
from tf_examples.tasks.pretraining.readers.corpus import SENTENCE_STARTS

# Two tokens between a start mark and an end mark. A row with less room than this is full.
_SHORTEST_SEQUENCE = 4

PackedRow = dict[str, list[int]]


class MarkedSequence(NamedTuple):
    """An `EncoderInput` with its `SENTENCE_STARTS`."""

    token_ids: list[int]
    token_types: list[int]
    sentence_starts: list[int]


def pack_sequences(
    sequences: Iterable[EncoderInput | MarkedSequence], max_length: int, max_sequences: int
) -> list[PackedRow]:
    """Put each sequence, longest first, into the first row that has room for it.

    Args:
        sequences: The ids and the token types of each.
        max_length: The most tokens in a row.
        max_sequences: The most sequences in a row.

    Returns:
        Rows of `token_ids`, `token_types` and a `mask` that numbers the row's sequences from 1. Marked
        sequences add their `SENTENCE_STARTS`.
    """
    rows: list[PackedRow] = []
    open_rows: list[PackedRow] = []
    for sequence in sorted(sequences, key=lambda sequence: -len(sequence.token_ids)):
        token_ids = sequence.token_ids
        row = _first_with_room(open_rows, max_length - len(token_ids))
        if row is None:
            row = {names.TOKEN_IDS: [], names.TOKEN_TYPES: [], names.MASK: []}
            rows.append(row)
            open_rows.append(row)
        sequence_number = max(row[names.MASK], default=0) + 1
        row[names.TOKEN_IDS] += token_ids
        row[names.TOKEN_TYPES] += sequence.token_types
        if isinstance(sequence, MarkedSequence):
            row.setdefault(SENTENCE_STARTS, []).extend(sequence.sentence_starts)
        row[names.MASK] += [sequence_number] * len(token_ids)
        if sequence_number == max_sequences or len(row[names.MASK]) + _SHORTEST_SEQUENCE > max_length:
            open_rows = [other for other in open_rows if other is not row]
    return rows


def _first_with_room(rows: list[PackedRow], max_used: int) -> PackedRow | None:
    for row in rows:
        if len(row[names.MASK]) <= max_used:
            return row
    return None
