"""Metrics of a score that ranks positive examples above negative ones."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

# Logits from -16 to 16 are counted in steps of 1/512, so that AUC needs sums alone, however many rows there are.
_LARGEST_LOGIT = 16.0
_BINS_PER_UNIT = 512
_BINS = int(2 * _LARGEST_LOGIT * _BINS_PER_UNIT)


def score_histogram(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Count a batch's examples by score. Histograms add up over batches and replicas.

    Args:
        logits: The positive class's logit, [n].
        labels: 0 or 1, [n].
        weights: How much each example counts, [n].

    Returns:
        The weight of the negatives and of the positives at each score, [2, bins].
    """
    bins = tf.cast((logits + _LARGEST_LOGIT) * _BINS_PER_UNIT, tf.int32)
    bins = tf.clip_by_value(bins, 0, _BINS - 1)
    cells = tf.cast(labels, tf.int32) * _BINS + bins
    totals = tf.math.unsorted_segment_sum(weights, cells, 2 * _BINS)
    return tf.reshape(totals, [2, _BINS])


def area_under_curve(histogram: np.ndarray) -> float:
    """Return the area under the ROC curve of a `score_histogram`, or NaN if one class has no examples.

    That is the share of the pairs of a positive and a negative in which the positive has the higher score.
    """
    negatives, positives = histogram
    pairs = negatives.sum() * positives.sum()
    if not pairs:
        return math.nan
    # A tie counts as a half.
    negatives_below = np.cumsum(negatives) - negatives / 2
    return float(positives @ negatives_below / pairs)


def mean_average_precision(scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, top: int) -> float:
    """Rank each group's examples by score, and return the mean of the groups' average precisions.

    Args:
        scores: Higher ranks first, [n].
        labels: 0 or 1, [n].
        groups: Each example's group, such as the page on which an advertisement was shown, [n].
        top: The number of ranks that count.

    Returns:
        The mean over the groups that have a positive, or NaN if none has.
    """
    order = np.lexsort((-scores, groups))
    labels = labels[order]
    _, group_starts, group_indices = np.unique(groups[order], return_index=True, return_inverse=True)
    own_group_start = group_starts[group_indices]

    ranks = np.arange(len(labels)) - own_group_start + 1
    positives_before = np.cumsum(labels) - labels
    positives_above_in_group = positives_before - positives_before[own_group_start]
    is_hit = (labels == 1) & (ranks <= top)
    precisions = np.where(is_hit, (positives_above_in_group + 1) / ranks, 0.0)

    precision_sums = np.bincount(group_indices, weights=precisions)
    possible_hits = np.minimum(np.bincount(group_indices, weights=labels), top)
    has_positive = possible_hits > 0
    if not has_positive.any():
        return math.nan
    return float(np.mean(precision_sums[has_positive] / possible_hits[has_positive]))
