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


def regression_metrics(scores: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return Pearson's correlation between the true and the predicted scores."""
    return {"pearson": float(np.corrcoef(predicted, scores)[0, 1])}


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> np.ndarray:
    """Return how many examples of each true class (the rows) were given each class (the columns)."""
    counts = np.bincount(labels * num_classes + predicted, minlength=num_classes**2)
    return counts.reshape(num_classes, num_classes)
