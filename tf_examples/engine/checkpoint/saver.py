"""Saves and restores the training state, with all ranks agreeing."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

from tf_examples.callbacks.base import Best
from tf_examples.console import warn
from tf_examples.engine.checkpoint import files
from tf_examples.engine.checkpoint.files import Checkpoint, CheckpointFolder, DamagedCheckpoint
from tf_examples.engine.checkpoint.keeper import Keeper, adopt_chiefs_values
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.step.results import Results
from tf_examples.engine.step.state import Progress, State, assign_strictly, model_variables, weights_to_use
from tf_examples.errors import UsageError
from tf_examples.models.weights import WeightsError, load_weights


class Saver(Keeper):
    """Keeps the checkpoints of a `State`. Every rank calls these methods at the same step, except `save_alone`."""

    def __init__(self, state: State, checkpoints: CheckpointFolder, keep: int, runtime: Runtime) -> None:
        super().__init__(checkpoints, keep, runtime)
        self._state = state

    def restore(self) -> None:
        """Load the newest whole checkpoint. Without one, give every rank the initial weights of rank 0."""
        newest = self.read_newest()
        if newest is None:
            self.adopt_chiefs_state()
            return
        path = self.checkpoints.path(newest.step)
        self._runtime.together(lambda: self._state.assign(newest.arrays, path))
        progress = Progress(**newest.notes["progress"])
        if newest.notes["scaled"] != self._state.scales_loss:  # the precision has changed
            progress.loss_scale = self._state.progress.loss_scale
        self._state.progress = progress

    def adopt_chiefs_state(self) -> None:
        """Give every rank the values that rank 0's variables have now."""
        adopt_chiefs_values(self._state.variables(), self._runtime)

    def save(self) -> None:
        """Write a checkpoint of this step, unless there is one."""
        step = self._state.progress.step
        if step != self.saved_step:
            self.write_together(
                self.checkpoints.path(step), Checkpoint(self._state.read(), self._notes(self._state.progress))
            )
            self.saved_step = step

    def save_best(self, best: Best) -> None:
        """Write this step as the best checkpoint."""
        notes = {**self._notes(self._state.progress), "metric": best.metric, "value": best.value}
        self.write_together(self.checkpoints.best, Checkpoint(self._state.read(), notes))

    def stored_best(self) -> Best | None:
        """Return the score of the best checkpoint, if the run has one."""

        def read_score() -> dict[str, Any] | None:
            if not self.checkpoints.best.exists():
                return None
            try:
                checkpoint = files.read(self.checkpoints.best)
            except DamagedCheckpoint as error:
                warn(f"{error}; the next evaluation replaces it")
                return None
            return {"metric": checkpoint.notes["metric"], "value": checkpoint.notes["value"], "step": checkpoint.step}

        score = self._runtime.from_chief(read_score)
        return Best(**score) if score else None

    def load_best_weights(self) -> None:
        """Give rank 0's model the weights of the best checkpoint. `adopt_chiefs_weights` passes them on."""

        def load() -> None:
            best = self.checkpoints.best
            assign_strictly(model_variables(self._state.model), weights_to_use(files.read(best).arrays), best)

        self._runtime.from_chief(load)

    def load_final_weights(self, path: Path) -> None:
        """Give every rank the weights that a finished run saved, which need not be those of its last checkpoint."""

        def load() -> None:
            try:
                load_weights(self._state.model, path)
            except WeightsError as error:
                raise UsageError(str(error)) from error

        self._runtime.from_chief(load)
        self.adopt_chiefs_weights()

    def adopt_chiefs_weights(self) -> None:
        """Make the present weights of rank 0's model the ones that every rank scores, moving average or not."""
        for weight, average in self._state.averaged_weights():
            average.assign(weight)
        self.adopt_chiefs_state()

    def last_sound(self, first_non_finite_step: int) -> str:
        """Like `last_good`, after a divergence. The weights that gave the first such step may be the cause."""

        def find() -> str:
            steps = [step for step in self.checkpoints.steps() if step < first_non_finite_step - 1]
            if not steps:
                return "there is no checkpoint from before that"
            return f"the last good checkpoint is {self.checkpoints.path(steps[-1])}"

        return self._runtime.from_chief(find)

    def save_alone(self, results: Results) -> str:
        """Save the last finished step from rank 0, without waiting for ranks that are about to be killed.

        Returns:
            The words that say what was saved.
        """
        values = results.snapshot()
        if values is None:
            return f"rank 0 cannot save alone; {self.last_good()}"
        arrays, progress = values
        snapshot = Checkpoint(arrays, self._notes(progress))
        path = self.checkpoints.path(snapshot.step)
        if snapshot.step and not path.exists():
            self.write(path, snapshot)
        return f"step {snapshot.step} is saved"

    def _notes(self, progress: Progress) -> dict[str, Any]:
        return {"progress": dataclasses.asdict(progress), "scaled": self._state.scales_loss}
