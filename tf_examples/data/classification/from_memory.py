"""Labelled examples that a Python caller passed."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from tf_examples.data.classification.labelled import LabelledImages, numbered
from tf_examples.data.classification.labels_file import MAX_CLASSES
from tf_examples.data.in_memory import first_rows, read_through
from tf_examples.data.source import Columns, Source, Splits, Stream
from tf_examples.data.streams import ENDLESS_BATCHES
from tf_examples.errors import UsageError


class NotClassLabels(UsageError):
    """Targets that a classifier cannot learn."""


def read_from_memory(splits: Splits, num_classes: int | None) -> LabelledImages:
    """Check a caller's labels, and learn the number of classes and the shape of the inputs.

    Args:
        splits: Sources whose rows have `x` (or several `x/...`) and `y`, which is an index or a one-hot vector.
        num_classes: If this is None, every label is read once. Otherwise only those that are in memory are checked.
    """
    highest_label = 0
    for source in (splits.train, splits.eval):
        if source and (num_classes is None or isinstance(source, Columns)):
            highest_label = max(highest_label, _highest_label(source, num_classes or MAX_CLASSES))
    class_names = numbered(num_classes or highest_label + 1)

    inputs = first_rows(splits.train or splits.eval).get("x")
    shape = None if inputs is None else inputs.shape[1:]
    return LabelledImages(splits.train, splits.eval, class_names, shape=shape)


def _highest_label(source: Source | Stream, limit: int) -> int:
    highest = 0
    seen = 0
    for targets in target_batches(source):
        if targets.dtype == object:
            raise UsageError("data: the targets are texts; turn them into class indices, as `np.unique` does")
        labels = targets.reshape(len(targets), -1)
        is_one_hot = labels.shape[1] > 1
        if is_one_hot:
            return labels.shape[1] - 1
        wrong_rows = np.flatnonzero((labels < 0) | (labels >= limit) | (labels != np.round(labels)))
        if len(wrong_rows):
            row = wrong_rows[0]
            raise NotClassLabels(
                f"data: example {seen + row} has the label {labels[row, 0]}, which is not a whole number "
                f"in 0..{limit - 1}"
            )
        highest = max(highest, int(labels.max()))
        seen += len(labels)
    return highest


def target_batches(source: Source | Stream) -> Iterable[np.ndarray]:
    """Return all the targets `y` in batches, or the first ones if there is no end to them."""
    if isinstance(source, Columns):
        return [source.columns["y"]]
    batches = (rows["y"] for rows in read_through(source))
    is_endless = isinstance(source, Stream) and source.length is None
    return itertools.islice(batches, ENDLESS_BATCHES) if is_endless else batches
