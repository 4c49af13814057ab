"""Turns a sentence into the rows that the model reads. A long one becomes several overlapping windows."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.tasks.shared.text.encoder import encoder_row

# At each end where a window cuts its sentence, one token in so many is only context for the words that it tags.
_CONTEXT_PARTS = 4


class Window(NamedTuple):
    """A part of a sentence.

    Attributes:
        inputs: The model's inputs.
        words: The numbers of the words that this window tags. Each word of a sentence is in exactly one window's.
        positions: For each of those words, where its first token is in `inputs`.
    """

    inputs: dict[str, Any]
    words: range
    positions: list[int]


def make_windows(words: Sequence[str], tokenizer: Tokenizer, max_length: int) -> Iterator[Window]:
    """Yield the windows of a sentence in order. None has more than `max_length` tokens."""
    # A byte-level tokenizer knows the start of a word by the space before it.
    encoded = tokenizer.encode([f" {word}" for word in words])
    # A word that the tokenizer drops, such as a control character, still needs a token to carry its tag.
    pieces = [token_ids or [tokenizer.mask_id] for token_ids in encoded]
    token_ids = list(itertools.chain.from_iterable(pieces))
    word_starts = [0, *itertools.accumulate(map(len, pieces))][:-1]

    room = max_length - len(tokenizer.join([]).token_ids)
    context = room // _CONTEXT_PARTS
    first_word = 0
    while first_word < len(words):
        begin = max(0, min(word_starts[first_word] - context, len(token_ids) - room))
        end = begin + room
        tagged_end = end if end >= len(token_ids) else end - context
        tagged = range(first_word, bisect.bisect_left(word_starts, tagged_end))
        # The start mark comes first.
        positions = [1 + word_starts[word] - begin for word in tagged]
        yield Window(encoder_row(tokenizer.join(token_ids[begin:end])), tagged, positions)
        first_word = tagged.stop
