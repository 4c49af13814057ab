"""SQuAD's official scores: exact match and F1 over words."""

from __future__ import annotations

import collections
import re
import string
from collections.abc import Sequence

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def answer_scores(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Score each prediction against the best of its references.

    Args:
        predictions: An answer for each question. An empty one says that there is none.
        references: The accepted answers to each question. There are none if it cannot be answered.

    Returns:
        The means `f1` and `exact_match`, out of 100.

    Example:
        >>> answer_scores(["The cat!"], [["a cat"]])
        {'f1': 100.0, 'exact_match': 100.0}
    """
    exact_matches = 0
    f1_sum = 0.0
    for prediction, answers in zip(predictions, references, strict=True):
        predicted = _normalized_words(prediction)
        accepted = [words for words in map(_normalized_words, answers) if words]
        if not accepted:
            accepted = [[]]
        if predicted in accepted:
            exact_matches += 1
        f1_sum += max(_f1(predicted, reference) for reference in accepted)
    return {"f1": 100 * f1_sum / len(predictions), "exact_match": 100 * exact_matches / len(predictions)}


def _normalized_words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _f1(predicted: list[str], reference: list[str]) -> float:
    if not predicted and not reference:
        return 1.0
    shared = collections.Counter(predicted) & collections.Counter(reference)
    return 2 * shared.total() / (len(predicted) + len(reference))
