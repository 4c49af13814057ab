"""Tensor2Tensor's translation records, packed or not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tf_examples.data import tfrecords
from tf_examples.data.readers import Reader
from tf_examples.data.source import Arrays
from tf_examples.data.text.records import integer_records
from tf_examples.data.text.subwords import END_ID
from tf_examples.errors import UsageError
from tf_examples.tasks.text_to_text.readers.pairs import Pair, PairOptions


def record_pairs(paths: Sequence[Path]) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the ids of each source and its target, taken out of their pack and without end marks."""
    for location, record in integer_records(paths, ("inputs", "targets")):
        sources = _unpack(record, "inputs", location)
        targets = _unpack(record, "targets", location)
        if len(sources) != len(targets):
            raise UsageError(f"{location} packs {len(sources)} sources and {len(targets)} targets")
        yield from zip(sources, targets, strict=True)


def _unpack(record: Arrays, feature: str, location: str) -> list[list[int]]:
    """A packed record numbers its sentences from 1 in a second feature. A plain one is a single sentence."""
    token_ids = record[feature]
    segments = record.get(f"{feature}_segmentation", np.ones_like(token_ids))
    if len(segments) != len(token_ids):
        raise UsageError(f"{location}: {feature} and its segmentation differ in length")
    is_text = token_ids > END_ID
    return [token_ids[is_text & (segments == number)].tolist() for number in np.unique(segments[segments > 0])]


def _read_pairs(paths: Sequence[Path], options: PairOptions) -> Iterator[Pair]:
    tokenizer = options.tokenizer
    if tokenizer is None:
        raise UsageError(f"{paths[0]} holds ids; name their vocabulary with --set data.tokenizer=FILE.subwords")
    for number, (source_ids, target_ids) in enumerate(record_pairs(paths)):
        yield Pair(tokenizer.decode(source_ids), [tokenizer.decode(target_ids)], group=number)


READER = Reader(recognizes=tfrecords.is_tfrecord, read=_read_pairs)
