"""Checkpoint files: one safetensors file each, written aside and renamed, with a checksum inside."""

from __future__ import annotations

import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors
import safetensors.numpy

from tf_examples.console import warn
from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError
from tf_examples.files import written_aside

FORMAT_VERSION = 2
_HEADER_KEY = "tf_examples"
_STEP_FILE = re.compile(r"step-(\d+)\.safetensors")


class DamagedCheckpoint(UsageError):
    """A file that was cut short or changed."""


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a checkpoint file.

    Attributes:
        arrays: The values of `State.variables`.
        notes: JSON values. `progress` has the counters, and `scaled` says whether the loss was scaled. The best
            checkpoint also has its `metric` and that metric's `value`.
    """

    arrays: Arrays
    notes: dict[str, Any]

    @property
    def step(self) -> int:
        """How many steps had been taken."""
        return int(self.notes["progress"]["step"])


def checksum(arrays: Arrays) -> int:
    """Return a CRC-32 of the arrays' bytes, in the order of their names."""
    value = 0
    for name in sorted(arrays):
        flat = np.ascontiguousarray(arrays[name]).reshape(-1)
        value = zlib.crc32(flat.view(np.uint8).data, value)
    return value


def weights_checksum(model: keras.Model) -> int:
    """Return the checksum of a model's present weights."""
    return checksum({str(position): weight.numpy() for position, weight in enumerate(model.weights)})


def _file_checksum(checkpoint: Checkpoint, version: int) -> int:
    """From format 2 on, it covers the notes and the arrays' names and shapes too."""
    value = checksum(checkpoint.arrays)
    if version == 1:
        return value
    layout = {name: [array.dtype.name, array.shape] for name, array in checkpoint.arrays.items()}
    return zlib.crc32(json.dumps([checkpoint.notes, layout], sort_keys=True).encode(), value)


def write(path: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint so that `path` is never seen half-written."""
    header = {
        "format_version": FORMAT_VERSION,
        "checksum": _file_checksum(checkpoint, FORMAT_VERSION),
        "notes": checkpoint.notes,
    }
    with written_aside(path) as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        try:
            safetensors.numpy.save_file(checkpoint.arrays, scratch, {_HEADER_KEY: json.dumps(header)})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        scratch.chmod(usual_mode)  # the library makes its files private


def read(path: Path) -> Checkpoint:
    """Read and check a checkpoint of any format up to the current one.

    Raises:
        DamagedCheckpoint: The file is not whole.
        UsageError: A later release wrote it.
    """
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()[_HEADER_KEY])
            version = int(header["format_version"])
            expected_checksum = header["checksum"]
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            checkpoint = Checkpoint(arrays, header["notes"])
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"{path} is not a whole checkpoint ({error})") from error
    if version > FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade it")
    if _file_checksum(checkpoint, version) != expected_checksum:
        raise DamagedCheckpoint(f"{path} is not a whole checkpoint (its checksum is wrong)")
    if version == 1:
        progress = checkpoint.notes["progress"]
        progress["consecutive_non_finite_steps"] = progress.pop("hopeless_steps", 0)
    return checkpoint


class CheckpointFolder:
    """The `checkpoints` folder of a run.

    Attributes:
        best: The path of the checkpoint with the best evaluation.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = folder / "best.safetensors"

    def path(self, step: int) -> Path:
        """Return the path of a step's checkpoint."""
        return self.folder / f"step-{step:08d}.safetensors"

    def steps(self) -> list[int]:
        """Return the steps that have a checkpoint, in rising order."""
        matches = (_STEP_FILE.fullmatch(path.name) for path in self.folder.glob("step-*"))
        return sorted(int(match[1]) for match in matches if match)

    def newest_whole(self) -> tuple[Path, Checkpoint] | None:
        """Return the newest checkpoint, passing over damaged ones with a warning. It is an error if all are."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return self.path(step), read(self.path(step))
            except DamagedCheckpoint as error:
                if step == steps[0]:
                    raise UsageError(f"{error}, and there is no earlier one; remove it to start again") from error
                warn(f"{error}; trying the one before")
        return None

    def set_aside_after(self, step: int) -> None:
        """Rename the damaged files that a resumed run passed over, so that they do not count as the newest."""
        for later in self.steps():
            if later > step:
                self.path(later).replace(self.path(later).with_suffix(".damaged"))

    def retire_best(self, step: int) -> None:
        """Rename the best checkpoint, whose score is from evaluation data that the run no longer has."""
        if self.best.exists():
            self.best.replace(self.folder / f"best-before-step-{step:08d}.safetensors")

    def keep_last(self, count: int) -> None:
        """Delete all but the newest `count` checkpoints. The best one stays."""
        for step in self.steps()[:-count]:
            self.path(step).unlink()
