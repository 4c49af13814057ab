"""An experiment's folder: its name, and the files of weights that particleflow's commands look for in it."""

from __future__ import annotations

import datetime
import math
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from tf_examples.config.stored import CONFIG_FILE
from tf_examples.errors import UsageError
from tf_examples.files import RUN_STAMP_VARIABLE

WEIGHTS_FOLDER = "weights"
HISTORY_FOLDER = "history"
CHECKPOINTS_FOLDER = "checkpoints"

_WEIGHTS_NAME = re.compile(r"weights-(?P<epoch>\d+)-(?P<loss>-?\d+\.\d+|nan|inf)\.hdf5")
_HISTORY_NAME = re.compile(r"history_(?P<epoch>\d+)\.json")
_CHECKPOINT_NAME = re.compile(r"(?:step-)?(?P<checkpoint>\d+|best)\.safetensors")


@dataclass(frozen=True)
class EpochWeights:
    """A file of weights, with the `epoch` (counted from 1) and the validation `loss` that its name states."""

    path: Path
    epoch: int
    loss: float

    @staticmethod
    def of(path: Path) -> EpochWeights | None:
        """Read a file's name, or return None if it is another kind of file."""
        match = _WEIGHTS_NAME.fullmatch(path.name)
        return EpochWeights(path, int(match["epoch"]), float(match["loss"])) if match else None


def new_experiment(name: str, parent: str = "experiments") -> Path:
    """Return the path of a new experiment, which is `name` followed by the time and the host."""
    # `tf-examples launch` sets a stamp, so that a job which it restarts finds its folder again.
    now = f"{datetime.datetime.now():%Y%m%d_%H%M%S_%f}.{socket.gethostname()}"
    stamp = os.environ.get(RUN_STAMP_VARIABLE, now)
    return Path(parent, f"{name}_{stamp}")


def weights_path(folder: Path, epoch: int, loss: float) -> Path:
    """Return where an experiment keeps the weights of an epoch."""
    return folder / WEIGHTS_FOLDER / f"weights-{epoch:02d}-{loss:.6f}.hdf5"


def history_path(folder: Path, epoch: int) -> Path:
    """Return where an experiment keeps the losses and metrics of an epoch."""
    return folder / HISTORY_FOLDER / f"history_{epoch}.json"


def saved_weights(folder: Path) -> list[EpochWeights]:
    """Return the weights of an experiment's epochs, from the lowest loss to the highest."""
    found = filter(None, map(EpochWeights.of, (folder / WEIGHTS_FOLDER).glob("weights-*.hdf5")))
    return sorted(found, key=lambda weights: (math.inf if math.isnan(weights.loss) else weights.loss, weights.epoch))


def checkpoint_named(path: Path) -> str | None:
    """Return what `--checkpoint` calls a file of `checkpoints/`, which is its step or `best`. Else return None."""
    match = _CHECKPOINT_NAME.fullmatch(path.name)
    return match["checkpoint"] if match and path.parent.name in (CHECKPOINTS_FOLDER, "") else None


def checkpoints_of(folder: Path) -> list[Path]:
    """Return an experiment's checkpoints: the best one, and then those of its steps in their order."""
    return sorted(path for path in (folder / CHECKPOINTS_FOLDER).glob("*.safetensors") if checkpoint_named(path))


def step_of(checkpoint: Path) -> int:
    """Return the step that a checkpoint was saved at. This imports TensorFlow, so the job must have started."""
    from tf_examples.engine.checkpoint import files

    return files.read(checkpoint).step


def experiment_of(path: Path, copy_name: str) -> Path | None:
    """Return the experiment that `path` is or belongs to. An experiment is a run with a file called `copy_name`."""
    is_inside = path.parent.name in (WEIGHTS_FOLDER, CHECKPOINTS_FOLDER)
    for folder in (path, path.parent.parent) if is_inside else (path,):
        if (folder / CONFIG_FILE).is_file() and (folder / copy_name).is_file():
            return folder
    return None


def require_newest(path: Path, folder: Path, flag: str) -> None:
    """A run goes on from its newest checkpoint, so refuse to resume it from an earlier file.

    Args:
        path: The experiment, or one of its files.
        folder: The experiment.
        flag: The flag that gave `path`.
    """
    if not path.exists():
        raise UsageError(f"{flag}: {path} does not exist; give {folder} to resume that experiment")
    weights = EpochWeights.of(path)
    if weights:
        matches = (_HISTORY_NAME.fullmatch(file.name) for file in (folder / HISTORY_FOLDER).glob("*.json"))
        is_newest = all(int(match["epoch"]) <= weights.epoch for match in matches if match)
    else:
        is_newest = path == folder or path in checkpoints_of(folder)[-1:]
    if not is_newest:
        advice = f", or start a new run from these weights with --set model.weights={path}" if weights else ""
        raise UsageError(f"{flag}: {folder} has got further than {path.name}. Give the folder to resume it{advice}")
