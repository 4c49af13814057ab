"""What a checkpoint of `fit` holds, and what must be the same for a run to resume from it."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from tf_examples import private_apis
from tf_examples.config.trees import Tree, flatten
from tf_examples.data.source import Arrays
from tf_examples.engine.checkpoint.files import Checkpoint
from tf_examples.engine.checkpoint.keeper import Keeper
from tf_examples.engine.checkpoint.user_code import changes_in_user_code, describe_compiled
from tf_examples.engine.fit import packing
from tf_examples.engine.fit.callbacks import CallbackState
from tf_examples.engine.fit.metrics import metric_variables
from tf_examples.engine.fit.reader import Cursor
from tf_examples.engine.runtime import everywhere
from tf_examples.engine.step.gradients import generator_states
from tf_examples.engine.step.state import assign_strictly, model_variables, optimizer_variables
from tf_examples.errors import UsageError, listing

_METRIC_PREFIX = "metric/"


@dataclass
class Progress:
    """How far a `fit` has come.

    Attributes:
        seed: Fixes the order of shuffled arrays.
        epoch: The epoch that is under way, or else the next one, counted from 0.
        step: The steps taken in all.
        step_in_epoch: Those of them that belong to `epoch`.
        logs: Those of the last step. Once `is_validating` they are the epoch's, and after it they include `val_`.
        is_in_epoch: Whether the callbacks have heard that `epoch` begins.
        is_validating: Whether `epoch` has had all its steps.
        has_stopped: Whether a callback has ended the training.
    """

    seed: int
    epoch: int
    step: int = 0
    step_in_epoch: int = 0
    logs: Any = field(default_factory=dict)
    is_in_epoch: bool = False
    is_validating: bool = False
    has_stopped: bool = False


class State:
    """The variables of a `fit`.

    Args:
        model: The model.
        optimizers: Those that its step calls.
    """

    def __init__(self, model: keras.Model, optimizers: Sequence[keras.Optimizer]) -> None:
        self.model = model
        self.optimizers = optimizers
        # What every rank has, and every rank must agree on.
        self.trained = model_variables(model)
        for number, optimizer in enumerate(optimizers):
            self.trained |= optimizer_variables(optimizer, f"optimizer/{number}")
        generators = [*generator_states(model), private_apis.global_seed_generator().state]
        self.trained |= {f"random/{number}": state for number, state in enumerate(generators)}
        self.metrics = {f"{_METRIC_PREFIX}{number}": state for number, state in enumerate(metric_variables(model))}

    def read(self) -> Arrays:
        """Return the values of the model's, the optimizers' and the random generators' variables."""
        return {name: np.asarray(variable.numpy()) for name, variable in self.trained.items()}

    def describe(self) -> Tree:
        """Return what a resumed run must not change, since the checkpoint would silently overrule it or not fit."""
        description = describe_compiled(self.model)
        for number, optimizer in enumerate(self.optimizers):
            config = {"class": type(optimizer).__name__, **optimizer.get_config()}
            plain = json.loads(json.dumps(config, default=lambda value: type(value).__name__))
            description |= flatten({f"optimizer {number}": plain})
        return {key: value for key, value in description.items() if not key.endswith(("name", "shared_object_id"))}


class Checkpoints:
    """Saves and restores a `fit`. All ranks call each method together.

    Args:
        keeper: Reads and writes the files.

    Attributes:
        earlier: The newest checkpoint that there was at the start, if any.
    """

    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper
        self.earlier = keeper.read_newest()
        self._description: Tree = {}
        if self.earlier and "fit" not in self.earlier.notes:
            message = f"{keeper.checkpoints.folder} belongs to a run of `train`; give `fit` another model_dir"
            raise everywhere(UsageError(message))
        if self.earlier:
            self._description = dict(self.earlier.notes["fit"]["description"])

    def stored_progress(self) -> tuple[Progress, Cursor] | None:
        """Return where the earlier run had come to."""
        if not self.earlier:
            return None
        notes = self.earlier.notes
        progress = Progress(**packing.unpack(notes["fit"]["progress"], self.earlier.arrays))
        return progress, Cursor(**notes["fit"]["cursor"])

    def check(self, description: Tree) -> None:
        """Add to the description of this run, and refuse to resume a run that was described otherwise."""
        self._description |= description
        if not self.earlier:
            return
        changes = changes_in_user_code(self.earlier.notes["fit"]["description"], description)
        if changes:
            lines = [f"{key}: was {old}, and is now {new}" for key, (old, new) in changes.items()]
            raise UsageError(
                f"{self.keeper.checkpoints.folder} holds another run; undo these changes to resume it, or choose a "
                f"new model_dir:{listing(lines, 5)}"
            )

    def restore_variables(self, state: State) -> None:
        """Give the model, the optimizers and, in the middle of an epoch, the metrics their stored values."""
        if not self.earlier:
            return
        stored = {name: array for name, array in self.earlier.arrays.items() if not name.startswith(packing.PREFIX)}
        has_metrics = any(name.startswith(_METRIC_PREFIX) for name in stored)
        variables = state.trained | state.metrics if has_metrics else state.trained
        assign_strictly(variables, stored, self.keeper.checkpoints.path(self.earlier.step))

    def restore_callbacks(self, callbacks: CallbackState) -> None:
        """Give the callbacks their stored attributes."""
        if self.earlier:
            callbacks.restore(self.earlier.notes["fit"]["callbacks"], self.earlier.arrays)

    def save(self, state: State, progress: Progress, cursor: Cursor, callbacks: CallbackState) -> None:
        """Write a checkpoint."""
        extras: Arrays = {}
        if progress.step_in_epoch and not progress.is_validating:
            extras = {name: np.asarray(variable.numpy()) for name, variable in state.metrics.items()}
        notes = {
            "progress": packing.pack({**vars(progress), "logs": _plain_logs(progress.logs)}, extras),
            "cursor": dataclasses.asdict(cursor),
            "callbacks": callbacks.read(extras),
            "description": self._description,
        }
        checkpoint = Checkpoint(state.read(), {"progress": {"step": progress.step}, "fit": notes})
        self.keeper.write_together(self.keeper.checkpoints.path(progress.step), checkpoint, extras)
        self.keeper.saved_step = progress.step


def _plain_logs(logs: Any) -> dict[str, Any]:
    """A callback may add anything to the logs, such as a figure."""
    plain = {}
    for name, value in logs.items():
        try:
            packing.pack(value, {})
        except packing.NotPlainData:
            continue
        plain[name] = value
    return plain
