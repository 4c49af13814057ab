"""Saves and restores the training state, with all ranks agreeing."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tf_examples.callbacks.base import Best
from tf_examples.console import warn
from tf_examples.data.source import Arrays
from tf_examples.engine.checkpoint import files
from tf_examples.engine.checkpoint.files import Checkpoint, CheckpointFolder, DamagedCheckpoint
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.step.state import Progress, State, assign_strictly, model_variables, weights_to_use
from tf_examples.errors import RunError, UsageError
from tf_examples.models.weights import WeightsError, load_weights


class Saver:
    """Rank 0 reads and writes the files. Every rank calls these methods at the same step, except `save_alone`."""

    def __init__(self, state: State, checkpoints: CheckpointFolder, keep: int, runtime: Runtime) -> None:
        self.checkpoints = checkpoints
        self._state = state
        self._keep = keep
        self._runtime = runtime
        # The step of the newest whole checkpoint that all ranks know of.
        self._saved_step: int | None = None
        # A signal handler may save while the loop does.
        self._write_lock = threading.Lock()

    def restore(self) -> None:
        """Load the newest whole checkpoint. Without one, give every rank the initial weights of rank 0."""
        runtime = self._runtime
        newest = runtime.together(lambda: self.checkpoints.newest_whole() if runtime.strategy.is_chief else None)
        path = runtime.strategy.exchange(str(newest[0]) if newest else None)[0]
        if path is None:
            self.adopt_chiefs_state()
            return

        own_copy = newest[1] if newest else _read_if_whole(Path(path))
        arrays = self._as_on_chief(own_copy.arrays if own_copy else {})
        runtime.together(lambda: assign_strictly(self._state.variables(), arrays, path))

        notes = runtime.strategy.exchange(newest[1].notes if newest else None)[0]
        progress = Progress(**notes["progress"])
        if notes["scaled"] != self._state.scales_loss:  # the precision has changed
            progress.loss_scale = self._state.progress.loss_scale
        self._state.progress = progress
        self._saved_step = progress.step
        runtime.from_chief(lambda: self.checkpoints.set_aside_after(progress.step))

    def adopt_chiefs_state(self) -> None:
        """Give every rank the values that rank 0's variables have now."""
        if self._runtime.strategy.world.size == 1:
            return
        own = self._state.read()
        arrays = self._as_on_chief(own)
        if arrays is not own:
            self._runtime.together(lambda: assign_strictly(self._state.variables(), arrays, "rank 0's model"))

    def save(self) -> None:
        """Write a checkpoint of this step, unless there is one."""
        step = self._state.progress.step
        if step != self._saved_step:
            self._save_together(self.checkpoints.path(step), {})
            self._saved_step = step

    def save_best(self, best: Best) -> None:
        """Write this step as the best checkpoint."""
        self._save_together(self.checkpoints.best, {"metric": best.metric, "value": best.value})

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

    def save_alone(self, update_lock: threading.Lock) -> int:
        """Save the last finished step from rank 0, without waiting for ranks that are about to be killed."""
        with update_lock:
            snapshot = Checkpoint(self._state.read(), self._notes())
        path = self.checkpoints.path(snapshot.step)
        if snapshot.step and not path.exists():
            self._write(path, snapshot)
        return snapshot.step

    def last_good(self) -> str:
        """Return the words that tell a user what a failed run can resume from."""
        if self._saved_step is None:
            return "there is no checkpoint yet"
        return f"the last good checkpoint is {self.checkpoints.path(self._saved_step)}"

    @contextlib.contextmanager
    def writing(self, what: object) -> Iterator[None]:
        """Turn a write that fails in this block into a `write_error`."""
        try:
            yield
        except OSError as error:
            raise self.write_error(what, error) from error

    def write_error(self, what: object, error: OSError) -> RunError:
        """Return the error for a failed write, as on a full disk. It says what is safe."""
        return RunError(f"could not write {what}: {error.strerror or error}; {self.last_good()}")

    def _as_on_chief(self, arrays: Arrays) -> Arrays:
        """`arrays` itself if all ranks have the same. If not, as on hosts that share no disk, rank 0's are sent."""
        strategy = self._runtime.strategy
        if strategy.world.size == 1 or len(set(strategy.exchange(files.checksum(arrays)))) == 1:
            return arrays
        chiefs_bytes = strategy.broadcast(safetensors.numpy.save(arrays) if strategy.is_chief else b"")
        return safetensors.numpy.load(chiefs_bytes)

    def _notes(self) -> dict[str, Any]:
        return {"progress": dataclasses.asdict(self._state.progress), "scaled": self._state.scales_loss}

    def _save_together(self, path: Path, more_notes: dict[str, Any]) -> None:
        step = self._state.progress.step
        self._runtime.expect(f"saving step {step}", slow=True)
        arrays = self._state.read()
        checksums = self._runtime.strategy.exchange(files.checksum(arrays))
        drifted_ranks = [str(rank) for rank, value in enumerate(checksums) if value != checksums[0]]
        if drifted_ranks:
            problem = f"at step {step} the weights of rank {', '.join(drifted_ranks)} differ from those of rank 0"
            raise everywhere(RunError(f"{problem}, so nothing was saved; {self.last_good()}"))
        self._runtime.from_chief(lambda: self._write(path, Checkpoint(arrays, self._notes() | more_notes)))

    def _write(self, path: Path, checkpoint: Checkpoint) -> None:
        if not all(np.isfinite(array).all() for array in checkpoint.arrays.values()):
            raise RunError(f"the weights are not finite at step {checkpoint.step}; {self.last_good()}")
        with self._write_lock, self.writing(path):
            files.write(path, checkpoint)
            self.checkpoints.keep_last(self._keep)


def _read_if_whole(path: Path) -> Checkpoint | None:
    try:
        return files.read(path)
    except DamagedCheckpoint:
        return None
