"""Checkpoint files: one safetensors file each, written aside and renamed, with a checksum inside."""

from __future__ import annotations

import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from tf_examples.console import warn
from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError
from tf_examples.files import written_aside

FORMAT_VERSION = 1
_NAME = re.compile(r"step-(\d+)\.safetensors")


class Damaged(UsageError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    arrays: Arrays
    # JSON values: the counters, and in the best checkpoint its score.
    notes: dict[str, Any]


def checksum(arrays: Arrays) -> int:
    value = 0
    for name in sorted(arrays):
        value = zlib.crc32(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data, value)
    return value


def write(path: Path, checkpoint: Checkpoint) -> None:
    header = {"format_version": FORMAT_VERSION, "checksum": checksum(checkpoint.arrays), "notes": checkpoint.notes}
    with written_aside(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            safetensors.numpy.save_file(checkpoint.arrays, scratch, {"tf_examples": json.dumps(header)})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        scratch.chmod(mode)  # the library makes its files private


def read(path: Path, *, notes_only: bool = False) -> Checkpoint:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["tf_examples"])
            version, expected, notes = header["format_version"], header["checksum"], header["notes"]
            arrays = {} if notes_only else {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is not a whole checkpoint ({error})") from error
    if version != FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade it")
    if not notes_only and checksum(arrays) != expected:
        raise Damaged(f"{path} is not a whole checkpoint (its checksum is wrong)")
    return Checkpoint(arrays, notes)


class Checkpoints:
    """The `checkpoints` folder of a run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = folder / "best.safetensors"

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.safetensors"

    def steps(self) -> list[int]:
        names = (_NAME.fullmatch(path.name) for path in self.folder.glob("step-*"))
        return sorted(int(match[1]) for match in names if match)

    def newest_whole(self) -> tuple[Path, Checkpoint] | None:
        """Passes over damaged files with a warning. If every one is damaged, that is an error."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return self.path(step), read(self.path(step))
            except Damaged as error:
                if step == steps[0]:
                    raise UsageError(f"{error}, and there is no earlier one; remove it to start again") from error
                warn(f"{error}; trying the one before")
        return None

    def set_aside_after(self, step: int) -> None:
        """Rename the damaged files that a resumed run passed over, so that they do not count as the newest."""
        for later in self.steps():
            if later > step:
                self.path(later).replace(self.path(later).with_suffix(".damaged"))

    def keep_last(self, count: int) -> None:
        for step in self.steps()[:-count]:
            self.path(step).unlink()
