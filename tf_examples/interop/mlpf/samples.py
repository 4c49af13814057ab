"""The data sets that particleflow's files name, which it calls samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.errors import UsageError, listing

# Measuring the physics holds its events in memory, and a whole test split can have millions.
_MOST_MEASURED_EVENTS = 10_000


@dataclass(frozen=True)
class Sample:
    """One data set, and how it is read.

    Attributes:
        name: Such as `clic_edm_ttbar_pf`.
        parts: What `data.dataset` calls it: one `name[/config][:version]` for each of its configs.
        data_dir: Where it is. None leaves that to `TFDS_DATA_DIR`.
        events: How many of its test events are predicted. None is all.
        batch_size: The events in one device's batch. None leaves that to the recipe.
    """

    name: str
    parts: tuple[str, ...]
    data_dir: str | None
    events: int | None = None
    batch_size: int | None = None

    def folders(self) -> list[Path]:
        """Return the data set's folders. This imports TensorFlow, so the job must have started."""
        from tf_examples.tasks.particle_flow.readers.tfds_folders import folders_named

        return [folder for part in self.parts for folder in folders_named(part, self.data_dir)]

    @property
    def measured_events(self) -> int:
        """In how many of the predicted events the physics is measured and drawn."""
        return self.events or _MOST_MEASURED_EVENTS

    def prediction_fields(self) -> dict[str, Any]:
        """Return the recipe fields with which its events are predicted and measured."""
        return {
            "data.eval_events": self.events,
            "eval_batch_size": self.batch_size,
            "physics_events": self.measured_events,
        }


def data_fields(samples: Sequence[Sample]) -> dict[str, Any]:
    """Return the recipe fields that make a run read these samples."""
    data_dirs = {sample.data_dir for sample in samples}
    if len(data_dirs) != 1:
        raise UsageError(f"{', '.join(sample.name for sample in samples)} should be under one data_dir")
    return {"data.dataset": dataset_field(samples), "data.dir": data_dirs.pop()}


def dataset_field(samples: Sequence[Sample]) -> str:
    """Return what `data.dataset` calls these samples."""
    return ",".join(part for sample in samples for part in sample.parts)


def batch_shares(samples: Sequence[Sample]) -> dict[str, float]:
    """Return `data.batch_shares`: the batch of each sample that has a smaller one, as a share of the largest."""
    sizes = {sample.name: sample.batch_size or 1 for sample in samples}
    largest = max(sizes.values())
    return {name: size / largest for name, size in sizes.items() if size < largest}


def require_samples(samples: Iterable[Sample], advice: str = "") -> None:
    """Name every sample that is missing, so that no work is done before the user hears of it."""
    problems = {}
    for sample in samples:
        try:
            sample.folders()
        except UsageError as error:
            # particleflow's commands have no flag of that name.
            problems[sample.name] = str(error).replace("--data_dir", "data_dir")
    if problems:
        lines = listing(list(problems.values()), most=len(problems))
        raise UsageError(f"{len(problems)} data set(s) are missing:{lines}\n{advice}".strip())
