"""The base class of the callbacks that record a run's curves."""

from __future__ import annotations

import abc
from typing import Any

from tf_examples.callbacks.base import Callback, Logs, Run
from tf_examples.runs import read_curves


class Logger(Callback, abc.ABC):
    """A callback on rank 0 that is given every point of the curves. Write `log`, and perhaps `open` and `close`.

    If it fails once training is under way, the run warns and goes on without it.

    Attributes:
        settings: The recipe's `logging.<name>` section.

    Example:
        >>> @tf_examples.register_logger("print")
        ... class Printer(tf_examples.Logger):
        ...     def log(self, step, split, values):
        ...         print(step, split, dict(values))
    """

    chief_only = True
    _already_evaluated_step: int | None = None

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def open(self, run: Run) -> None:
        """Get ready to log. In a resumed run, `run.first_step` is above 0."""

    @abc.abstractmethod
    def log(self, step: int, split: str, values: Logs) -> None:
        """Record one point.

        Args:
            step: How many steps have been taken.
            split: `train` or `eval`.
            values: Numbers by name. One may be NaN.
        """

    def on_train_begin(self, run: Run) -> None:
        # A run that resumes at an evaluation repeats it, and that point must not be logged twice.
        if any(record["step"] == run.first_step for record in read_curves(run.folder, "eval")):
            self._already_evaluated_step = run.first_step
        self.open(run)

    def on_log(self, run: Run, logs: Logs) -> None:
        self.log(run.step, "train", logs)

    def on_evaluation(self, run: Run, metrics: Logs) -> None:
        if run.step != self._already_evaluated_step:
            self.log(run.step, "eval", metrics)
