"""The files of a run, and the lock that keeps two runs out of one folder."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import filelock
import keras

from tf_examples.config.stored import CONFIG_FILE, read_run_notes
from tf_examples.console import warn
from tf_examples.engine.checkpoints import Checkpoints
from tf_examples.errors import UsageError
from tf_examples.files import read_json, remove_partial_files, written_aside
from tf_examples.models.weights import RUN_WEIGHTS
from tf_examples.runs import CONFUSION_FILE, METRICS_FILE, RESULT_FILE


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
        self.protect_foreign_files(self._own_names())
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

    def protect_foreign_files(self, names: Iterable[str]) -> None:
        """Refuse a folder that is not a run, if writing these files or folders into it could replace something."""
        at_risk = sorted(name for name in names if _has_content(self.path / name))
        if at_risk and not self._is_a_run():
            raise UsageError(
                f"--model_dir: {self.path} is not a run folder, and training would replace its {', '.join(at_risk)}; "
                "choose a new or empty folder"
            )

    def _own_names(self) -> list[str]:
        paths = (self.config, self.facts, self.result, self.metrics, self.weights, self.model, self.checkpoints.folder)
        return [*(path.name for path in paths), CONFUSION_FILE, "pictures"]

    def _is_a_run(self) -> bool:
        """A run writes its task.json first. A config.yaml proves nothing, since users copy one to make a recipe."""
        try:
            wrote_task_file = "unsplit" in read_json(self.facts)["data"]
            return wrote_task_file and (not self.config.exists() or bool(read_run_notes(self.config)))
        except (UsageError, KeyError, TypeError, AttributeError):
            return False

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


def _has_content(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists() or path.is_symlink()
