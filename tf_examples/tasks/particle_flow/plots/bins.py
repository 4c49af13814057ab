"""The edges of bins, taken from the data."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

# Quartiles of fewer values than this have no meaningful error.
LEAST_PER_POINT = 20

_MOST_DECADES = 5
_MOST_POINTS = 10
_VALUES_PER_POINT = 100


def pooled(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return the finite values of several arrays as one."""
    values = np.concatenate([np.zeros(0), *arrays])
    return values[np.isfinite(values)]


def histogram_bins(count: int, most: int = 40) -> int:
    """Return how many bins suit so many values."""
    return int(np.clip(np.sqrt(count), 8, most))


def linear_edges(values: np.ndarray, bins: int, outside: float = 0) -> np.ndarray:
    """Return equal bins over the values, without the share `outside` at each end."""
    low, high = np.quantile(values, [outside, 1 - outside]) if len(values) else (0, 1)
    if np.isclose(low, high, rtol=1e-4):
        low, high = low - 0.5, high + 0.5
    return np.linspace(low, high, bins + 1)


def log_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Return logarithmic bins over the positive values, down to five decades below the largest."""
    positive = values[values > 0]
    low, high = (positive.min(), positive.max()) if len(positive) else (1, 10)
    low = max(low, high / 10**_MOST_DECADES)
    return np.geomspace(low, max(high, 2 * low), bins + 1)


def symmetric_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Return equal bins around 0, as suit eta."""
    reach = np.abs(values).max(initial=0.1)
    return np.linspace(-reach, reach, bins + 1)


def integer_edges(counts: np.ndarray, most_bins: int = 40) -> np.ndarray:
    """Return bins that each hold the same number of whole numbers."""
    low, high = counts.min(), counts.max()
    width = np.ceil((high - low + 1) / most_bins)
    return np.arange(low, high + width + 1, width) - 0.5


def point_edges(values: np.ndarray, log: bool) -> np.ndarray:
    """Return the bins of a curve against `values`. Sparse bins are joined until each has `LEAST_PER_POINT`."""
    bins = int(np.clip(len(values) // _VALUES_PER_POINT, 3, _MOST_POINTS))
    edges = log_edges(values, bins) if log else symmetric_edges(values, bins)
    counts = np.bincount(bin_numbers(values, edges), minlength=bins)
    kept = [edges[0]]
    waiting = 0
    for number, count in enumerate(counts[:-1]):
        waiting += count
        if waiting >= LEAST_PER_POINT and counts[number + 1 :].sum() >= LEAST_PER_POINT:
            kept.append(edges[number + 1])
            waiting = 0
    return np.array([*kept, edges[-1]])


def bin_numbers(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return each value's bin. The first and the last also take what lies beyond them, so that nothing is lost."""
    return np.digitize(values, edges[1:-1])
