"""Makes the two parts of a sequence, so that only their meaning tells whether they belong together in that order.

A model takes any shortcut to the label: a part that starts in mid-sentence, or one that is longer than the other. So a
false part always has the form of the true one that it stands for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf_examples.data.source import Source
from tf_examples.data.text.rows import TokenRows, stored_rows
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.models.language import names
from tf_examples.tasks.pretraining.readers.corpus import PART_KINDS, SENTENCE_STARTS

_ALTERED_SHARE = 0.5
# Above the length of any part.
_MAX_LENGTH = 1 << 20
# Where a sequence is not whole sentences, up to one token in so many is dropped at each end.
_TRIMMED_PARTS = 8

_ROW_KEYS = (names.TOKEN_IDS, names.TOKEN_TYPES, names.MASK)


class StoredPair(NamedTuple):
    """One sequence without its special tokens.

    Attributes:
        token_ids: Both parts.
        cut: The position at which the second starts.
        boundaries: Whether a sentence starts at each position, and as the last entry whether one ends after them.
    """

    token_ids: np.ndarray
    cut: int
    boundaries: np.ndarray


class Pair(NamedTuple):
    """The two parts that the model reads, and whether the second is not what follows the first."""

    first: np.ndarray
    second: np.ndarray
    is_altered: bool


def sequences_in(row: Mapping[str, Sequence[int] | np.ndarray], tokenizer: Tokenizer) -> list[StoredPair]:
    """Take a packed row apart. A row without `SENTENCE_STARTS` is taken to have none."""
    token_ids, token_types, mask = (np.asarray(row[key]) for key in _ROW_KEYS)
    starts = np.asarray(row.get(SENTENCE_STARTS, np.zeros_like(mask))) > 0
    is_text = (token_ids != tokenizer.start_id) & (token_ids != tokenizer.end_id)
    sequences = []
    for number in range(1, mask.max() + 1):
        in_sequence = mask == number
        text = in_sequence & is_text
        boundaries = np.append(starts[text], starts[in_sequence][-1])
        sequences.append(StoredPair(token_ids[text], int(np.sum(token_types[text] == 0)), boundaries))
    return sequences


def second_part_kind(sequence: StoredPair) -> int:
    """Return a number that second parts share if they start alike, end alike and are equally long."""
    form = 2 * int(sequence.boundaries[sequence.cut]) + int(sequence.boundaries[-1])
    return form * _MAX_LENGTH + len(sequence.token_ids) - sequence.cut


class PairMaker:
    """Makes the pairs of one split.

    Args:
        split: Rows of sequences that have two parts.
        tokenizer: Their tokenizer.
        objective: `next_sentence` or `sentence_order`.
    """

    def __init__(self, split: Source, tokenizer: Tokenizer, objective: str) -> None:
        self._rows, self._row_numbers = stored_rows(split)
        self._tokenizer = tokenizer
        self._parts = _PartIndex(self._rows, self._row_numbers) if objective == "next_sentence" else None

    def pairs_of(self, index: int, random: np.random.Generator) -> list[Pair]:
        """Return a pair for each sequence of one of the split's rows. Half of them are altered."""
        row_number = int(self._row_numbers[index])
        pairs = []
        for place, sequence in enumerate(self._sequences(row_number)):
            is_altered = random.random() < _ALTERED_SHARE
            if self._parts is None:
                first, second = _interchangeable_parts(sequence, random)
                pairs.append(Pair(second, first, True) if is_altered else Pair(first, second, False))
                continue
            other_row, other_place = self._parts.draw(second_part_kind(sequence), (row_number, place), random)
            other = self._sequences(other_row)[other_place]
            is_altered = is_altered and (other_row, other_place) != (row_number, place)
            pairs.append(_next_sentence_pair(sequence, other, is_altered))
        return pairs

    def _sequences(self, row_number: int) -> list[StoredPair]:
        keys = [key for key in (*_ROW_KEYS, SENTENCE_STARTS) if self._rows.has(key)]
        return sequences_in({key: self._rows.list_at(key, row_number) for key in keys}, self._tokenizer)


class _PartIndex:
    """The second parts of a split, sorted by their kind. A part is named by its row and its place in that."""

    def __init__(self, rows: TokenRows, row_numbers: np.ndarray) -> None:
        counts = rows.sizes(PART_KINDS)
        is_in_split = np.zeros(len(rows), bool)
        is_in_split[row_numbers] = True
        parts = np.flatnonzero(np.repeat(is_in_split, counts))
        kinds = rows.values(PART_KINDS)
        self._parts = parts[np.argsort(kinds[parts], kind="stable")]
        self._kinds = kinds[self._parts]
        self._first_parts = np.cumsum(counts) - counts

    def draw(self, kind: int, own: tuple[int, int], random: np.random.Generator) -> tuple[int, int]:
        """Return a part of this kind other than `own`, or else its nearest neighbour. A lone part gets itself."""
        own_row, own_place = own
        own_part = self._first_parts[own_row] + own_place
        start, end = np.searchsorted(self._kinds, np.array([kind, kind + 1], self._kinds.dtype))
        if end - start > 1:
            # The last of them stands in for the part itself.
            part = self._parts[random.integers(start, end - 1)]
            part = self._parts[end - 1] if part == own_part else part
        else:
            neighbours = [position for position in (start - 1, end) if 0 <= position < len(self._parts)]
            nearest = min(neighbours, key=lambda position: abs(int(self._kinds[position]) - kind), default=start)
            part = self._parts[nearest]
        row = int(np.searchsorted(self._first_parts, part, "right")) - 1
        return row, int(part - self._first_parts[row])


def _next_sentence_pair(sequence: StoredPair, other: StoredPair, is_altered: bool) -> Pair:
    """Second parts that differ in kind both lose their end, so that neither is the longer or the finished one."""
    true_part = sequence.token_ids[sequence.cut :]
    false_part = other.token_ids[other.cut :]
    length = len(true_part)
    if second_part_kind(other) != second_part_kind(sequence):
        length = max(1, min(len(true_part), len(false_part)) - 1)
    second = false_part if is_altered else true_part
    return Pair(sequence.token_ids[: sequence.cut], second[:length], is_altered)


def _interchangeable_parts(sequence: StoredPair, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Whole sentences are cut at any boundary. Other text loses both ends, so that every edge is in mid-sentence."""
    token_ids = sequence.token_ids
    inner_boundaries = np.flatnonzero(sequence.boundaries[1:-1]) + 1
    if len(inner_boundaries) and sequence.boundaries[0] and sequence.boundaries[-1]:
        cut = random.choice(inner_boundaries)
        return token_ids[:cut], token_ids[cut:]
    start = 0
    end = len(token_ids)
    if len(token_ids) >= 4:
        most = max(1, len(token_ids) // _TRIMMED_PARTS)
        start += int(random.integers(1, most, endpoint=True))
        end -= int(random.integers(1, most, endpoint=True))
    half = (end - start) // 2
    return token_ids[start : start + half], token_ids[start + half : start + 2 * half]
