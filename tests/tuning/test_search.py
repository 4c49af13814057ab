"""Whole searches, with real training, real signals and real processes."""

import json
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from support import COMMAND, ROOT, Job, cli, distance, logged, run

from tf_examples import RunError, UsageError
from tf_examples.cli.main import dispatch
from tf_examples.config.families import public_families
from tf_examples.trials import read_trials

TINY = ["tune", "--model=cifar_cnn", "--recipe=tiny", "--dataset=synthetic", "--model_dir=search"]
DIGITS = ["tune", "--model=cifar_cnn", "--recipe=quick", "--dataset=digits", "--model_dir=search"]
SIGNALLER = f"--plugin={Path(__file__).with_name('signal_plugin.py')}"
TWO_RATES = ["--sampler=grid", "--search=learning_rate=0.001,0.002"]


@pytest.fixture
def here(capsys):
    """Runs a command in this process, and returns its object."""

    def command(*arguments):
        assert dispatch(arguments) == 0
        return json.loads(capsys.readouterr().out)

    return command


def trials():
    return read_trials(Path("search")).trials


def notes_of(number):
    return yaml.safe_load(Path(f"search/trial-{number:03d}/config.yaml").read_text())["run"]


def files_of(numbers):
    paths = [path for number in numbers for path in Path(f"search/trial-{number:03d}").rglob("*")]
    return {path: path.stat().st_mtime_ns for path in paths}


def killed_and_resumed(here, command, number, step):
    """Kill a search one step after a checkpoint, and run it again. What had finished must stay as it was."""
    command = [*command, f"--checkpoint_steps={step}"]
    killed = cli(*command, SIGNALLER, env={"SIGNAL_AT": f"SIGKILL trial-{number:03d} {step + 1}"})
    assert killed.wait() == -signal.SIGKILL, killed.stderr
    *finished, interrupted = trials()
    assert (interrupted.number, interrupted.state) == (number, "running")
    files = files_of(range(number))

    result = here(*command)
    assert trials()[:number] == finished and files_of(range(number)) == files
    assert trials()[number].settings == interrupted.settings and notes_of(number)["first_step"] == step
    return result


@pytest.mark.slow
def test_a_killed_search_goes_on_prunes_survives_divergence_and_prints_a_command_that_repeats_it(here):
    space = ["--sampler=grid", "--search=learning_rate=0.005,0.03,1e12,1e-9", "--pruner=asha", "--metric=loss"]
    command = [
        *DIGITS,
        *space,
        "--steps=20",
        "--batch_size=16",
        "--evaluations=2",
        "--set=optimizer={name: sgd, clip_norm: null}",
    ]
    result = killed_and_resumed(here, command, number=1, step=4)
    assert [trial.state for trial in trials()] == ["complete", "complete", "diverged", "pruned"]
    assert result["trials"] == {"total": 4, "complete": 2, "pruned": 1, "running": 0, "diverged": 1, "failed": 0}
    assert trials()[3].step == logged("search/trial-003")[-1]["step"] == 10

    best = result["best"]
    assert (result["direction"], best["trial"], best["settings"]) == ("min", 1, {"optimizer.learning_rate": 0.03})
    repeated = here(*shlex.split(best["command"])[1:], "--model_dir=again")
    assert repeated["metrics"]["loss"] == pytest.approx(best["score"], rel=1e-4)
    assert distance("again", best["model_dir"]) < 1e-4

    for change, shown in [("--steps=21", "steps: 20 -> 21"), ("--search=seed=1,2", "--search seed: None")]:
        with pytest.raises(UsageError, match=shown):
            dispatch([*command, change])


@pytest.mark.exhaustive
def test_twelve_trials_killed_once_finish_lose_nothing_and_prune_some(here):
    space = ["--search=learning_rate=1e-5..1:log", "--search=batch_size=32,64,128", "--search=data.flip=true,false"]
    result = killed_and_resumed(here, [*DIGITS, *space, "--epochs=3", "--trials=12"], number=5, step=4)
    counts = result["trials"]
    assert counts["total"] == counts["complete"] + counts["pruned"] == len(list(Path("search").glob("trial-*"))) == 12
    assert counts["pruned"] >= 2
    for trial in trials():
        assert (trial.step < notes_of(trial.number)["total_steps"]) == (trial.state == "pruned")
    best = result["best"]
    assert best["score"] == max(trial.score for trial in trials() if trial.state == "complete") > 0.9
    assert here("evaluate", f"--model_dir={best['model_dir']}")["metrics"]["accuracy"] == pytest.approx(best["score"])
    assert here("report", "search")["rankings"][0]["runs"][0]["model_dir"] == best["model_dir"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("moment", "state"), [("2", "running"), ("end", "complete")])
def test_sigterm_saves_and_stops_even_as_a_trial_ends(here, moment, state):
    stopped = cli(*TINY, *TWO_RATES, SIGNALLER, env={"SIGNAL_AT": f"SIGTERM trial-000 {moment}"})
    assert stopped.wait() == 143 and stopped.stdout == "", stopped.stderr
    assert [trial.state for trial in trials()] == [state]
    assert here(*TINY, *TWO_RATES)["trials"]["complete"] == 2
    assert notes_of(0)["first_step"] == (2 if state == "running" else 0)


