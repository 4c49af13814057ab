"""Reads and writes a run's checkpoints with all ranks agreeing, whatever those checkpoints hold."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy

from tf_examples.data.source import Arrays
from tf_examples.engine.checkpoint import files
from tf_examples.engine.checkpoint.files import Checkpoint, CheckpointFolder, DamagedCheckpoint
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.step.state import assign_strictly
from tf_examples.errors import Diverged, RunError


class Keeper:
    """Rank 0 reads and writes the files. Every rank calls `read_newest` and `write_together` at the same step.

    Args:
        checkpoints: The folder.
        keep: How many of the newest checkpoints are kept.
        runtime: Connects the ranks.

    Attributes:
        saved_step: The step of the newest whole checkpoint that all ranks know of.
    """

    def __init__(self, checkpoints: CheckpointFolder, keep: int, runtime: Runtime) -> None:
        self.checkpoints = checkpoints
        self.saved_step: int | None = None
        self._keep = keep
        self._runtime = runtime
        # A signal handler may save while the loop does.
        self._write_lock = threading.Lock()

    def read_newest(self) -> Checkpoint | None:
        """Return the newest whole checkpoint on every rank, or None if there is none."""
        runtime = self._runtime
        newest = runtime.together(lambda: self.checkpoints.newest_whole() if runtime.strategy.is_chief else None)
        path = runtime.strategy.exchange(str(newest[0]) if newest else None)[0]
        if path is None:
            return None
        own_copy = newest[1] if newest else _read_if_whole(Path(path))
        arrays = _as_on_chief(own_copy.arrays if own_copy else {}, runtime)
        checkpoint = Checkpoint(arrays, runtime.strategy.exchange(newest[1].notes if newest else None)[0])
        self.saved_step = checkpoint.step
        runtime.from_chief(lambda: self.checkpoints.set_aside_after(checkpoint.step))
        return checkpoint

    def write_together(self, path: Path, checkpoint: Checkpoint, extras: Arrays | None = None) -> None:
        """Write a checkpoint if its arrays are the same on all ranks. `extras` are rank 0's, and are not checked."""
        self._runtime.expect(f"saving step {checkpoint.step}", slow=True)
        require_same_values(checkpoint.arrays, checkpoint.step, self._runtime, f"nothing was saved; {self.last_good()}")
        self._runtime.from_chief(lambda: self.write(path, checkpoint, extras))

    def write(self, path: Path, checkpoint: Checkpoint, extras: Arrays | None = None) -> None:
        """Write a checkpoint from this rank, unless its weights are not finite."""
        if not all(np.isfinite(array).all() for array in checkpoint.arrays.values()):
            raise Diverged(f"the weights are not finite at step {checkpoint.step}; {self.last_good()}")
        with self._write_lock, self.writing(path):
            files.write(path, Checkpoint(checkpoint.arrays | (extras or {}), checkpoint.notes))
            self.checkpoints.keep_last(self._keep)

    def last_good(self) -> str:
        """Return the words that tell a user what a failed run can resume from."""
        if self.saved_step is None:
            return "there is no checkpoint yet"
        return f"the last good checkpoint is {self.checkpoints.path(self.saved_step)}"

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


def require_same_values(arrays: Arrays, step: int, runtime: Runtime, comment: str) -> None:
    """End the run unless all ranks have the same `arrays`. The message ends on `comment`."""
    checksums = runtime.strategy.exchange(files.checksum(arrays))
    drifted_ranks = [str(rank) for rank, value in enumerate(checksums) if value != checksums[0]]
    if drifted_ranks:
        problem = f"at step {step} the weights of rank {', '.join(drifted_ranks)} differ from those of rank 0"
        raise everywhere(RunError(f"{problem}; {comment}"))


def adopt_chiefs_values(variables: Mapping[str, keras.Variable], runtime: Runtime) -> None:
    """Give every rank the values that rank 0's `variables` have now."""
    if runtime.strategy.world.size == 1:
        return
    own = {name: np.asarray(variable.numpy()) for name, variable in variables.items()}
    arrays = _as_on_chief(own, runtime)
    if arrays is not own:
        runtime.together(lambda: assign_strictly(variables, arrays, "rank 0's model"))


def _as_on_chief(arrays: Arrays, runtime: Runtime) -> Arrays:
    """`arrays` itself if all ranks have the same. If not, as on hosts that share no disk, rank 0's are sent."""
    strategy = runtime.strategy
    if strategy.world.size == 1 or len(set(strategy.exchange(files.checksum(arrays)))) == 1:
        return arrays
    chiefs_bytes = strategy.broadcast(safetensors.numpy.save(arrays) if strategy.is_chief else b"")
    return safetensors.numpy.load(chiefs_bytes)


def _read_if_whole(path: Path) -> Checkpoint | None:
    try:
        return files.read(path)
    except DamagedCheckpoint:
        return None
