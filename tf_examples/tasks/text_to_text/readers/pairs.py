"""What a reader of the kind `text_pairs` takes and gives. Its `read(paths, options)` yields each `Pair`."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import NamedTuple

from tf_examples.data.text.rows import Skipped
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.tasks.text_to_text.config import PairData

TEXT_PAIRS = "text_pairs"
ONE_SIDE_EMPTY = "pairs with an empty side"


class Pair(NamedTuple):
    """One example.

    Attributes:
        source: The model's input.
        references: The accepted outputs. Training uses the first.
        group: A hold-out keeps the pairs that have the same number here together.
    """

    source: str
    references: list[str]
    group: int


@dataclass(frozen=True)
class PairOptions:
    """What a reader is told besides the files of one split.

    Attributes:
        settings: The recipe's `data`.
        tokenizer: For a format that holds ids. It is None while a vocabulary is being learned.
        with_targets: False in prediction, where the files need not have any.
        skipped: The reader counts here what it leaves out.
    """

    settings: PairData
    tokenizer: Tokenizer | None
    with_targets: bool = True
    skipped: Skipped = field(default_factory=collections.Counter)
