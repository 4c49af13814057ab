"""What the training loop tells its callbacks, and when."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import keras

    from tf_examples.config.recipe import Recipe

Logs = Mapping[str, float]


@dataclass(frozen=True)
class Best:
    """The best evaluation so far: its `metric`, that metric's `value`, and the `step` that it was made at."""

    metric: str
    value: float
    step: int


@dataclass
class Run:
    """The run as a callback sees it. A callback may set the last three attributes, and reads the rest.

    Attributes:
        model: The model being trained.
        optimizer: The Keras optimizer that holds the slots of the model's main part.
        recipe: The frozen recipe.
        folder: The run folder.
        is_chief: Whether this is rank 0, which alone should write files.
        first_step: The step that this call started from. It is above 0 in a resumed run.
        total_steps: The length of the whole run.
        epochs: The length of the whole run in epochs, of which the last may be short.
        steps_per_epoch: The length of an epoch, which need not be a whole number.
        step: How many steps have been taken.
        best: The best evaluation so far.
        learning_rate: The rate of the next step. A value that a callback sets holds from then on, in place of the
            schedule's.
        stop_training: Set this on any rank to end the run after the present step, with its model saved as usual.
        end_on_best: Set this on any rank to have the best checkpoint's weights scored and saved, in place of the last.
    """

    model: keras.Model
    optimizer: keras.optimizers.Optimizer
    recipe: Recipe
    folder: Path
    is_chief: bool
    first_step: int
    total_steps: int
    epochs: int
    steps_per_epoch: float
    step: int
    best: Best | None
    learning_rate: float
    stop_training: bool = False
    end_on_best: bool = False


class Callback:
    """Code that the training loop calls. Override the methods that you need.

    Every value that a callback is given is already reduced over all ranks, so all ranks see the same numbers.

    Attributes:
        chief_only: Whether the callback runs on rank 0 alone, as one that writes files should.

    Example:
        >>> class StopWhenGood(tf_examples.Callback):
        ...     def on_evaluation(self, run, metrics):
        ...         if metrics["accuracy"] > 0.99:
        ...             run.stop_training = True
    """

    chief_only: bool = False

    @property
    def watches_steps(self) -> bool:
        """Whether it has `on_step_begin` or `on_step_end`. The host then waits for the device after every step."""
        return overrides_any(self, Callback, ("on_step_begin", "on_step_end"))

    def on_train_begin(self, run: Run) -> None:
        """Called once, after a checkpoint has been restored."""

    def on_epoch_begin(self, run: Run, epoch: int) -> None:
        """Called before the first step of an epoch, counted from 0, and before the first step of a resumed run."""

    def on_step_begin(self, run: Run) -> None:
        """Called before each step."""

    def on_step_end(self, run: Run, logs: Logs) -> None:
        """Called after each step, with its `loss`, its terms and `gradient_norm`. A skipped step has only `loss`."""

    def on_log(self, run: Run, logs: Logs) -> None:
        """Called every `log_steps` steps, with the means since the last call, the learning rate and the speed."""

    def on_evaluation_begin(self, run: Run) -> None:
        """Called before each evaluation."""

    def on_evaluation(self, run: Run, metrics: Logs) -> None:
        """Called after each evaluation, with its metrics. `run.best` already takes it into account."""

    def on_epoch_end(self, run: Run, epoch: int, logs: Logs) -> None:
        """Called after each epoch, with its mean losses. If it ended on an evaluation, `val_<metric>` is there too."""

    def on_train_end(self, run: Run, logs: Logs) -> None:
        """Called once, with the last epoch's logs. Weights that are changed here are the ones scored and saved."""

    def close(self, succeeded: bool) -> None:
        """Called last of all, even if the run failed or was stopped by a signal."""


def overrides_any(callback: object, base: type, methods: Sequence[str]) -> bool:
    """Return whether a callback or its class has replaced any of these methods of `base`."""
    return any(inspect.getattr_static(callback, name) is not vars(base)[name] for name in methods)
