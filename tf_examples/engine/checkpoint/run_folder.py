"""The files of a run, and the lock that keeps two runs out of one folder."""

from __future__ import annotations

import contextlib
import math
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.stored import CONFIG_FILE, read_run_notes
from tf_examples.console import warn
from tf_examples.data.duplicates import Identities
from tf_examples.data.source import Source, Stream
from tf_examples.engine.checkpoint.files import CheckpointFolder
from tf_examples.errors import UsageError
from tf_examples.files import read_json, remove_partial_files, require_space, write_json, written_aside
from tf_examples.models.weights import RUN_WEIGHTS
from tf_examples.private_apis import all_layers
from tf_examples.runs import CONFUSION_FILE, METRICS_FILE, RESULT_FILE

# What task.json and export.json call a task's metadata. Stored runs have this key, so it stays.
METADATA_KEY = "facts"
# More than HDF5 and a config need to describe one layer or one weight.
_BYTES_FOR_EACH_ENTRY = 8 << 10


@dataclass(frozen=True)
class DataRecord:
    """The contents of `task.json`: what was learned from the data, and what identifies the data.

    Attributes:
        metadata: What the task's `Metadata.to_json` returned.
        train: The size and fingerprint of the training split.
        trained: Those of what is trained on, without what is shared with `eval` or held out to choose on.
        eval: Those of the evaluation split.
        unsplit: Those of the whole data, if it had no evaluation split and a part was held out.
    """

    metadata: dict[str, Any]
    train: str | None
    trained: str | None
    eval: str | None
    unsplit: str | None

    def identities(self) -> dict[str, str | None]:
        """Return the identities by name."""
        return {"train": self.train, "trained": self.trained, "eval": self.eval, "unsplit": self.unsplit}


def describe_split(split: Source | Stream | None) -> str | None:
    """Return a split's size and fingerprint, as a `DataRecord` has them."""
    return None if split is None else f"{len(split)} examples, fingerprint {split.fingerprint}"


def described_size(description: str) -> int:
    """Return the number of examples in a result of `describe_split`."""
    return int(description.split()[0])


