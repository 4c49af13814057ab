"""Accuracy: counted in each batch, and computed from the totals."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tf_examples.console import say
from tf_examples.tasks.base import Totals

# With more classes a confusion matrix is too large to draw.
_MAX_CONFUSION_CLASSES = 40


def count_hits(outputs: tf.Tensor, labels: tf.Tensor, weight: tf.Tensor, num_classes: int) -> dict[str, tf.Tensor]:
    """Count one batch's right answers, in a graph.

    Args:
        outputs: Logits or probabilities, [n, at least num_classes].
        labels: The true classes, [n] int32.
        weight: 1 for a real example and 0 for padding, [n].
        num_classes: The number of classes in the data.

    Returns:
        `correct` and `examples` for each class, `top5_correct` in all, and for few classes `confusion`, which has a
        row for each true class.
    """
    # Ties go to the lower index, as with argmax, so that equal outputs are not all counted right.
    top_classes = tf.math.top_k(outputs, min(5, outputs.shape[1])).indices
    hits = tf.cast(tf.equal(top_classes, labels[:, None]), tf.float32) * weight[:, None]
    sums = {
        "correct": tf.math.unsorted_segment_sum(hits[:, 0], labels, num_classes),
        "examples": tf.math.unsorted_segment_sum(weight, labels, num_classes),
        "top5_correct": tf.reduce_sum(hits),
    }
    if num_classes <= _MAX_CONFUSION_CLASSES:
        true_classes = tf.one_hot(labels, num_classes) * weight[:, None]
        predicted_classes = tf.one_hot(top_classes[:, 0], num_classes)
        sums["confusion"] = tf.matmul(true_classes, predicted_classes, transpose_a=True)
    return sums


def accuracies(totals: Totals) -> dict[str, float]:
    """Return the top-1 and the top-5 accuracy of a whole evaluation."""
    return {
        "accuracy": totals.sums["correct"].sum() / totals.examples,
        "top5_accuracy": totals.sums["top5_correct"].sum() / totals.examples,
    }


def print_class_accuracies(totals: Totals, class_names: Sequence[str]) -> None:
    """Print a line for each class that had examples."""
    width = max(len(name) for name in class_names)
    say("accuracy per class")
    for name, correct, examples in zip(class_names, totals.sums["correct"], totals.sums["examples"], strict=True):
        if examples:
            say(f"  {name:<{width}}  {correct / examples:6.1%}  ({correct:.0f} of {examples:.0f})")
