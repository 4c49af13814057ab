"""`trials.json`, the table of a search's trials. `tune` writes it, and reading it needs no Optuna."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from tf_examples.files import read_json_as, write_json

TRIALS_FILE = "trials.json"

# In the order in which trials are ranked.
State = Literal["complete", "pruned", "running", "diverged", "failed"]
STATES = get_args(State)


@dataclass(frozen=True)
class TrialRecord:
    """One trial.

    Attributes:
        number: Its place in the search, from 0.
        settings: Its value for each swept recipe key.
        state: How it ended. A trial that was interrupted is `running`, since it will go on.
        stage: The last of the evenly spaced points at which it was compared with the others.
        score: The metric of its saved model, on the split that trials are compared on.
        step: The step of that model.
        reason: Why it diverged or failed.
    """

    number: int
    settings: dict[str, Any]
    state: State
    stage: int = 0
    score: float | None = None
    step: int | None = None
    reason: str = ""


@dataclass(frozen=True)
class TrialTable:
    """The trials of a search in the order of their numbers, with the metric that they are compared by."""

    metric: str
    direction: Literal["min", "max"]
    trials: list[TrialRecord]

    def ranked(self) -> list[TrialRecord]:
        """Return the complete trials, the best first, then the pruned by how far they came, and then the rest."""
        sign = 1 if self.direction == "min" else -1

        def place(trial: TrialRecord) -> tuple[int, int, float]:
            stage = trial.stage if trial.state == "pruned" else 0
            return STATES.index(trial.state), -stage, sign * (trial.score or 0.0)

        return sorted(self.trials, key=place)


def trial_folder(search: Path, number: int) -> Path:
    """Return the run folder of a trial."""
    return search / f"trial-{number:03d}"


def count_states(trials: Sequence[TrialRecord]) -> dict[str, int]:
    """Return how many of the trials are in each state."""
    return {state: sum(trial.state == state for trial in trials) for state in STATES}


def write_trials(search: Path, table: TrialTable) -> None:
    """Write the table into a search's folder."""
    write_json(search / TRIALS_FILE, dataclasses.asdict(table))


def read_trials(search: Path) -> TrialTable:
    """Read the table in a search's folder."""
    return read_json_as(search / TRIALS_FILE, TrialTable)
