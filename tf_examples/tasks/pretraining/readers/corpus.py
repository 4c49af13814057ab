"""What a reader of the kind `corpus` gives. Its `read(paths)` takes the files of one split, and returns a `Corpus`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from tf_examples.data.text.rows import NOTE, Row, Skipped
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.tasks.pretraining.config import PretrainingRecipe

CORPUS = "corpus"

# Optional keys of a row, for a corpus that comes masked and paired. The strings name files in users' caches.
# 1 + the hidden token at each masked position, and 0 elsewhere.
STORED_MLM_LABELS = "given_words"
# 1 + the sentence-pair label at each sequence's start, and 0 elsewhere.
STORED_PAIR_LABELS = "given_order"
# Optional keys for a corpus that is paired anew at each step; see `sentence_pairs.py`.
# 1 at each token that starts a sentence, and at a sequence's last end mark if its text ends one.
SENTENCE_STARTS = f"{NOTE}sentence_starts"
# The `second_part_kind` of each of the row's sequences.
PART_KINDS = f"{NOTE}part_kinds"


class Corpus(Protocol):
    """The files of one split. They are read in a stream, so that memory does not grow with the corpus."""

    def texts(self) -> Iterator[str]:
        """Return the texts that a vocabulary is learned from."""

    def rows(self, tokenizer: Tokenizer, recipe: PretrainingRecipe, skipped: Skipped) -> Iterator[Row]:
        """Return rows of `token_ids`, `token_types` and a `mask` that numbers the packed sequences from 1.

        What is left out is counted in `skipped`.
        """
