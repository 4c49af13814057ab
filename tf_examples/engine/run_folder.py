"""The files of a run, and the lock that keeps two runs out of one folder."""

from __future__ import annotations

from pathlib import Path

import filelock
import keras

from tf_examples.config.stored import CONFIG_FILE
from tf_examples.console import warn
from tf_examples.engine.checkpoints import Checkpoints
from tf_examples.errors import UsageError
from tf_examples.files import remove_partial_files, written_aside
from tf_examples.models.weights import RUN_WEIGHTS
from tf_examples.runs import METRICS_FILE, RESULT_FILE


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / CONFIG_FILE
        self.facts = path / "task.json"
        self.result = path / RESULT_FILE
        self.metrics = path / METRICS_FILE
        self.events = path / "tensorboard"
        self.weights = path / RUN_WEIGHTS
        self.model = path / "model.keras"
        self.checkpoints = Checkpoints(path / "checkpoints")
        self._lock = filelock.FileLock(path / ".lock", timeout=0)

    def claim(self) -> None:
        """The system frees the lock when its holder dies, so a killed run leaves nothing to clean up."""
        if self._lock.is_locked:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self.checkpoints.folder.mkdir(exist_ok=True)
        except filelock.Timeout:
            raise UsageError(f"--model_dir: {self.path} is in use by another run") from None
        except OSError as error:
            raise UsageError(f"--model_dir: cannot write to {self.path}: {error.strerror}") from error
        remove_partial_files(self.path)
        remove_partial_files(self.checkpoints.folder)

    def release(self) -> None:
        self._lock.release(force=True)

    def save_model(self, model: keras.Model) -> None:
        with written_aside(self.weights) as scratch:
            model.save_weights(scratch)
        try:
            with written_aside(self.model) as scratch:
                model.save(scratch)
        except (NotImplementedError, TypeError, ValueError) as error:
            warn(f"{self.model.name} was not written, because Keras cannot serialise this model: {error}")
