"""Chooses a chart's vertical axis, so that a run that diverged does not flatten the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tf_examples.config.directions import is_minimized

# A run whose values grow to this many times the best run's largest is left to run off the chart.
_OUTLIER_FACTOR = 30
# Positive values that span more than this factor get a logarithmic axis.
_LOG_SPAN = 10
_MARGIN = 0.05
# These are set or counted, so a large one is no accident.
_NEVER_CUT = ("learning_rate", "examples_per_second", "loss_scale", "skipped_steps")


@dataclass(frozen=True)
class Axis:
    """An axis from `low` to `high`. `cut` holds the labels of the runs that leave it."""

    low: float
    high: float
    log: bool
    cut: list[str]


def choose_axis(name: str, values_by_run: Mapping[str, Sequence[float]]) -> Axis:
    """Return the axis for one logged number.

    Args:
        name: What the number is called, such as `loss`.
        values_by_run: Each run's finite values, under its label. The best run comes first.

    Example:
        >>> choose_axis("loss", {"A": [2.3, 0.9], "B": [2.3, 3e9]})
        Axis(low=0.83, high=2.37, log=False, cut=['B'])
    """
    peaks = {label: max(map(abs, values)) for label, values in values_by_run.items()}
    everything = [value for values in values_by_run.values() for value in values]
    if name in _NEVER_CUT:
        smallest_peak = min((peak for peak in peaks.values() if peak), default=0)
        if max(everything) > _LOG_SPAN * smallest_peak > 0:
            return _with_margins(smallest_peak / _LOG_SPAN, max(everything), log=True, cut=[])
        return _with_margins(0, max(everything), log=False, cut=[])

    reference = next((peak for peak in peaks.values() if peak), 0)
    cut = [label for label, peak in peaks.items() if peak > _OUTLIER_FACTOR * reference]
    kept = [value for label, values in values_by_run.items() if label not in cut for value in values]
    low = min(kept)
    high = max(kept)
    # Scores such as accuracy are read near their top, which a logarithm would squeeze.
    log = is_minimized(name, {}) is not False and high > _LOG_SPAN * low > 0
    return _with_margins(low, high, log, cut)


def spans_decades(values: Sequence[float]) -> bool:
    """Return whether the values of a setting are best shown on a logarithmic axis."""
    return max(values) > _LOG_SPAN * min(values) > 0


def _with_margins(low: float, high: float, log: bool, cut: list[str]) -> Axis:
    if log:
        factor = high**_MARGIN / low**_MARGIN
        return Axis(low / factor, high * factor, log, cut)
    margin = _MARGIN * ((high - low) or abs(high) or 1)
    return Axis(low - margin, high + margin, log, cut)
