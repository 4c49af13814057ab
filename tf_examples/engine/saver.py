"""Saves and restores the state, with all ranks agreeing."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tf_examples.console import warn
from tf_examples.data.source import Arrays
from tf_examples.engine import checkpoints
from tf_examples.engine.checkpoints import Checkpoint, Checkpoints
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.state import Progress, State, assign_strictly
from tf_examples.errors import RunError


class Saver:
    def __init__(self, state: State, store: Checkpoints, keep: int, runtime: Runtime) -> None:
        self.state, self.store, self.keep, self.runtime = state, store, keep, runtime
        # The step of the newest whole checkpoint that all ranks know of.
        self.saved_step: int | None = None
        self._writing = threading.Lock()

    def restore(self) -> None:
        """Load the newest whole checkpoint. Without one, give every rank the initial weights of rank 0."""
        runtime, strategy = self.runtime, self.runtime.strategy
        loaded: list[Checkpoint] = []

        def choose() -> dict[str, Any]:
            if not (found := self.store.newest_whole()):
                return {"checksum": checkpoints.checksum(self.state.read())}
            loaded.append(found[1])
            return {"file": str(found[0]), "checksum": checkpoints.checksum(found[1].arrays), **found[1].notes}

        choice = runtime.from_chief(choose)
        if "file" in choice and not loaded:
            with contextlib.suppress(checkpoints.Damaged):
                loaded.append(checkpoints.read(Path(choice["file"])))
        arrays = loaded[0].arrays if loaded else self.state.read()
        differs = strategy.any(checkpoints.checksum(arrays) != choice["checksum"])
        if differs:
            arrays = safetensors.numpy.load(
                strategy.broadcast(safetensors.numpy.save(arrays) if strategy.is_chief else b"")
            )
        if differs or loaded:
            runtime.together(
                lambda: assign_strictly(self.state.variables(), arrays, choice.get("file", "rank 0's model"))
            )
        if "file" in choice:
            initial_scale, self.state.progress = self.state.progress.loss_scale, Progress(**choice["progress"])
            if choice["scaled"] != self.state.scales_loss:  # the precision changed
                self.state.progress.loss_scale = initial_scale
            self.saved_step = self.state.progress.step
            runtime.from_chief(lambda: self.store.set_aside_after(self.state.progress.step))

    def save(self) -> None:
        step = self.state.progress.step
        if step != self.saved_step:
            self._save_together(self.store.path(step), {})
            self.saved_step = step

    def save_best(self, metric: str, value: float) -> None:
        self._save_together(self.store.best, {"metric": metric, "value": value})

    def best_so_far(self) -> dict[str, Any] | None:
        """The notes of the best checkpoint."""

        def look() -> dict[str, Any] | None:
            try:
                return checkpoints.read(self.store.best).notes if self.store.best.exists() else None
            except checkpoints.Damaged as error:
                warn(f"{error}; the next evaluation replaces it")
                return None

        return self.runtime.from_chief(look)

    def save_alone(self, between_steps: threading.Lock) -> int:
        """Save the last finished step from rank 0, without waiting for ranks that are about to be killed."""
        with between_steps:
            snapshot = Checkpoint(self.state.read(), self._notes())
        step: int = snapshot.notes["progress"]["step"]
        if step and not self.store.path(step).exists():
            self._write(self.store.path(step), snapshot)
        return step

    def last_good(self) -> str:
        if self.saved_step is None:
            return "there is no checkpoint yet"
        return f"the last good checkpoint is {self.store.path(self.saved_step)}"

    @contextlib.contextmanager
    def writing(self, what: object) -> Iterator[None]:
        """A full disk ends the run with a message that says what is safe."""
        try:
            yield
        except OSError as error:
            raise RunError(f"could not write {what}: {error.strerror or error}; {self.last_good()}") from error

    def _notes(self) -> dict[str, Any]:
        return {"progress": dataclasses.asdict(self.state.progress), "scaled": self.state.scales_loss}

    def _save_together(self, path: Path, notes: dict[str, Any]) -> None:
        step = self.state.progress.step
        self.runtime.expect(f"saving step {step}", slow=True)
        arrays = self.state.read()
        sums = self.runtime.strategy.exchange(checkpoints.checksum(arrays))
        if strays := [str(rank) for rank, value in enumerate(sums) if value != sums[0]]:
            message = f"at step {step} the weights of rank {', '.join(strays)} differ from those of rank 0"
            raise everywhere(RunError(f"{message}, so nothing was saved; {self.last_good()}"))
        self.runtime.from_chief(lambda: self._write(path, Checkpoint(arrays, {**self._notes(), **notes})))

    def _write(self, path: Path, checkpoint: Checkpoint) -> None:
        if not _is_finite(checkpoint.arrays):
            raise RunError(f"the weights are not finite at step {self.state.progress.step}; {self.last_good()}")
        with self._writing, self.writing(path):
            checkpoints.write(path, checkpoint)
            self.store.keep_last(self.keep)


def _is_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())