class RunFolder:
    """The paths inside a run folder. Nothing is created until `claim` is called."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / CONFIG_FILE
        self.data_record = path / "task.json"
        self.user_code = path / "user_code.json"
        self.load_report = path / "load_report.json"
        self.trained_examples = path / "trained_examples.npz"
        self.result = path / RESULT_FILE
        self.weights = path / RUN_WEIGHTS
        self.model = path / "model.keras"
        self.checkpoints = CheckpointFolder(path / "checkpoints")
        # The system frees the lock when its holder dies, so a killed run leaves nothing to clean up.
        self._lock = filelock.FileLock(path / ".lock", timeout=0)

    def claim(self) -> None:
        """Create and lock the folder, unless another run is using it or a run would replace a user's file in it."""
        if self._lock.is_locked:
            return
        records = (self.config, self.data_record, self.load_report, self.trained_examples, self.result)
        paths = (*records, self.weights, self.model, self.checkpoints.folder)
        with self._claiming():
            self._protect_users_files(
                [*(path.name for path in paths), self.user_code.name, METRICS_FILE, CONFUSION_FILE, "pictures"]
            )
            self._lock_and_create(self.checkpoints.folder)

    def claim_for_fit(self, checkpoints: Path) -> None:
        """Like `claim`, for `tf_examples.fit`, which writes nothing but its own files into `checkpoints`."""
        if self._is_a_run():
            raise UsageError(f"{self.path} holds a run of `train`; give `fit` another model_dir")
        with self._claiming():
            self._lock_and_create(checkpoints)

    def release(self) -> None:
        """Unlock the folder."""
        self._lock.release(force=True)

    def write_data_record(self, record: DataRecord, save_assets: Callable[[Path], None]) -> None:
        """Write `task.json`, which marks the folder as a run, and the task's own files, such as a vocabulary."""
        if not self._is_a_run():
            with tempfile.TemporaryDirectory() as scratch:
                save_assets(Path(scratch))
                self._protect_users_files(path.name for path in Path(scratch).iterdir())
        write_json(self.data_record, {METADATA_KEY: record.metadata, "data": record.identities()})
        save_assets(self.path)

    def read_data_record(self) -> DataRecord:
        """Read `task.json`."""
        stored = read_json(self.data_record)
        try:
            identities = {"trained": stored["data"]["train"], **stored["data"]}  # format 1 trained on all of it
            return DataRecord(metadata=dict(stored[METADATA_KEY]), **identities)
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{self.data_record} is damaged: {error!r}") from error

    def write_trained_examples(self, trained: Identities | None) -> None:
        """Store the hashes of the trained examples, so that `evaluate` can leave them out of any data."""
        if trained is None:
            self.trained_examples.unlink(missing_ok=True)
            return
        with written_aside(self.trained_examples) as scratch:
            np.savez(scratch, hashes=trained.hashes, repeat_naturally=trained.repeat_naturally)

    def read_trained_examples(self) -> Identities | None:
        """Return what `write_trained_examples` stored, or None if the run has no such file."""
        if not self.trained_examples.exists():
            return None
        try:
            with np.load(self.trained_examples, allow_pickle=False) as stored:
                return Identities(stored["hashes"], bool(stored["repeat_naturally"]))
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            message = f"{self.trained_examples} is damaged; delete it, and it is worked out again from the run's data"
            raise UsageError(message) from error

    def save_model(self, model: keras.Model) -> None:
        """Write the weights, and the whole model where Keras can serialise it."""
        size = _largest_file_size(model)
        with written_aside(self.weights) as scratch:
            require_space(scratch, size)
            model.save_weights(scratch)
        try:
            with written_aside(self.model) as scratch:
                require_space(scratch, 2 * size)  # Keras may write the weights beside the archive first
                model.save(scratch)
        except (NotImplementedError, TypeError, ValueError) as error:
            warn(f"{self.model.name} was not written, because Keras cannot serialise this model: {error}")

    def _lock_and_create(self, checkpoints: Path) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()
        checkpoints.mkdir(parents=True, exist_ok=True)
        remove_partial_files(self.path)
        remove_partial_files(checkpoints)

    @contextlib.contextmanager
    def _claiming(self) -> Iterator[None]:
        try:
            yield
        except filelock.Timeout:
            raise UsageError(f"--model_dir: {self.path} is in use by another run") from None
        except OSError as error:
            raise UsageError(f"--model_dir: cannot write to {self.path}: {error.strerror}") from error

    def _protect_users_files(self, names: Iterable[str]) -> None:
        """Refuse a folder that is not a run, if writing these files or folders into it could replace something."""
        at_risk = sorted(name for name in names if _has_content(self.path / name))
        if at_risk and not self._is_a_run():
            raise UsageError(
                f"--model_dir: {self.path} is not a run folder, and training would replace its {', '.join(at_risk)}; "
                "choose a new or empty folder"
            )

    def _is_a_run(self) -> bool:
        """A run writes its task.json first. A config.yaml proves nothing, since users copy one to make a recipe."""
        try:
            self.read_data_record()
            return not self.config.exists() or bool(read_run_notes(self.config))
        except UsageError:
            return False


def _largest_file_size(model: keras.Model) -> int:
    """HDF5 crashes the process when a write fails, so the room for its file is checked first."""
    weights = list(model.weights)
    if model.compiled and model.optimizer is not None:
        weights += model.optimizer.variables
    weight_bytes = sum(math.prod(weight.shape) * tf.as_dtype(weight.dtype).size for weight in weights)
    return weight_bytes + _BYTES_FOR_EACH_ENTRY * (len(weights) + len(all_layers(model)))


def _has_content(path: Path) -> bool:
    if path.is_dir():
        return any(path.iterdir())
    return path.exists() or path.is_symlink()
