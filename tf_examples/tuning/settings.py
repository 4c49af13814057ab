"""What a search is told besides `train`'s options. The flags of `tune` are made from this class."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tf_examples.errors import UsageError

MAX_TRIALS = 10_000
DEFAULT_TRIALS = 20

_CHOICES = {
    "direction": ("min", "max"),
    "sampler": ("tpe", "random", "grid"),
    "pruner": ("median", "asha", "hyperband", "none"),
}
_RANGES = {
    "trials": (1, MAX_TRIALS),
    "random_trials": (0, MAX_TRIALS),
    "evaluations": (2, 1000),
    "prune_after": (0, 0.99),
    "reduction_factor": (2, 100),
}
_DEFAULTS: dict[str, Any] = {"random_trials": 5, "evaluations": 10, "prune_after": 0.2, "reduction_factor": 3}
# The settings that only some methods have: the flag that chooses the method, and the choices that have the setting.
_USED_BY = {
    "random_trials": ("sampler", ("tpe",)),
    "evaluations": ("pruner", ("median", "asha", "hyperband")),
    "prune_after": ("pruner", ("median", "asha", "hyperband")),
    "reduction_factor": ("pruner", ("asha", "hyperband")),
}


def _flag(kind: type, text: str, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"kind": kind, "help": text})


@dataclass(frozen=True)
class SearchSettings:
    """One field for each of `tune`'s own flags. None stands for the default.

    Example:
        >>> SearchSettings(search={"learning_rate": "1e-4..1e-1:log"}, trials=12, pruner="asha")
    """

    search: Sequence[str] | Mapping[str, Any] = _flag(
        list, "KEY=VALUES for a recipe field: a,b,c or LOW..HIGH or LOW..HIGH:log or LOW..HIGH:STEP. Repeatable.", ()
    )
    space: str | None = _flag(str, "A YAML file of `KEY: VALUES` lines, in place of --search or beside it.")
    trials: int | None = _flag(int, f"The total over all workers. Default: {DEFAULT_TRIALS}, or the whole grid.")
    metric: str | None = _flag(str, "What is compared. Default: the recipe's best_metric, or the task's first.")
    direction: str | None = _flag(str, "min or max. By default the metric itself says.")
    sampler: str = _flag(str, "What chooses a trial's settings: tpe, random or grid.", "tpe")
    random_trials: int | None = _flag(int, "The trials that tpe draws at random before it learns. Default: 5.")
    pruner: str = _flag(str, "What ends poor trials early: median, asha, hyperband or none.", "median")
    evaluations: int | None = _flag(int, "The evenly spaced points at which a trial is compared. Default: 10.")
    prune_after: float | None = _flag(float, "The share of a trial that is always trained. Default: 0.2.")
    reduction_factor: int | None = _flag(int, "asha and hyperband keep one trial in this many. Default: 3.")

    def __post_init__(self) -> None:
        values = vars(self)
        for name, value in values.items():
            if value == "":
                raise UsageError(f"--{name} is empty")
        for name, choices in _CHOICES.items():
            if values[name] not in (None, *choices):
                raise UsageError(f"--{name}={values[name]} is not one of {', '.join(choices)}")
        for name, (lowest, highest) in _RANGES.items():
            if values[name] is not None and not lowest <= values[name] <= highest:
                raise UsageError(f"--{name} must be from {lowest} to {highest:,}, not {values[name]}")
        for name, (chooser, choices) in _USED_BY.items():
            if values[name] is not None and values[chooser] not in choices:
                raise UsageError(f"--{name} is not a setting of --{chooser}={values[chooser]}")

    def method(self) -> Method:
        """Return the sampler and the pruner, with the defaults filled in."""
        given = {name: vars(self)[name] for name in _DEFAULTS if vars(self)[name] is not None}
        return Method(self.sampler, self.pruner, **(_DEFAULTS | given))


@dataclass(frozen=True)
class Method:
    """How trials are chosen and pruned. Each field is the flag of the same name."""

    sampler: str
    pruner: str
    random_trials: int
    evaluations: int
    prune_after: float
    reduction_factor: int

    @property
    def first_stage(self) -> int:
        """The first of the `evaluations` stages, counted from 1, at which a trial may be pruned."""
        return max(1, math.ceil(round(self.prune_after * self.evaluations, 6)))
