"""What the report reads from a run folder. A run that has not finished shows what it has so far."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.config.stored import CONFIG_FILE, read_recipe_file, read_run_notes
from tf_examples.config.trees import flatten
from tf_examples.errors import UsageError
from tf_examples.files import read_json
from tf_examples.runs import CONFUSION_FILE, RESULT_FILE, read_curves

MAX_RUNS = len(string.ascii_uppercase)
MAX_PICTURES, MAX_PICTURE_BYTES = 24, 8 << 20


@dataclass(frozen=True)
class Run:
    letter: str
    folder: Path
    # Flat, with dotted keys.
    settings: dict[str, Any]
    result: dict[str, Any]
    curves: list[dict[str, Any]]
    confusion: dict[str, Any]
    pictures: list[Path]

    @property
    def speed(self) -> float:
        return float(self.result.get("examples_per_second") or 0)

    @property
    def replicas(self) -> int:
        return int(self.result.get("world_size") or 1)


def read_runs(folders: Sequence[Path]) -> list[Run]:
    if not 0 < len(folders) <= MAX_RUNS:
        raise UsageError(f"name from 1 to {MAX_RUNS} run folders")
    return [_read(letter, folder) for letter, folder in zip(string.ascii_uppercase, folders, strict=False)]


def _read(letter: str, folder: Path) -> Run:
    if not (config := folder / CONFIG_FILE).is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {CONFIG_FILE}")
    settings = flatten({**read_recipe_file(config), "run": read_run_notes(config)})
    result, confusion = (
        read_json(folder / name) if (folder / name).exists() else {} for name in (RESULT_FILE, CONFUSION_FILE)
    )
    # A link could pull a file from anywhere into a page that is then shared.
    pictures = [
        path
        for path in sorted(folder.glob("pictures/*.png"))
        if path.resolve().is_relative_to(folder.resolve()) and path.stat().st_size <= MAX_PICTURE_BYTES
    ]
    return Run(letter, folder, settings, result, read_curves(folder), confusion, pictures[:MAX_PICTURES])


def task_groups(runs: Sequence[Run]) -> list[list[Run]]:
    tasks = dict.fromkeys(run.settings.get("task") for run in runs)
    return [[run for run in runs if run.settings.get("task") == task] for task in tasks]


def scaling_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """Finished runs of one model, task, device and precision on different numbers of replicas, fewest first."""
    groups: dict[str, list[Run]] = {}
    for run in sorted((run for run in runs if run.speed), key=lambda run: run.replicas):
        same = [item for item in run.settings.items() if item[0].startswith(("model.", "task", "dtype", "run.device"))]
        groups.setdefault(repr(sorted(same)), []).append(run)
    return [group for group in groups.values() if group[0].replicas < group[-1].replicas]


def efficiency(run: Run, base: Run) -> float:
    return run.speed / run.replicas / (base.speed / base.replicas)