@pytest.mark.exhaustive
def test_two_workers_train_each_trial_once():
    command = [*COMMAND, *TINY, "--search=learning_rate=1e-4..1e-1:log", "--trials=6", "--pruner=none"]
    with Job(command) as first, Job(command) as second:
        results = [first.result, second.result]
    assert max(result["trials"]["complete"] for result in results) == len(trials()) == 6
    assert (first.stderr + second.stderr).count(" begins: ") == 6
    assert len({trial.settings["optimizer.learning_rate"] for trial in trials()}) == 6


@pytest.mark.exhaustive
def test_two_ranks_train_each_trial_together_and_find_what_one_process_finds(here):
    space = ["--sampler=grid", "--search=learning_rate=0.01,1e12,1e-9", "--pruner=asha", "--metric=loss"]
    command = [*TINY, *space, "--steps=20", "--evaluations=2"]
    launched = cli("launch", "--np=2", "--", *command, "--model_dir=ranks").result
    here(*command)
    on_ranks = read_trials(Path("ranks")).trials
    assert [trial.state for trial in on_ranks] == [trial.state for trial in trials()]
    assert [trial.state for trial in on_ranks] == ["complete", "diverged", "pruned"]
    assert on_ranks[0].score == pytest.approx(trials()[0].score, rel=1e-4)
    assert launched["best"]["command"].startswith("tf-examples launch --np=2 -- train ")


@pytest.mark.exhaustive
def test_trials_are_never_compared_on_a_test_split(here):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(70, 8, 8, 3), dtype=np.uint8)):
        folder = Path("data", "train" if number < 60 else "test", "ab"[number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    command = [word for word in TINY if word != "--dataset=synthetic"] + ["--data_dir=data", *TWO_RATES]
    best = here(*command, "--metric=loss")["best"]
    on_test = json.loads(Path(best["model_dir"], "result.json").read_text())["metrics"]["loss"]
    assert best["score"] == logged(best["model_dir"], "eval")[-1]["loss"] != on_test

    shutil.move("data", "moved")
    assert here(*command, "--metric=loss", "--data_dir=moved")["best"]["trial"] == best["trial"]
    min(Path("moved/train").rglob("*.*")).unlink()
    with pytest.raises(UsageError, match="the training data: "):
        dispatch([*command, "--metric=loss", "--data_dir=moved"])


@pytest.mark.exhaustive
def test_what_only_the_model_or_the_data_can_tell_is_refused_before_any_trial(here):
    Path("run").mkdir()
    Path("run/config.yaml").touch()
    for flag, message in [
        ("--search=model.colour=1,2", "colour"),
        ("--metric=acuracy", "did you mean accuracy"),
        ("--model_dir=run", "is no search"),
    ]:
        with pytest.raises(UsageError, match=message):
            dispatch([*TINY, *TWO_RATES, flag])
    planned = here(*TINY, *TWO_RATES, "--dry_run")
    assert (planned["metric"], planned["direction"], planned["trials"]) == ("accuracy", "max", 2)
    assert not Path("search").exists()


@pytest.mark.exhaustive
def test_refused_settings_fail_their_trial_and_a_fault_of_the_disk_fails_none(here):
    command = [*TINY, "--sampler=grid", "--search=accumulation_steps=1,64,2"]
    Path("search").mkdir()
    Path("search/trial-002").touch()
    with pytest.raises(UsageError, match="cannot write to"):
        dispatch(command)
    assert [trial.state for trial in trials()] == ["complete", "failed", "running"]
    assert "--accumulation_steps=64" in trials()[1].reason
    Path("search/trial-002").unlink()
    assert here(*command)["trials"]["complete"] == 2


@pytest.mark.exhaustive
def test_a_search_without_a_complete_trial_fails():
    with pytest.raises(RunError, match="no trial was completed; trial 0 diverged"):
        dispatch([*TINY, "--search=learning_rate=1e11,1e12", "--trials=1"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", [family.name for family in public_families()])
def test_every_family_is_tuned(here, family):
    result = here(*TINY, f"--model={family}", "--search=learning_rate=1e-4,1e-3", "--trials=1", "--steps=2")
    assert result["best"]["score"] == logged(result["best"]["model_dir"], "eval")[-1][result["metric"]]


@pytest.mark.exhaustive
def test_the_page_on_tuning():
    job = run([COMMAND[0], ROOT / "tests" / "follow_page.py", ROOT / "docs" / "tuning.md"])
    assert job.wait() == 0, job.stderr
    searched, planned, reported = map(json.loads, job.stdout.splitlines())
    assert searched["trials"]["pruned"] and searched["best"]["score"] > 0.9 and planned["metric"] == "accuracy"
    assert reported["rankings"][0]["runs"][0]["model_dir"] == searched["best"]["model_dir"]
