"""Metrics of a yes-or-no score."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

# Logits from -16 to 16 in steps of 1/512, so that AUC needs sums alone, however many rows there are.
_BINS, _REACH = 16_384, 16.0


def score_histogram(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """[2, bins]: the weight of the negatives and of the positives at each score."""
    bins = tf.clip_by_value(tf.cast((logits + _REACH) * (_BINS / 2 / _REACH), tf.int32), 0, _BINS - 1)
    return tf.reshape(
        tf.math.unsorted_segment_sum(weights, tf.cast(labels, tf.int32) * _BINS + bins, 2 * _BINS), [2, -1]
    )


def area_under_curve(histogram: np.ndarray) -> float:
    negatives, positives = histogram
    pairs = negatives.sum() * positives.sum()
    return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else math.nan


def mean_average_precision(scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, top: int) -> float:
    """Over the groups that have a positive, each ranked by score and cut after `top`."""
    order = np.lexsort((-scores, groups))
    labels, (_, starts, group) = labels[order], np.unique(groups[order], return_index=True, return_inverse=True)
    ranks, before = np.arange(len(labels)) - starts[group] + 1, np.cumsum(labels) - labels
    precisions = labels * (ranks <= top) * (before - before[starts][group] + 1) / ranks
    wanted = np.minimum(np.bincount(group, labels), top)
    return float(np.mean(np.bincount(group, precisions)[wanted > 0] / wanted[wanted > 0])) if wanted.any() else math.nan
