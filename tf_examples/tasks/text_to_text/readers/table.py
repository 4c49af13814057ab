"""Pairs in two columns of a CSV, TSV or JSON Lines file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_examples.data.lines import plain_suffix
from tf_examples.data.readers import Reader
from tf_examples.data.text.labelled import read_labelled
from tf_examples.tasks.text_to_text.readers.pairs import Pair, PairOptions


def _is_table(path: Path) -> bool:
    return plain_suffix(path) in (".csv", ".tsv", ".jsonl")


def _read_pairs(paths: Sequence[Path], options: PairOptions) -> Iterator[Pair]:
    source_column = options.settings.source or "source"
    target_column = options.settings.target or "target"
    for number, row in enumerate(read_labelled(paths, [source_column], target_column, options.with_targets)):
        yield Pair(row.texts[0], [row.label], group=number)


READER = Reader(recognizes=_is_table, read=_read_pairs)
