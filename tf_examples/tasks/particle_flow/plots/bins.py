"""The edges of bins, taken from the data."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

# Quartiles of fewer values than this have no meaningful error.
LEAST_PER_POINT = 20

_MOST_DECADES = 5
_OUTLIERS = 0.002
_LEAST_ETA_REACH = 0.1
_LEAST_POINTS = 5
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


def log_edges(values: np.ndarray, bins: int, outside: float = 0) -> np.ndarray:
    """Return logarithmic bins over the positive values, without the share `outside` at each end, in five decades."""
    positive = values[values > 0]
    low, high = np.quantile(positive, [outside, 1 - outside]) if len(positive) else (1, 10)
    if high < 2 * low:
        low, high = low / 1.5, high * 1.5
    return np.geomspace(max(low, high / 10**_MOST_DECADES), high, bins + 1)


def symmetric_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Return equal bins around 0, as suit eta."""
    reach = np.abs(values).max(initial=_LEAST_ETA_REACH)
    return np.linspace(-reach, reach, bins + 1)


def integer_edges(counts: np.ndarray, most_bins: int = 40) -> np.ndarray:
    """Return bins that each hold the same number of whole numbers."""
    low, high = counts.min(), counts.max()
    width = np.ceil((high - low + 1) / most_bins)
    return np.arange(low, high + width + 1, width) - 0.5


def point_edges(positions: Collection[np.ndarray], log: bool) -> np.ndarray:
    """Return the bins of some curves against a momentum (`log`) or against eta, from where each has entries.

    Sparse bins are joined until each has `LEAST_PER_POINT` of every curve that has so many at all. Those of eta are
    symmetric, and the outer ones reach to the furthest entry.
    """
    usable = [values for values in positions if len(values) >= LEAST_PER_POINT] or positions
    fewest = min(usable, key=len)
    bins = int(np.clip(max(map(len, positions)) // _VALUES_PER_POINT, _LEAST_POINTS, _MOST_POINTS))
    everything = pooled(positions)
    if log:
        edges = log_edges(everything, bins, outside=_OUTLIERS)
        low, high = log_edges(everything, 1)
        edges[0], edges[-1] = min(low, edges[0]), max(high, edges[-1])
        return _joined(edges, fewest, LEAST_PER_POINT)
    distances = np.abs(everything)
    reach = max(np.quantile(distances, 1 - _OUTLIERS) if len(distances) else 0, _LEAST_ETA_REACH)
    edges = np.linspace(0, reach, (bins + 1) // 2 + 1)
    edges[-1] = distances.max(initial=reach)
    # Each bin is then cut in two, and the halves are seldom equal.
    edges = _joined(edges, np.abs(fewest), 3 * LEAST_PER_POINT)
    return np.concatenate([-edges[:0:-1], edges])


def _joined(edges: np.ndarray, values: np.ndarray, least: int) -> np.ndarray:
    counts = bin_counts(values, edges)
    kept = [edges[0]]
    waiting = 0
    for number, count in enumerate(counts[:-1]):
        waiting += count
        if waiting >= least and counts[number + 1 :].sum() >= least:
            kept.append(edges[number + 1])
            waiting = 0
    return np.array([*kept, edges[-1]])


def bin_numbers(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return each value's bin. The first and the last also take what lies beyond them, so that nothing is lost."""
    return np.digitize(values, edges[1:-1])


def bin_counts(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return how many values each bin has, with the overflow as in `bin_numbers`."""
    return np.bincount(bin_numbers(values, edges), minlength=len(edges) - 1)
