"""What the engine is told besides the recipe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Timeouts:
    """The seconds that a rank waits: for the others to arrive, in a step that compiles or saves, and in any other."""

    connect: float
    compile: float
    step: float


@dataclass(frozen=True)
class RuntimeSettings:
    """Where and how a job runs. Each field is the flag of the same name."""

    device: str
    strategy: str
    num_devices: int | None
    world_size: int | None
    jit: str
    deterministic: bool
    cache_dir: Path
    timeouts: Timeouts


@dataclass(frozen=True)
class RunSettings:
    """What concerns one run and is no part of its recipe.

    Attributes:
        model_dir: The run folder, if the user named one.
        checkpoint: The checkpoint to read: `best`, `last` or a step number.
        per_device_batch_size: The batch of each replica, if the user gave the batch in that way.
        fit_memory: Whether the engine chooses the number of micro-batches.
        profile_steps: The steps to trace, counted from 1.
        plugins: The plug-ins that were imported, for the run's record.
    """

    model_dir: Path | None = None
    checkpoint: str | None = None
    per_device_batch_size: int | None = None
    fit_memory: bool = False
    profile_steps: range | None = None
    plugins: tuple[str, ...] = ()


@dataclass(frozen=True)
class UserObjects:
    """The Python objects that a user passed, which no recipe can hold. `tf_examples.train` describes each.

    Attributes:
        infers_task: Whether the task is chosen from the data, the loss and the model, because the user named none.
        follows_compile: Whether a model's `compile` and `train_step` count. In runs of release 0.2 they did not.
    """

    build_model: Callable[..., Any] | None = None
    task: Any = None
    data: Any = None
    eval_data: Any = None
    loss: Any = None
    callbacks: Sequence[Any] = ()
    metrics: Any = ()
    optimizer: Any = None
    infers_task: bool = False
    follows_compile: bool = True
