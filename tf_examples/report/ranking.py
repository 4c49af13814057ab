"""Puts runs, or the trials of a search, in the order of their scores."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.config.directions import is_minimized
from tf_examples.config.stored import CONFIG_FILE
from tf_examples.errors import UsageError, suggest
from tf_examples.files import spreadsheet_text
from tf_examples.report.runs import MAX_RUNS, Run, all_keys, differing_keys, is_number, read_run
from tf_examples.trials import read_trials, trial_folder

# Of what a run records besides its recipe, these were chosen by the user. The rest follows from the recipe.
_CHOSEN_NOTES = ("run.device", "run.strategy", "run.replicas", "run.jit", "run.deterministic")
_NOT_METRICS = ("step", "split", "time")


@dataclass(frozen=True)
class Entry:
    """One line of a ranking.

    Attributes:
        label: The run's letter, or the trial's number.
        folder: Its run folder.
        state: `complete`, `unfinished` or `diverged`. A trial may also be `pruned`, `running` or `failed`.
        score: Its value of the ranking's metric, if it has one.
        settings: Its values of the settings in which the entries differ.
        run: What its folder holds. Of a search only the best trials are read.
        reason: Why a trial diverged or failed.
    """

    label: str
    folder: Path
    state: str
    score: float | None
    settings: dict[str, Any]
    run: Run | None
    reason: str = ""


@dataclass(frozen=True)
class Ranking:
    """Runs of one task, or the trials of one search. Complete entries come first, and of those the best."""

    metric: str
    direction: str
    entries: list[Entry]
    is_search: bool = False

    @property
    def runs(self) -> list[Run]:
        """The runs that were read, the best first."""
        return [entry.run for entry in self.entries if entry.run]

    @property
    def keys(self) -> list[str]:
        """The settings in which the entries differ."""
        return all_keys(entry.settings for entry in self.entries)

    @property
    def winner(self) -> Entry | None:
        """The best entry, if any is complete and has a score."""
        first = self.entries[0]
        return first if first.state == "complete" and first.score is not None else None

    def best_step(self, run: Run) -> int | None:
        """Return the step of a run's best evaluation."""
        scores = run.logged(self.metric, "eval")
        choose = min if self.direction == "min" else max
        return choose(scores, key=scores.__getitem__, default=None)

    def to_json(self) -> dict[str, Any]:
        """Return the ranking for the command's result object."""
        runs = [
            {"model_dir": str(entry.folder), "state": entry.state, "score": entry.score, "settings": entry.settings}
            for entry in self.entries
        ]
        return {"metric": self.metric, "direction": self.direction, "runs": runs}


def rank_trials(search: Path) -> Ranking:
    """Rank the trials in a search's folder, and read the run folders of the best `MAX_RUNS`."""
    table = read_trials(search)
    if not table.trials:
        raise UsageError(f"the search in {search} has no trial yet")
    entries = []
    for place, trial in enumerate(table.ranked()):
        label = str(trial.number)
        folder = trial_folder(search, trial.number)
        run = read_run(label, folder) if place < MAX_RUNS and (folder / CONFIG_FILE).is_file() else None
        entries.append(Entry(label, folder, trial.state, trial.score, trial.settings, run, trial.reason))
    return Ranking(table.metric, table.direction, entries, is_search=True)


def rank_runs(runs: Sequence[Run], metric: str | None = None, direction: str | None = None) -> Ranking:
    """Rank runs of one task.

    Args:
        runs: The runs.
        metric: What to rank by. By default it is their `best_metric`, or else their first metric with a direction.
        direction: `min` or `max`. By default it is their `best_mode`, or else the metric's name says.
    """
    measured = all_keys(metrics_of(run) for run in runs)
    if metric and metric not in measured:
        raise UsageError(f"--metric={metric} is not measured in {runs[0].folder}; {suggest(metric, measured)}")
    metric = metric or _default_metric(runs, measured)
    direction = direction or _direction_of(metric, runs)
    if direction is None:
        raise UsageError(f"is a lower or a higher {metric} better? Give --direction=min or --direction=max")

    keys = [key for key in differing_keys(runs) if not key.startswith("run.") or key in _CHOSEN_NOTES]
    entries = []
    for run in runs:
        score = metrics_of(run).get(metric)
        settings = {key: run.settings.get(key) for key in keys}
        entries.append(Entry(run.label, run.folder, _state_of(run), score if is_number(score) else None, settings, run))
    sign = 1 if direction == "min" else -1

    def place(entry: Entry) -> tuple[bool, float, float]:
        losses = list(entry.run.logged("loss", "train").values()) if entry.run else []
        score = math.inf if entry.score is None else sign * entry.score
        return entry.state != "complete", score, losses[-1] if losses else math.inf

    return Ranking(metric, direction, sorted(entries, key=place))


def metrics_of(run: Run) -> dict[str, Any]:
    """Return a run's final metrics, or if it has not finished those of its last evaluation."""
    if run.result:
        return dict(run.result.get("metrics", {}))
    evaluations = [record for record in run.curves if record["split"] == "eval"]
    last = evaluations[-1] if evaluations else {}
    return {name: value for name, value in last.items() if name not in _NOT_METRICS}


def as_csv(rankings: Sequence[Ranking]) -> str:
    """Return a table with a row for each entry, the best first. No cell is taken for a formula by a spreadsheet."""
    keys = all_keys(dict.fromkeys(ranking.keys) for ranking in rankings)
    rows: list[list[Any]] = [["rank", "model_dir", "state", "metric", "score", *keys]]
    for ranking in rankings:
        for rank, entry in enumerate(ranking.entries, 1):
            settings = [entry.settings.get(key) for key in keys]
            rows.append([rank, str(entry.folder), entry.state, ranking.metric, entry.score, *settings])
    text = io.StringIO()
    csv.writer(text).writerows([spreadsheet_text(as_text(cell)) for cell in row] for row in rows)
    return text.getvalue()


def as_text(value: Any) -> str:
    """Return a setting as `--set` takes it. One that is not set is empty."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _default_metric(runs: Sequence[Run], measured: Sequence[str]) -> str:
    chosen = [run.settings.get("best_metric") for run in runs]
    candidates = [name for name in [*chosen, *measured] if name in measured]
    return next((str(name) for name in candidates if _direction_of(str(name), runs)), "loss")


def _direction_of(metric: str, runs: Sequence[Run]) -> str | None:
    for run in runs:
        chooses_by = run.settings.get("best_metric") or next(iter(metrics_of(run)), None)
        if chooses_by == metric and run.settings.get("best_mode"):
            return str(run.settings["best_mode"])
    return {True: "min", False: "max", None: None}[is_minimized(metric, {})]


def _state_of(run: Run) -> str:
    if run.result:
        return "complete"
    logged = [record for record in run.curves if record["split"] == "train"]
    # A log line has no loss if all of its steps were skipped.
    return "diverged" if logged and not is_number(logged[-1].get("loss")) else "unfinished"
