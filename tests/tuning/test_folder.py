"""Handing out trials, on Optuna's real storage. A formula stands in for training."""

import math
from pathlib import Path

import pytest

from tf_examples import UsageError
from tf_examples.trials import read_trials, trial_folder
from tf_examples.tuning.definition import Definition
from tf_examples.tuning.folder import JOURNAL_FILE, MAX_DEATHS, SearchFolder
from tf_examples.tuning.settings import SearchSettings
from tf_examples.tuning.space import read_space
from tf_examples.tuning.trial_options import Objective

SPACE = ["rate=1e-5..1:log", "widths=[[8], [8, 16]]"]


def worker(path="search", trials=8, space=SPACE, seed=0, command=None, **settings):
    folder = SearchFolder(Path(path), read_space(space), SearchSettings(**settings).method(), seed)
    definition = Definition(trials or 20, Objective("loss", "min", {}), command or {"epochs": 1}, {})
    folder.open(definition, frozenset({"model.depth"}), sets_total=bool(trials))
    return folder


def train_next(folder):
    """The best rate is 1e-3. Returns whether there was a trial."""
    claimed = folder.claim()
    if claimed:
        error = abs(math.log10(claimed["point"]["rate"]) + 3)
        if not any(folder.should_prune(stage, error + 1 / stage, stage) for stage in range(1, 10)):
            folder.finish("complete", error + 0.1, 10)
        folder.release()
    return bool(claimed)


def train_all(folder):
    while train_next(folder):
        pass
    return read_trials(folder.path).trials


@pytest.mark.parametrize(
    "pruner", ["median", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("asha", "hyperband"))]
)
def test_a_search_that_is_interrupted_in_every_trial_is_the_unbroken_one(pruner):
    unbroken = train_all(worker("unbroken", pruner=pruner))
    for _ in unbroken:
        killed = worker(pruner=pruner)
        killed.claim()
        killed.release()
        train_next(worker(pruner=pruner))
    assert train_all(worker(pruner=pruner)) == unbroken
    assert len({trial.settings["rate"] for trial in unbroken}) == 8
    assert {trial.state for trial in unbroken} == {"complete", "pruned"}


def test_the_seed_decides_the_points():
    first, same, other = (worker(name, seed=seed).claim() for name, seed in zip("abc", (1, 1, 2), strict=True))
    assert first == same != other


def test_tpe_keeps_away_from_settings_that_diverged():
    folder = worker(trials=24, space=SPACE[:1])
    while claimed := folder.claim():
        rate = claimed["point"]["rate"]
        folder.finish("diverged") if rate > 1e-3 else folder.finish("complete", abs(math.log10(rate) + 4), 10)
        folder.release()
    later = read_trials(folder.path).trials[8:]
    assert sum(trial.state == "diverged" for trial in later) <= 4  # chance gives 10 of these 16


def test_workers_share_a_grid_and_take_over_only_from_one_that_is_gone():
    first, second, third = (worker(trials=2, space=["rate=0.1..0.3:0.2"], sampler="grid") for _ in range(3))
    claims = [first.claim(), second.claim(), third.claim()]
    assert claims == [{"number": 0, "point": {"rate": 0.1}}, {"number": 1, "point": {"rate": 0.3}}, None]
    second.release()
    assert third.claim() == claims[1]


@pytest.mark.parametrize("excuse", [None, "saves", "stops in order"])
def test_a_trial_that_keeps_killing_its_process_is_given_up(excuse):
    for attempt in range(MAX_DEATHS):
        folder = worker()
        assert folder.claim()["number"] == 0
        if excuse == "saves":
            checkpoints = trial_folder(folder.path, 0) / "checkpoints"
            checkpoints.mkdir(parents=True, exist_ok=True)
            (checkpoints / f"step-{attempt}.safetensors").touch()
        elif excuse:
            folder.put_back()
        folder.release()
    assert worker().claim()["number"] == (0 if excuse else 1)
    assert read_trials(Path("search")).trials[0].state == ("running" if excuse else "failed")


@pytest.mark.exhaustive
def test_a_journal_that_is_cut_off_anywhere_loses_nothing_before_the_cut():
    settings = {"trials": 2, "space": ["rate=0.1,0.001"], "sampler": "grid", "evaluations": 2}
    whole = train_all(worker(**settings))
    journal = Path("search", JOURNAL_FILE)
    lines = journal.read_bytes().splitlines(keepends=True)
    for count in range(len(lines)):
        journal.write_bytes(b"".join(lines[:count]) + lines[count][:9])
        assert train_all(worker(**settings)) == whole, count


def test_the_total_may_be_raised_and_nothing_else_may_change():
    assert len(train_all(worker(trials=2))) == 2
    assert len(train_all(worker(trials=None))) == 2
    assert len(train_all(worker(trials=3, command={"epochs": 1, "field_of_a_later_release": 0}))) == 3
    with pytest.raises(UsageError, match="has begun 3"):
        worker(trials=2)
    for key in ("epochs", "model.depth", "--search seed"):
        with pytest.raises(UsageError, match=f"{key}: .* -> 2"):
            worker(command={"epochs": 1, key: 2})
    assert len(train_all(worker(trials=None))) == 3
