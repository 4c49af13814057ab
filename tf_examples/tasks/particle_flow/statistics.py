"""Responses, and their statistical errors."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_QUARTILES = np.array([0.25, 0.5, 0.75])
# With this many, an error is itself known to 5%.
_RESAMPLINGS = 200
# Fewer events can be drawn in too few ways, and would give an error that is far too small. They give NaN.
_LEAST_EVENTS = 10


class Measurement(NamedTuple):
    """A value, and one standard deviation of its statistical error."""

    value: float
    error: float


@dataclass(frozen=True)
class Pairs:
    """True values of some quantity, and the reconstructed ones that go with them.

    Attributes:
        true: The true values, [n], all above 0.
        reconstructed: The reconstructed values, [n].
        events: The event that each pair is from, [n].
        event_count: The number of events, including those that gave no pair.
    """

    true: np.ndarray
    reconstructed: np.ndarray
    events: np.ndarray
    event_count: int

    def __len__(self) -> int:
        return len(self.true)

    def where(self, chosen: np.ndarray) -> Pairs:
        """Return the pairs for which `chosen` is true."""
        return Pairs(self.true[chosen], self.reconstructed[chosen], self.events[chosen], self.event_count)

    def above(self, least: float) -> Pairs:
        """Return the pairs whose true value is above `least`."""
        return self.where(self.true > least)

    def response(self) -> np.ndarray:
        """Return each reconstructed value divided by the true one."""
        return self.reconstructed / self.true

    def median_and_iqr(self) -> tuple[float, float]:
        """Return the response's median, and its plain interquartile range."""
        if len(self) == 0:
            return math.nan, math.nan
        low, median, high = np.quantile(self.response(), _QUARTILES)
        return float(median), float(high - low)

    def median_and_resolution(self) -> tuple[float, float]:
        """Return the response's median, and its interquartile range divided by that median."""
        median, iqr = self.median_and_iqr()
        return median, iqr / median if median else math.nan

    def wasserstein_distance(self) -> float:
        """Return how far the reconstructed values' distribution is from the true one, in their unit."""
        if len(self) == 0:
            return math.nan
        return float(np.mean(np.abs(np.sort(self.true) - np.sort(self.reconstructed))))


def measure_response(pairs: Pairs) -> tuple[Measurement, Measurement]:
    """Return the response's median and its resolution, IQR / median, each with its error."""
    median, resolution = pairs.median_and_resolution()
    medians, resolutions = _resampled(pairs)
    return Measurement(median, _deviation(medians)), Measurement(resolution, _deviation(resolutions))


def resolution_difference(first: Pairs, second: Pairs) -> Measurement:
    """Return the resolution of `first` less that of `second`, which are two reconstructions of the same events.

    Both are resampled with the same events, so the error allows for their correlation.
    """
    _, first_resolution = first.median_and_resolution()
    _, second_resolution = second.median_and_resolution()
    _, first_resampled = _resampled(first)
    _, second_resampled = _resampled(second)
    return Measurement(first_resolution - second_resolution, _deviation(first_resampled - second_resampled))


def _resampled(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """The bootstrap's medians and resolutions. It draws whole events, since the jets of one are not independent."""
    quartiles = np.full((_RESAMPLINGS, len(_QUARTILES)), math.nan)
    if len(np.unique(pairs.events)) >= _LEAST_EVENTS:
        order = np.argsort(pairs.response(), kind="stable")
        responses = pairs.response()[order]
        events = pairs.events[order]
        for number, draws in enumerate(_draws(pairs.event_count)):
            ranks = np.cumsum(draws[events])
            if ranks[-1]:
                quartiles[number] = responses[np.searchsorted(ranks, _QUARTILES * ranks[-1])]
    low, median, high = quartiles.T
    return median, (high - low) / np.where(median == 0, math.nan, median)


@functools.lru_cache(maxsize=1)
def _draws(event_count: int) -> np.ndarray:
    """How often each resampling takes each event, [resamplings, events]. The seed is fixed, so errors repeat."""
    chances = np.full(event_count, 1 / event_count)
    return np.random.default_rng(0).multinomial(event_count, chances, _RESAMPLINGS)


def _deviation(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(known.std(ddof=1)) if len(known) > 1 else math.nan
