"""The TFRecords of BERT's own pre-training scripts, plain or packed. They come masked and paired."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tf_examples.data import tfrecords
from tf_examples.data.readers import Reader
from tf_examples.data.source import Arrays
from tf_examples.data.text.records import integer_records
from tf_examples.data.text.rows import Row, Skipped
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.errors import UsageError
from tf_examples.models.language import names
from tf_examples.tasks.pretraining.config import PretrainingRecipe
from tf_examples.tasks.pretraining.readers.corpus import STORED_MLM_LABELS, STORED_PAIR_LABELS


@dataclass(frozen=True)
class BertRecords:
    """The record files of one split."""

    paths: Sequence[Path]

    def texts(self) -> Iterator[str]:
        """Refuse, since the records hold no text."""
        raise UsageError(f"{self.paths[0]} holds ids; name their vocabulary with --set data.tokenizer=vocab.txt")

    def rows(self, tokenizer: Tokenizer, recipe: PretrainingRecipe, skipped: Skipped) -> Iterator[Row]:
        """Return a row for each record."""
        return record_rows(self.paths, tokenizer.size)


def record_rows(paths: Sequence[Path], vocab_size: int) -> Iterator[Row]:
    """Yield each record without its padding. A token beyond `vocab_size` is refused."""
    for location, record in integer_records(paths, ("input_ids", "input_mask", "segment_ids")):
        token_ids = record["input_ids"]
        is_token = record["input_mask"] > 0
        try:
            mlm_labels = _mlm_labels(record)
            padded_row = {
                names.TOKEN_IDS: token_ids,
                names.TOKEN_TYPES: record["segment_ids"],
                names.MASK: _sequence_numbers(record),
                STORED_MLM_LABELS: mlm_labels,
                STORED_PAIR_LABELS: _pair_labels(record),
            }
            row = {key: values[is_token] for key, values in padded_row.items()}
        except (IndexError, KeyError, ValueError) as error:
            raise UsageError(f"{location}: its features do not fit together: {error}") from error
        if not is_token.any() or token_ids.min() < 0 or max(token_ids.max(), mlm_labels.max() - 1) >= vocab_size:
            raise UsageError(f"{location} is empty, or has a word outside the vocabulary of {vocab_size:,}")
        yield row


def _sequence_numbers(record: Arrays) -> np.ndarray:
    """In a packed record, each sequence counts its positions from 0 again."""
    if "positions" in record:
        return np.cumsum(record["positions"] == 0)
    return record["input_mask"]


def _mlm_labels(record: Arrays) -> np.ndarray:
    labels = np.zeros_like(record["input_mask"])
    if "masked_lm_positions" in record:
        is_used = record["masked_lm_weights"] > 0
        labels[record["masked_lm_positions"][is_used]] = record["masked_lm_ids"][is_used] + 1
    return labels


def _pair_labels(record: Arrays) -> np.ndarray:
    labels = np.zeros_like(record["input_mask"])
    if "next_sentence_labels" in record:
        # A record that is not packed has one label, for the sequence at position 0.
        is_used = record.get("next_sentence_weights", np.ones(1)) > 0
        starts = record.get("next_sentence_positions", np.zeros(1, int))
        labels[starts[is_used]] = record["next_sentence_labels"][is_used] + 1
    return labels


READER = Reader(recognizes=tfrecords.is_tfrecord, read=BertRecords)
