"""Labelled examples that a Python caller passed."""

from __future__ import annotations

import itertools

import numpy as np

from tf_examples.data.classification.labelled import LabelledImages, numbered
from tf_examples.data.classification.labels_file import MAX_CLASSES
from tf_examples.data.in_memory import first_rows, read_through
from tf_examples.data.source import Columns, Source, Splits, Stream
from tf_examples.errors import UsageError

# How much of an endless stream is read to learn the number of classes.
_ENDLESS_BATCHES = 40


def read_given(splits: Splits, num_classes: int | None) -> LabelledImages:
    """Without `num_classes`, every label is read once."""
    highest = 0
    for source in filter(None, (splits.train, splits.eval)):
        if num_classes is None or isinstance(source, Columns):
            highest = max(highest, _highest_label(source, num_classes or MAX_CLASSES))
    inputs = first_rows(splits.train or splits.eval).get("x")
    shape = None if inputs is None else inputs.shape[1:]
    return LabelledImages(splits.train, splits.eval, numbered(num_classes or highest + 1), shape=shape)


def _highest_label(source: Source | Stream, limit: int) -> int:
    batches = iter([source.columns]) if isinstance(source, Columns) else read_through(source)
    if isinstance(source, Stream) and source.length is None:
        batches = itertools.islice(batches, _ENDLESS_BATCHES)
    highest = seen = 0
    for batch in batches:
        labels = batch["y"].reshape(len(batch["y"]), -1)
        if labels.shape[1] > 1:  # one-hot
            return labels.shape[1] - 1
        if len(wrong := np.flatnonzero((labels < 0) | (labels >= limit) | (labels != np.round(labels)))):
            raise UsageError(
                f"data: example {seen + wrong[0]} has the label {labels[wrong[0], 0]}, which is not a whole number "
                f"in 0..{limit - 1}. For regression, pass a loss"
            )
        highest, seen = max(highest, int(labels.max())), seen + len(labels)
    return highest
