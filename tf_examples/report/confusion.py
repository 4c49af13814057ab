"""What a confusion matrix says about each class. `counts` has a row for each true class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

# With more classes than this, the matrix itself is not shown.
MAX_MATRIX_CLASSES = 40
_MAX_LISTED_CONFUSIONS = 10


class Confusion(NamedTuple):
    """How many examples of one class were taken for another."""

    examples: int
    true_class: str
    predicted_class: str


class ClassScore(NamedTuple):
    """One class's scores. The precision of a class that was never predicted is None, as is an absent one's recall."""

    name: str
    examples: int
    precision: float | None
    recall: float | None


def commonest_confusions(classes: Sequence[str], counts: Sequence[Sequence[int]]) -> list[Confusion]:
    """Return the mistakes that were made most often."""
    confusions = []
    for true_index, row in enumerate(counts):
        for predicted_index, count in enumerate(row):
            if count and predicted_index != true_index:
                confusions.append(Confusion(count, classes[true_index], classes[predicted_index]))
    return sorted(confusions, reverse=True)[:_MAX_LISTED_CONFUSIONS]


def class_scores(classes: Sequence[str], counts: Sequence[Sequence[int]]) -> list[ClassScore]:
    """Return each class's precision and recall."""
    scores = []
    for index, name in enumerate(classes):
        correct = counts[index][index]
        examples = sum(counts[index])
        predicted = sum(row[index] for row in counts)
        precision = correct / predicted if predicted else None
        scores.append(ClassScore(name, examples, precision, correct / examples if examples else None))
    return scores
