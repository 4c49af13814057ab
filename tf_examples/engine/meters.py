"""Running means and speeds, for the logs."""

from __future__ import annotations

import collections
from collections.abc import Mapping


class Means:
    """The mean of each named value so far."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._counts: collections.Counter[str] = collections.Counter()

    def add(self, values: Mapping[str, float]) -> None:
        """Count one value for each name."""
        for name, value in values.items():
            self._sums[name] += value
            self._counts[name] += 1

    def result(self) -> dict[str, float]:
        """Return the means."""
        return {name: total / self._counts[name] for name, total in self._sums.items()}


class Throughput:
    """The examples per second of training steps alone, without evaluations and saves."""

    def __init__(self) -> None:
        self._steps = 0
        self._examples = 0
        self._seconds = 0.0
        self._recent_examples = 0
        self._recent_seconds = 0.0

    def add(self, examples: int, seconds: float) -> None:
        """Count one step."""
        self._steps += 1
        if self._steps == 2:  # the first step compiles, so it counts only while it is the only one
            self._examples = 0
            self._seconds = 0.0
        self._examples += examples
        self._seconds += seconds
        self._recent_examples += examples
        self._recent_seconds += seconds

    def overall(self) -> float | None:
        """Return the speed of the whole run, or None if it took no step."""
        return self._examples / self._seconds if self._seconds else None

    def since_last_call(self) -> float:
        """Return the speed of the steps since this was last called. There must be one."""
        speed = self._recent_examples / self._recent_seconds
        self._recent_examples = 0
        self._recent_seconds = 0.0
        return speed
