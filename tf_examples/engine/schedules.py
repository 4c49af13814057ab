"""The learning rate of each step."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tf_examples.config.recipe import OptimizerSection, ScheduleSection


def peak_rate(optimizer: OptimizerSection, batch_size: int) -> float:
    if optimizer.learning_rate is not None:
        return optimizer.learning_rate
    exponent = {"none": 0.0, "sqrt": 0.5, "linear": 1.0}[optimizer.rate_scaling]
    return optimizer.base_rate * (batch_size / optimizer.base_batch_size) ** exponent


@dataclass(frozen=True)
class Schedule:
    settings: ScheduleSection
    peak: float
    total_steps: int
    steps_per_epoch: float

    @property
    def warmup_steps(self) -> int:
        settings = self.settings
        if settings.warmup_steps is not None:
            return settings.warmup_steps
        if settings.warmup_epochs is not None:
            return round(settings.warmup_epochs * self.steps_per_epoch)
        return round(settings.warmup_fraction * self.total_steps)

    def __call__(self, step: int) -> float:
        """`step` counts from 0. A linear warm-up reaches the peak on its last step."""
        settings, warmup = self.settings, self.warmup_steps
        if step < warmup:
            rise = (1 - math.cos(math.pi * step / warmup)) / 2 if settings.name == "one_cycle" else (step + 1) / warmup
            return settings.warmup_start_rate + (self.peak - settings.warmup_start_rate) * rise
        unit = {"steps": 1.0, "epochs": self.steps_per_epoch, "fraction": self.total_steps}[settings.unit]
        end = self.total_steps if settings.decay_end is None else settings.decay_end * unit
        start = max(warmup, settings.decay_start * unit)
        progress = min(1.0, max(0.0, step - start) / max(1.0, end - start))
        match settings.name:
            case "step":
                return self.peak * settings.factor ** sum(step >= round(edge * unit) for edge in settings.boundaries)
            case "exponential":
                periods = step / (settings.period * unit)
                return self.peak * settings.factor ** (math.floor(periods) if settings.staircase else periods)
            case "inverse_sqrt":
                return self.peak * math.sqrt(max(warmup, 1) / (step + 1))
            case "cosine" | "one_cycle":
                return settings.end_rate + (self.peak - settings.end_rate) * (1 + math.cos(math.pi * progress)) / 2
            case "polynomial":
                return settings.end_rate + (self.peak - settings.end_rate) * (1 - progress) ** settings.power
        return self.peak
