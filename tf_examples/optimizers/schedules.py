"""Learning-rate schedules. Each class holds its own recipe fields and its own formula."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from tf_examples.config.section import Fraction, Section

WARMUP_FIELDS = ("warmup_steps", "warmup_epochs", "warmup_fraction")
# The fields that are counted in a schedule's `unit`.
TIME_FIELDS = ("boundaries", "period", "decay_start", "decay_end")


@dataclass(frozen=True)
class RunLength:
    """The length of a run, against which a schedule is laid out. `epochs` is None for a length in steps."""

    total_steps: int
    steps_per_epoch: float
    epochs: float | None = None


class Schedule(Section):
    """A warm-up to the peak rate, and then a decay. A schedule of your own subclasses this and writes `decay`.

    Example:
        >>> class Halving(tf_examples.Schedule):
        ...     every: int = 100
        ...
        ...     def decay(self, step, peak, length):
        ...         return peak * 0.5 ** (step // self.every)
    """

    name: str
    """The schedule: `constant`, `step`, `cosine`, `polynomial`, `exponential`, `inverse_sqrt`, `one_cycle`, or a
    plug-in's."""
    warmup_steps: NonNegativeInt | None = None
    """The length of the warm-up in steps. Setting one of the three `warmup_` lengths replaces the recipe's."""
    warmup_epochs: NonNegativeFloat | None = None
    """The length of the warm-up in epochs."""
    warmup_fraction: Fraction = 0.0
    """The length of the warm-up as a share of the run."""
    warmup_start_rate: NonNegativeFloat = 0.0
    """The rate that the warm-up rises from."""

    def rate(self, step: int, peak: float, length: RunLength) -> float:
        """Return the learning rate of a step, which is counted from 0."""
        warmup = self.warmup_length(length)
        if step < warmup:
            return self.warmup_start_rate + (peak - self.warmup_start_rate) * self.warmup_share(step, warmup)
        return self.decay(step, peak, length)

    def warmup_length(self, length: RunLength) -> int:
        """Return the number of warm-up steps."""
        if self.warmup_steps is not None:
            return self.warmup_steps
        if self.warmup_epochs is not None:
            return round(self.warmup_epochs * length.steps_per_epoch)
        return round(self.warmup_fraction * length.total_steps)

    def warmup_fields(self) -> list[str]:
        """Return which of the three `warmup_` lengths are set. The first one counts."""
        given = [name for name in ("warmup_steps", "warmup_epochs") if vars(self)[name] is not None]
        return [*given, "warmup_fraction"] if self.warmup_fraction else given

    def fields_past_the_end(self, length: RunLength) -> list[str]:
        """Return the fields whose time a run of this length never reaches."""
        return self.warmup_fields()[:1] if self.warmup_length(length) > length.total_steps else []

    def warmup_share(self, step: int, warmup: int) -> float:
        """Return how far the rate has risen. It rises in a straight line, and reaches the peak on the last step."""
        return (step + 1) / warmup

    def decay(self, step: int, peak: float, length: RunLength) -> float:
        """Return the rate of a step after the warm-up.

        Args:
            step: The step, counted from 0 at the start of the run.
            peak: The peak rate.
            length: The run's `total_steps` and `steps_per_epoch`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `decay` method")

    @property
    def sets_momentum(self) -> bool:
        """Whether `momentum_at` takes the place of the optimizer's own momentum."""
        return False

    def momentum_at(self, step: int, length: RunLength) -> float:
        """Return the optimizer's momentum at a step, which is counted from 0."""
        raise NotImplementedError(f"{type(self).__name__} needs a `momentum_at` method")


class Constant(Schedule):
    """The rate stays at its peak."""

    def decay(self, step: int, peak: float, length: RunLength) -> float:
        return peak


class InverseSqrt(Schedule):
    """The rate falls with the square root of the step, as in the original Transformer."""

    def decay(self, step: int, peak: float, length: RunLength) -> float:
        return peak * math.sqrt(max(self.warmup_length(length), 1) / (step + 1))


class _ScheduleWithTimes(Schedule):
    unit: Literal["epochs", "steps", "fraction"] = "epochs"
    """The unit of this schedule's times. A `fraction` is a share of the run."""

    def in_steps(self, time: float, length: RunLength) -> float:
        steps_per_unit = {"steps": 1.0, "epochs": length.steps_per_epoch, "fraction": length.total_steps}
        return time * steps_per_unit[self.unit]

    def last_times(self) -> dict[str, float]:
        """Return the latest time in each field that has no effect unless the run gets there."""
        raise NotImplementedError

    def fields_past_the_end(self, length: RunLength) -> list[str]:
        late = [name for name, time in self.last_times().items() if self._is_past_the_end(time, length)]
        return [*super().fields_past_the_end(length), *late]

    def _is_past_the_end(self, time: float, length: RunLength) -> bool:
        if self.unit == "fraction":
            return time >= 1
        if self.unit == "epochs" and length.epochs is not None and time >= length.epochs:
            return True  # `total_steps` is rounded up
        return round(self.in_steps(time, length)) >= length.total_steps


class StepDecay(_ScheduleWithTimes):
    """The rate drops at given times."""

    boundaries: list[NonNegativeFloat] = Field(default_factory=list)
    """The times of the drops."""
    factor: PositiveFloat = 0.1
    """What the rate is multiplied by at each drop."""

    def last_times(self) -> dict[str, float]:
        return {"boundaries": max(self.boundaries, default=0.0)}

    def decay(self, step: int, peak: float, length: RunLength) -> float:
        drops = sum(step >= round(self.in_steps(boundary, length)) for boundary in self.boundaries)
        return peak * self.factor**drops


class Exponential(_ScheduleWithTimes):
    """The rate is multiplied by the same factor in every period."""

    factor: PositiveFloat = 0.1
    """What the rate is multiplied by in one period."""
    period: PositiveFloat = 1.0
    """The length of a period."""
    staircase: bool = True
    """Whether the rate drops at the end of each period, rather than falling smoothly."""

    def last_times(self) -> dict[str, float]:
        return {"period": self.period} if self.staircase else {}

    def decay(self, step: int, peak: float, length: RunLength) -> float:
        periods = step / self.in_steps(self.period, length)
        if self.staircase:
            periods = math.floor(periods)
        return peak * self.factor**periods


class _Annealing(_ScheduleWithTimes):
    decay_start: NonNegativeFloat = 0.0
    """When the rate starts to fall. It does not start before the warm-up has ended."""
    decay_end: PositiveFloat | None = None
    """When the rate reaches `end_rate`. By default that is at the end of the run; a later time flattens the fall."""
    end_rate: NonNegativeFloat = 0.0
    """The rate that the decay ends at."""
    end_share: Fraction | None = None
    """The same as a share of the peak rate, so that it follows that. Setting one of the two replaces the recipe's."""

    @model_validator(mode="after")
    def _has_one_end(self) -> _Annealing:
        if self.end_rate and self.end_share is not None:
            raise ValueError("give only one of end_rate and end_share")
        return self

    def last_rate(self, peak: float) -> float:
        """Return the rate that the decay ends at."""
        return self.end_rate if self.end_share is None else self.end_share * peak

    def last_times(self) -> dict[str, float]:
        return {"decay_start": self.decay_start}

    def progress(self, step: int, length: RunLength) -> float:
        """Return how much of the decay has passed, from 0 to 1."""
        start = max(self.warmup_length(length), self.in_steps(self.decay_start, length))
        end = length.total_steps if self.decay_end is None else self.in_steps(self.decay_end, length)
        return min(1.0, max(0.0, step - start) / max(1.0, end - start))


class Cosine(_Annealing):
    """The rate falls along half a cosine."""

    def decay(self, step: int, peak: float, length: RunLength) -> float:
        last = self.last_rate(peak)
        return last + (peak - last) * (1 + math.cos(math.pi * self.progress(step, length))) / 2


class OneCycle(Cosine):
    """The rate rises along half a cosine during the warm-up, and falls along another."""

    momentum: Annotated[list[Fraction], Field(min_length=2, max_length=2)] | None = None
    """`[low, high]`: the momentum, or Adam's `beta_1`, falls to `low` while the rate rises, and then rises again."""

    def warmup_share(self, step: int, warmup: int) -> float:
        return (1 - math.cos(math.pi * step / warmup)) / 2

    @property
    def sets_momentum(self) -> bool:
        return self.momentum is not None

    def momentum_at(self, step: int, length: RunLength) -> float:
        assert self.momentum is not None
        low, high = self.momentum
        warmup = self.warmup_length(length)
        if step < warmup:
            return high + (low - high) * self.warmup_share(step, warmup)
        return high + (low - high) * (1 + math.cos(math.pi * self.progress(step, length))) / 2


class Polynomial(_Annealing):
    """The rate falls along a polynomial, which by default is a straight line."""

    power: PositiveFloat = 1.0
    """The polynomial's degree."""

    def decay(self, step: int, peak: float, length: RunLength) -> float:
        last = self.last_rate(peak)
        return last + (peak - last) * (1 - self.progress(step, length)) ** self.power
