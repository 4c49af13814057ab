"""GLUE's metrics."""

from __future__ import annotations

import numpy as np


def classification_metrics(labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> dict[str, float]:
    """Return the `accuracy` in 0..1 and, if there are two classes, the `f1` of class 1 in 0..100."""
    metrics = {"accuracy": float(np.mean(predicted == labels))}
    if num_classes == 2:
        true_positives = np.sum((predicted == 1) & (labels == 1))
        positives = np.sum(predicted == 1) + np.sum(labels == 1)
        metrics["f1"] = float(100 * 2 * true_positives / max(1, positives))
    return metrics


def multi_label_metrics(hits: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return the `f1` over all labels, and as `macro_f1` the mean over the classes that occur, both in 0..100.

    Args:
        hits: For each class, how many texts have it and were given it.
        true: How many have it.
        predicted: How many were given it.
    """
    positives = true + predicted
    occurs = positives > 0
    by_class = 2 * hits[occurs] / positives[occurs]
    return {
        "f1": float(100 * 2 * hits.sum() / max(1, positives.sum())),
        "macro_f1": float(100 * by_class.sum() / max(1, occurs.sum())),
    }


def regression_metrics(scores: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return Pearson's correlation between the true and the predicted scores."""
    return {"pearson": float(np.corrcoef(predicted, scores)[0, 1])}


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> np.ndarray:
    """Return how many examples of each true class (the rows) were given each class (the columns)."""
    counts = np.bincount(labels * num_classes + predicted, minlength=num_classes**2)
    return counts.reshape(num_classes, num_classes)
