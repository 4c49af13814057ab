"""A search's folder, which any number of workers share. Only rank 0 of each worker opens it.

A worker holds a file lock for as long as it trains a trial, and the system frees that lock when the worker dies. So a
trial that Optuna lists as running, and whose lock is free, was interrupted. The next worker goes on with it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.trial import FrozenTrial, TrialState

from tf_examples.console import warn
from tf_examples.errors import RunError, UsageError
from tf_examples.files import remove_partial_files
from tf_examples.trials import TRIALS_FILE, TrialRecord, TrialTable, trial_folder, write_trials
from tf_examples.tuning import study
from tf_examples.tuning.definition import Definition, read_definition, refuse_changes
from tf_examples.tuning.settings import Method
from tf_examples.tuning.space import Space, grid_point

JOURNAL_FILE = "optuna.log"
# A trial whose process dies this often without saving anything new, as from lack of memory, is given up.
MAX_DEATHS = 3


class SearchFolder:
    """Hands out the trials of a search one at a time, and records how each ends.

    Args:
        path: The folder. `open` creates it.
        space: The swept fields.
        method: The sampler and the pruner.
        seed: The seed of the sampler.
    """

    def __init__(self, path: Path, space: Space, method: Method, seed: int) -> None:
        self.path = path
        self._space = space
        self._method = method
        self._seed = seed
        self._lock = filelock.FileLock(path / ".locks" / "search")
        # The trial that this worker is training, and the lock that says so.
        self._trial: optuna.Trial
        self._trial_lock: filelock.BaseFileLock | None = None

    def open(self, definition: Definition, own_keys: frozenset[str], sets_total: bool) -> Definition:
        """Create the search, or join the one that is there, and return its definition.

        Args:
            definition: The search that this worker was asked for.
            own_keys: The recipe keys that the user set.
            sets_total: Whether the user gave `--trials`. If not, a stored total stays.
        """
        try:
            (self.path / ".locks").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"--model_dir: cannot write to {self.path}: {error.strerror}") from error
        with self._exclusively():
            remove_partial_files(self.path)
            stored = read_definition(self.path)
            if stored:
                refuse_changes(stored.command, definition.command, own_keys, self.path)
                refuse_changes(stored.data, definition.data, own_keys, self.path)
                definition = dataclasses.replace(stored, trials=definition.trials) if sets_total else stored
            else:
                definition.write(self.path)
            self._objective = definition.objective
            self._open_study()
            begun = len(self._trials())
            if definition.trials < begun:
                raise UsageError(f"--trials={definition.trials}, but the search in {self.path} has begun {begun}")
            definition.write(self.path)
        return definition

    def claim(self) -> dict[str, Any] | None:
        """Take an interrupted trial, or else a new one. Return its `number` and `point`, or None if none is left."""
        with self._exclusively():
            if not (self._take_interrupted() or self._take_new()):
                return None
            point = study.draw(self._trial, self._space)
            # Counted now and taken back by `put_back`, since a process that is killed can record nothing.
            deaths = self._deaths(self._trial.number, self._trial.user_attrs) + 1
            self._trial.set_user_attr("deaths", [deaths, self._progress_of(self._trial.number)])
            self.summarize()
            return {"number": self._trial.number, "point": point}

    def should_prune(self, stage: int, score: float, step: int) -> bool:
        """Record the trial's score at one of its stages. If the pruner says so, record its end too."""
        with self._exclusively():
            reported = self._trials()[self._trial.number].intermediate_values
            # A resumed trial repeats the stages since its checkpoint.
            if stage < max(reported, default=0):
                return False
            if stage not in reported:
                self._trial.report(score, stage)
            if not self._trial.should_prune():
                return False
            self.finish("pruned", score, step)
            return True

    def finish(self, state: str, score: float | None = None, step: int | None = None, reason: str = "") -> None:
        """Record the end of the trial, unless it has been recorded. The arguments are those of a `TrialRecord`."""
        with self._exclusively():
            if self._trials()[self._trial.number].state != TrialState.RUNNING:
                return
            self._trial.set_user_attr("outcome", {"state": state, "score": score, "step": step, "reason": reason})
            if state == "complete":
                self._study.tell(self._trial, score)
            else:
                # TPE ignores failed trials, and would draw such settings again. It keeps away from pruned ones.
                self._study.tell(self._trial, state=TrialState.PRUNED)
            self.summarize()

    def put_back(self) -> None:
        """Leave the trial for a later worker, without holding the interruption against it."""
        with contextlib.suppress(RunError), self._exclusively():
            if self._trials()[self._trial.number].state == TrialState.RUNNING:
                self._trial.set_user_attr("deaths", [0, []])

    def release(self) -> None:
        """Unlock the trial."""
        if self._trial_lock:
            self._trial_lock.release()
        self._trial_lock = None

    def summarize(self) -> TrialTable:
        """Write the table of trials, which `report` reads, and return it."""
        with self._exclusively():
            records = []
            for trial in self._trials():
                outcome = {"state": "running"} if trial.state == TrialState.RUNNING else trial.user_attrs["outcome"]
                stage = trial.last_step or 0
                records.append(TrialRecord(trial.number, study.point_of(trial.params), stage=stage, **outcome))
            table = TrialTable(self._objective.metric, self._objective.direction, records)
            write_trials(self.path, table)
            return table

    def _open_study(self) -> None:
        journal = self.path / JOURNAL_FILE
        if not journal.exists() and (self.path / TRIALS_FILE).exists():
            raise UsageError(f"--model_dir: {self.path} holds trials, but their record, {JOURNAL_FILE}, is gone")
        try:
            self._storage = study.open_storage(journal, self._lock)
        except (ValueError, LookupError, TypeError) as error:
            raise UsageError(f"{journal} is damaged: {error!r}") from error
        self._study = study.open_study(self._storage, self._method, self._objective.direction)

    def _trials(self) -> list[FrozenTrial]:
        """The trials that have begun, in the order of their numbers."""
        return [trial for trial in self._study.get_trials(deepcopy=False) if trial.state != TrialState.WAITING]

    def _take_interrupted(self) -> bool:
        for trial in self._trials():
            if trial.state != TrialState.RUNNING or not self._lock_trial(trial.number):
                continue
            self._study.sampler = study.sampler_for(self._method, self._seed, trial.number)
            study_id = self._storage.get_study_id_from_name(study.STUDY_NAME)
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
            self._trial = optuna.Trial(self._study, trial_id)
            if self._deaths(trial.number, trial.user_attrs) < MAX_DEATHS:
                return True
            reason = f"its process died {MAX_DEATHS} times without saving a new checkpoint"
            warn(f"trial {trial.number} is given up: {reason}")
            self.finish("failed", reason=reason)
            self.release()
        return False

    def _take_new(self) -> bool:
        number = len(self._trials())
        # Read anew, since another worker may have raised the total.
        definition = read_definition(self.path)
        if definition is None or number >= definition.trials or not self._lock_trial(number):
            return False
        self._study.sampler = study.sampler_for(self._method, self._seed, number)
        # Optuna's own grid sampler gives two workers the same point, and works only inside `Study.optimize`.
        if self._method.sampler == "grid" and not self._study.get_trials(states=[TrialState.WAITING]):
            self._study.enqueue_trial(study.params_of(grid_point(self._space, number), self._space))
        self._trial = self._study.ask()
        return True

    def _lock_trial(self, number: int) -> bool:
        lock = filelock.FileLock(self.path / ".locks" / str(number), timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            return False
        self._trial_lock = lock
        return True

    def _deaths(self, number: int, attributes: dict[str, Any]) -> int:
        """How often the trial's process has died since the trial last saved a checkpoint."""
        deaths, progress = attributes.get("deaths", (0, []))
        return deaths if progress == self._progress_of(number) else 0

    def _progress_of(self, number: int) -> list[str]:
        return sorted(path.name for path in trial_folder(self.path, number).glob("checkpoints/step-*.safetensors"))

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        """Keep the other workers out of the records. It may be nested."""
        try:
            with self._lock:
                _drop_unfinished_line(self.path / JOURNAL_FILE)
                yield
        except OSError as error:
            raise RunError(f"could not write the search's records in {self.path}: {error.strerror}") from error


def _drop_unfinished_line(journal: Path) -> None:
    """A full disk or a power cut may leave half a line. Optuna would append to it, and never read the file again."""
    if not journal.exists() or not journal.stat().st_size:
        return
    with journal.open("rb+") as file:
        file.seek(-1, os.SEEK_END)
        if file.read(1) != b"\n":
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
