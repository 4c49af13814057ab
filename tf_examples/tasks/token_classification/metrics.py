"""The accuracy of the words' tags, and CoNLL's scores of whole entities."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tf_examples.errors import import_extra
from tf_examples.tasks.token_classification.tags import in_usual_scheme


def tagging_metrics(
    true: Sequence[Sequence[int]], predicted: Sequence[Sequence[int]], tag_names: Sequence[str]
) -> dict[str, float]:
    """Score the tags of some sentences.

    Args:
        true: For each sentence, the index of each word's tag.
        predicted: The same, as the model gave them.
        tag_names: The name of each tag.

    Returns:
        The words' `accuracy` in 0..1. Where the tags mark entities, it comes after their `f1`, `precision` and `recall`
        in 0..100. An entity counts as found only if its type and both of its ends are right.
    """
    accuracy = {"accuracy": float(np.mean(np.concatenate(true) == np.concatenate(predicted)))}
    usual_tags = in_usual_scheme(tag_names)
    if usual_tags is None:
        return accuracy
    tags = np.array(usual_tags)
    sequence_labeling = import_extra("seqeval.metrics.sequence_labeling", "text")
    precision, recall, f1, _ = sequence_labeling.precision_recall_fscore_support(
        [tags[list(sentence)].tolist() for sentence in true],
        [tags[list(sentence)].tolist() for sentence in predicted],
        average="micro",
        zero_division=0,
    )
    return {"f1": float(100 * f1), "precision": float(100 * precision), "recall": float(100 * recall), **accuracy}
