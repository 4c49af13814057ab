"""`search.json`: what a search was started with, so that no worker adds trials that mean something else."""

from __future__ import annotations

import dataclasses
import fnmatch
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.config.recipe import DATA_PATHS, Recipe
from tf_examples.config.trees import differences, flatten
from tf_examples.errors import UsageError, listing
from tf_examples.files import read_json, read_json_as, write_json
from tf_examples.tuning.settings import Method
from tf_examples.tuning.space import Space, keys_overlap
from tf_examples.tuning.trial_options import Objective

DEFINITION_FILE = "search.json"
FORMAT_VERSION = 1

# These change no score. The data may move, since its fingerprints are compared.
_MAY_CHANGE = ("log_steps", "loggers", "logging.*", "checkpoint_*", "keep_checkpoints")
_DATA_PATH_KEYS = tuple(f"data.{name}" for name in DATA_PATHS)


@dataclass(frozen=True)
class Definition:
    """A search.

    Attributes:
        trials: The total that was last asked for.
        objective: What the trials are compared by.
        command: The result of `describe_command`.
        data: The sizes and fingerprints of the splits.
    """

    trials: int
    objective: Objective
    command: dict[str, Any]
    data: dict[str, str | None]

    def write(self, folder: Path) -> None:
        """Write the search's file into its folder."""
        write_json(folder / DEFINITION_FILE, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})


def read_definition(folder: Path) -> Definition | None:
    """Return the search in a folder, or None if there is none."""
    path = folder / DEFINITION_FILE
    if not path.is_file():
        return None
    if read_json(path).get("format_version") != FORMAT_VERSION:
        raise UsageError(f"{path} is not a search that this release reads; upgrade it, or choose another --model_dir")
    return read_json_as(path, Definition)


def describe_command(recipe: Recipe, space: Space, method: Method, per_device_batch_size: int | None) -> dict[str, Any]:
    """Return all that decides a search's scores, as flat JSON values under the names that the user knows."""
    command: dict[str, Any] = {f"--search {key}": str(values) for key, values in space.items()}
    flags = dataclasses.asdict(method) | {"per_device_batch_size": per_device_batch_size}
    command |= {f"--{name}": value for name, value in flags.items()}
    for key, value in flatten(recipe.model_dump(mode="json")).items():
        may_change = any(fnmatch.fnmatch(key, pattern) for pattern in (*_MAY_CHANGE, *_DATA_PATH_KEYS))
        if not may_change and not any(keys_overlap(key, swept) for swept in space):
            command[key] = value
    return command


def refuse_changes(stored: dict[str, Any], given: dict[str, Any], own_keys: frozenset[str], folder: Path) -> None:
    """Refuse a command or data that differs from what the search in `folder` began with.

    Args:
        stored: The `command` or the `data` of its definition.
        given: The same for this worker.
        own_keys: The recipe keys that the user set. Any other new key is a field that a later release has added.
        folder: The search's folder, for the message.
    """
    changes = [
        f"{key}: {old} -> {new}"
        for key, (old, new) in differences(stored, given).items()
        if key in stored or key in own_keys or key.startswith("--search")
    ]
    if changes:
        raise UsageError(
            f"--model_dir: {folder} holds a search that cannot go on with these changes:{listing(changes)}\n"
            "Undo them, or choose another --model_dir"
        )
