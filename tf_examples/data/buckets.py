"""Chooses a few lengths to pad batches to, for devices that compile each shape anew."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

# Where short batches have more rows than long ones, a bucket needs the rows of one and the length of the other, and so
# more memory than either. It may be this many times the largest batch, or else as little more as its number allows.
_MOST_GROWTH = 1.25


def bucket_limits(lengths: np.ndarray, rows: np.ndarray, wanted: int | Sequence[int]) -> np.ndarray:
    """Return the length of each bucket, in rising order. A batch belongs to the first one that is long enough.

    Each is the length of some batch, and the last is that of the longest, so no bucket outgrows a model's positions.

    Args:
        lengths: The length of each batch, [batches].
        rows: The number of examples in each batch, [batches].
        wanted: The most buckets, which are then placed so that the least is padded. Or else their upper limits.

    Example:
        >>> bucket_limits(np.array([8, 12, 12, 60, 64]), np.full(5, 32), 2)
        array([12, 64])
    """
    distinct, kind_of_batch, counts = np.unique(lengths, return_inverse=True, return_counts=True)
    if not isinstance(wanted, int):
        ends = np.searchsorted(distinct, [*wanted, distinct[-1]], "right")
        return distinct[np.unique(ends[ends > 0]) - 1]
    if wanted >= len(distinct):
        return distinct

    most_rows = np.zeros(len(distinct), np.int64)
    np.maximum.at(most_rows, kind_of_batch, rows)
    # In both tables, the entry [first, last] is for a bucket that spans those two of the distinct lengths.
    is_span = np.triu(np.ones((len(distinct), len(distinct)), bool))
    sizes = np.maximum.accumulate(is_span * most_rows, axis=1) * distinct
    costs = np.cumsum(is_span * counts, axis=1) * sizes

    largest_size = float(sizes.diagonal().max())
    ends_of_buckets = None
    while ends_of_buckets is None:
        largest_size *= _MOST_GROWTH
        ends_of_buckets = _cheapest_spans(np.where(is_span & (sizes <= largest_size), costs, np.inf), wanted)
    return distinct[ends_of_buckets]


def _cheapest_spans(costs: np.ndarray, count: int) -> list[int] | None:
    """Cover all items with `count` spans, by dynamic programming. Return each one's last item, or None if none do."""
    # The least cost of the first i items, with the number of spans so far.
    least = np.r_[0.0, np.full(len(costs), np.inf)]
    best_firsts = []
    for _ in range(count):
        totals = least[:-1, None] + costs
        best_firsts.append(totals.argmin(axis=0))
        least = np.r_[np.inf, totals.min(axis=0)]
    if np.isinf(least[-1]):
        return None
    lasts = [len(costs) - 1]
    for firsts in reversed(best_firsts[1:]):
        lasts.append(int(firsts[lasts[-1]]) - 1)
    return lasts[::-1]
