"""What `fit` is told: Keras's own arguments, and the settings that Keras does not have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.errors import UsageError

# The smallest value of each argument that is a count. None stands for Keras's default.
_LEAST = {
    "batch_size": 1,
    "epochs": 0,
    "initial_epoch": 0,
    "steps_per_epoch": 1,
    "validation_steps": 1,
    "validation_batch_size": 1,
}


@dataclass(frozen=True)
class FitArguments:
    """The arguments of `keras.Model.fit`, with its defaults."""

    x: Any = None
    y: Any = None
    batch_size: int | None = None
    epochs: int = 1
    verbose: int | str = "auto"
    callbacks: Any = None
    validation_split: float = 0.0
    validation_data: Any = None
    shuffle: bool | str = True
    class_weight: Mapping[int, float] | None = None
    sample_weight: Any = None
    initial_epoch: int = 0
    steps_per_epoch: int | None = None
    validation_steps: int | None = None
    validation_batch_size: int | None = None
    validation_freq: int | Sequence[int] = 1

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = vars(self)[name]
            if value is not None and not (isinstance(value, int | np.integer) and value >= least):
                raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
        if self.x is None:
            raise UsageError("x is missing; pass arrays, a tf.data.Dataset, a PyDataset or a generator")
        if self.shuffle not in (True, False, None, "batch"):
            raise UsageError(f'shuffle must be True, False or "batch", not {self.shuffle!r}')
        if self.verbose not in ("auto", 0, 1, 2):
            raise UsageError(f'verbose must be "auto", 0, 1 or 2, not {self.verbose!r}')
        if not 0 <= (self.validation_split or 0) < 1:
            raise UsageError(f"validation_split must be at least 0 and below 1, not {self.validation_split!r}")
        is_interval = isinstance(self.validation_freq, int | np.integer) and self.validation_freq >= 1
        if not is_interval and not isinstance(self.validation_freq, list | tuple):
            raise UsageError(f"validation_freq must be above 0, or a list of epochs, not {self.validation_freq!r}")

    def validates_after(self, epoch: int) -> bool:
        """Return whether `validation_freq` asks for a validation after `epoch`, which counts from 0."""
        if isinstance(self.validation_freq, Sequence):
            return epoch + 1 in self.validation_freq
        return (epoch + 1) % self.validation_freq == 0


@dataclass(frozen=True)
class FitSettings:
    """The settings of a `fit` that Keras has no argument for.

    Attributes:
        checkpoints: The folder of the checkpoints, or None to keep none. The caller holds the run folder's lock.
        checkpoint_steps: The steps between checkpoints, besides the one at each epoch's end.
        checkpoint_minutes: The longest time between checkpoints.
        keep_checkpoints: How many of the newest checkpoints are kept.
        seed: Fixes the order of shuffled arrays. By default it is drawn from Python's generator.
        sync_batch_norm: Whether batch norm takes its statistics over all replicas. By default, small shares do.
        jit: `on` or `off`, or `auto` to follow `compile`.
        earlier_steps: The steps of each earlier stage of the script, which this one builds on.
        folder_was_used: Whether this process has already finished a `fit` in `checkpoints`.
    """

    checkpoints: Path | None = None
    checkpoint_steps: int | None = None
    checkpoint_minutes: float = 10.0
    keep_checkpoints: int = 3
    seed: int | None = None
    sync_batch_norm: bool | None = None
    jit: str = "auto"
    earlier_steps: tuple[int, ...] = ()
    folder_was_used: bool = False
