"""What the report reads from a run folder. A run that has not finished shows what it has so far."""

from __future__ import annotations

import datetime
import itertools
import math
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.config.stored import CONFIG_FILE, read_recipe_file, read_run_notes
from tf_examples.config.trees import flatten
from tf_examples.errors import UsageError
from tf_examples.files import read_json
from tf_examples.runs import CONFUSION_FILE, RESULT_FILE, read_curves

MAX_RUNS = len(string.ascii_uppercase)
MAX_PICTURES = 24
MAX_PICTURE_BYTES = 8 << 20

# Runs are compared for scaling only if they agree in the settings that start like this.
_SCALING_SETTINGS = ("model.", "task", "dtype", "run.device")


@dataclass(frozen=True)
class Run:
    """One run folder.

    Attributes:
        label: What stands for the run in tables and charts: a letter, or a trial's number.
        folder: Where it is.
        settings: Its `config.yaml`, flat, with dotted keys such as `model.name`.
        result: Its `result.json`, which is empty if the run has not finished.
        curves: The records of its `metrics.jsonl`.
        confusion: Its `confusion.json`, which is empty unless it classifies.
        pictures: The PNG files that its task drew.
    """

    label: str
    folder: Path
    settings: dict[str, Any]
    result: dict[str, Any]
    curves: list[dict[str, Any]]
    confusion: dict[str, Any]
    pictures: list[Path]

    @property
    def speed(self) -> float:
        """Examples a second, or 0 if the run has not finished."""
        return float(self.result.get("examples_per_second") or 0)

    @property
    def replicas(self) -> int:
        """The number of replicas that trained."""
        return int(self.result.get("world_size") or 1)

    @property
    def date(self) -> str:
        """When the run last logged, in UTC. It is empty if it never did."""
        times = [record["time"] for record in self.curves if is_number(record.get("time"))]
        return f"{datetime.datetime.fromtimestamp(times[-1], datetime.timezone.utc):%Y-%m-%d %H:%M}" if times else ""

    @property
    def seconds(self) -> float | None:
        """The time from the first logged step to the last, without the pauses of a run that was resumed."""
        stretches = [{"first_step": self.settings.get("run.first_step")}, *self.settings.get("run.earlier", ())]
        resumed_steps = [stretch["first_step"] for stretch in stretches if stretch.get("first_step")]
        records = [record for record in self.curves if is_number(record.get("time"))]
        seconds = 0.0
        for before, after in itertools.pairwise(records):
            if not any(before["step"] <= step <= after["step"] for step in resumed_steps):
                seconds += after["time"] - before["time"]
        return seconds or None

    def logged(self, name: str, split: str) -> dict[int, float]:
        """Return the finite values of one curve, by step."""
        records = [record for record in self.curves if record["split"] == split]
        return {record["step"]: record[name] for record in records if is_number(record.get(name))}


def is_number(value: Any) -> bool:
    """Return whether a value that was read from a file is a finite number."""
    return type(value) in (int, float) and math.isfinite(value)


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Read run folders, and letter them from A."""
    if not 0 < len(folders) <= MAX_RUNS:
        raise UsageError(f"name from 1 to {MAX_RUNS} run folders")
    return [read_run(letter, folder) for letter, folder in zip(string.ascii_uppercase, folders, strict=False)]


def read_run(label: str, folder: Path) -> Run:
    """Read one run folder."""
    config = folder / CONFIG_FILE
    if not config.is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {CONFIG_FILE}")
    return Run(
        label=label,
        folder=folder,
        settings=flatten({**read_recipe_file(config), "run": read_run_notes(config)}),
        result=_read_optional_json(folder / RESULT_FILE),
        curves=read_curves(folder),
        confusion=_read_optional_json(folder / CONFUSION_FILE),
        pictures=_find_pictures(folder),
    )


def _read_optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _find_pictures(folder: Path) -> list[Path]:
    pictures = []
    for path in sorted(folder.glob("pictures/*.png")):
        # A link could pull a file from anywhere into a page that is then shared.
        is_inside = path.resolve().is_relative_to(folder.resolve())
        if is_inside and path.stat().st_size <= MAX_PICTURE_BYTES:
            pictures.append(path)
    return pictures[:MAX_PICTURES]


def task_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """Group runs by their task."""
    groups: dict[str | None, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.settings.get("task"), []).append(run)
    return list(groups.values())


def scaling_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """Group the finished runs of one model, task, device and precision that differ in their number of replicas.

    In each group, the run with the fewest replicas comes first.
    """
    finished = [run for run in runs if run.speed]
    groups: dict[str, list[Run]] = {}
    for run in sorted(finished, key=lambda run: run.replicas):
        workload = sorted((key, value) for key, value in run.settings.items() if key.startswith(_SCALING_SETTINGS))
        groups.setdefault(repr(workload), []).append(run)
    return [group for group in groups.values() if group[0].replicas < group[-1].replicas]


def efficiency(run: Run, base: Run) -> float:
    """Return the speed of one replica of `run`, as a fraction of the speed of one replica of `base`."""
    return (run.speed / run.replicas) / (base.speed / base.replicas)


def all_keys(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return every key that any of the mappings has, in the order in which they first appear."""
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))


def differing_keys(runs: Sequence[Run]) -> list[str]:
    """Return the settings in which runs differ. One that only some tasks have is compared within each task."""
    keys = []
    for key in all_keys(run.settings for run in runs):
        is_shared = all(key in run.settings for run in runs)
        groups = [list(runs)] if is_shared else task_groups(runs)
        if any(_differs(group, key) for group in groups):
            keys.append(key)
    # Where each run was given its rate, the peak rate only says that again.
    if all(run.settings.get("run.peak_rate") == run.settings.get("optimizer.learning_rate") for run in runs):
        return [key for key in keys if key != "run.peak_rate"]
    return keys


def _differs(runs: Sequence[Run], key: str) -> bool:
    first_value = runs[0].settings.get(key)
    return any(run.settings.get(key) != first_value for run in runs)
