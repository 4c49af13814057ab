"""Checkpoints, and going on from them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest
import subjects
from subjects import points, train_dense, train_tally, train_troubled
from support import cli, distance, logged, run, saved_state

import tf_examples
from tf_examples import RunError, Stopped, UsageError
from tf_examples.data.order import ShuffledOrder
from tf_examples.engine.checkpoint import files


def saved_files(model_dir):
    return sorted(path.name for path in Path(model_dir, "checkpoints").iterdir())


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_killed_run_ends_bit_identical_with_dropout_ema_and_loss_scale():
    command = ["train", "--model=subjects:troubled", "--dataset=synthetic", "--deterministic", "--dtype=fp16"]
    command += ["--steps=24", "--batch_size=12", "--checkpoint_steps=5", "--set=ema_decay=0.9", "--set=eval_steps=4"]
    command += ["--set=data={image_size: 8, crop: shift, flip: true}", "--set=schedule.name=cosine"]
    command += ["--set=loss_scale={initial: 4194304, growth_steps: 3}"]
    unbroken = cli(*command, "--model_dir=unbroken").result
    assert cli(*command, "--model_dir=killed", env={"TROUBLE": "0:train:14:SIGKILL"}).wait() == -9
    resumed = cli(*command, "--model_dir=killed")
    assert "resuming from step 10" in resumed.stderr
    assert resumed.result["metrics"] == unbroken["metrics"]
    assert distance("unbroken", "killed", prefix="") == 0

    def history(model_dir):
        return [(line["step"], line.get("loss"), line["loss_scale"]) for line in logged(model_dir)]

    assert history("killed") == history("unbroken")
    assert len({scale for _, _, scale in history("killed")[10:]}) > 1
    killed, whole = ([line | {"time": 0} for line in logged(name, "eval")] for name in ("killed", "unbroken"))
    assert killed == whole


@pytest.mark.parametrize("first", [4, 31], ids=["within_an_epoch", "on_an_epoch_boundary"])
def test_each_step_gets_its_own_examples_and_rate_after_a_resume(first, capsys):
    settings = {"schedule.factor": 0.97}
    train_tally(steps=first, model_dir="run", set=settings)
    assert train_tally(steps=40, model_dir="run", set=settings)["step"] == 40
    assert f"continuing from step {first} on a longer schedule: 40 steps instead of {first}" in capsys.readouterr().err
    order = ShuffledOrder(31, 12, seed=0)
    expected = sum(-(0.97**step) / 12 * np.bincount(order.examples(step), minlength=31) for step in range(40))
    np.testing.assert_allclose(saved_state("run")["model/0"][:, 0], expected, atol=1e-5)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, train_dense(model_dir=folder, steps=6, checkpoint_steps=1, set={"eval_steps": 2})


@pytest.fixture
def stored(finished):
    return Path(shutil.copytree(finished[0], "run"))


def test_keeps_the_last_three_and_the_best(stored):
    assert saved_files(stored) == ["best.safetensors", *(f"step-0000000{step}.safetensors" for step in (4, 5, 6))]
    best = max(logged(stored, "eval"), key=lambda line: line["accuracy"])
    scored = tf_examples.evaluate(model_dir=stored, data=points(20, 1), checkpoint="best")
    assert (scored["step"], scored["metrics"]["loss"]) == (best["step"], pytest.approx(best["loss"]))
    with pytest.raises(UsageError, match="choose from best, last, 4, 5, 6"):
        tf_examples.evaluate(model_dir=stored, data=points(20, 1), checkpoint="2")


def test_a_finished_run_is_only_scored_again(finished, stored, capsys):
    assert train_dense(model_dir=stored, steps=6) == finished[1]
    assert "already finished" in capsys.readouterr().err
    with pytest.raises(UsageError, match="already at step 6, past the 3"):
        train_dense(model_dir=stored, steps=3)


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"model": subjects.regularised}, r"was \(4, 8\) and is \(4, 3\)"),
        ({"data": (points()[0], np.arange(48) % 5)}, "class_names: 3 -> 5 entries"),
        ({"data": points(seed=5)}, "the training examples"),
        ({"seed": 1}, "seed: 0 -> 1"),
        ({"batch_size": 6}, "batch_size: 12 -> 6"),
        ({"set": {"optimizer.name": "sgd"}}, "optimizer.name: adam -> sgd"),
    ],
    ids=["architecture", "classes", "data", "seed", "batch", "optimizer"],
)
def test_a_change_that_voids_the_checkpoint_is_refused_and_nothing_is_lost(stored, change, shown):
    before = {path: path.read_bytes() for path in stored.rglob("*") if path.is_file() and path.name != ".lock"}
    with pytest.raises(UsageError, match=shown):
        train_dense(model_dir=stored, steps=8, **change)
    assert {path: path.read_bytes() for path in before} == before


def test_per_device_batch_size_keeps_the_global_batch_on_other_replica_counts():
    train_tally(steps=2, model_dir="run", batch_size=None, per_device_batch_size=6, num_devices=2)
    train_tally(steps=4, model_dir="run", batch_size=None, per_device_batch_size=6)
    train_tally(steps=4, model_dir="unbroken")
    assert distance("run", "unbroken") < 1e-6


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-40],
        lambda data: data[:-1] + b"\x55",
        lambda data: b"",
        lambda data: data.replace(b'step\\": 6', b'step\\": 2'),
    ],
)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(finished, stored, damage, capsys):
    newest = stored / "checkpoints/step-00000006.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    train_dense(model_dir=stored, steps=6)
    messages = capsys.readouterr().err
    assert f"{newest} is not a whole checkpoint" in messages
    assert "resuming from step 5" in messages
    assert distance(finished[0], stored, prefix="") == 0


KILLED_WHILE_SAVING = """
import os, sys, pathlib, signal
from tf_examples.engine.checkpoint import files
store = files.CheckpointFolder(pathlib.Path("run/checkpoints"))
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
files.write(store.path(7), store.newest_whole()[1])
"""


@pytest.mark.slow
def test_a_kill_during_a_save_leaves_the_last_whole_checkpoint(stored, capsys):
    assert run([sys.executable, "-c", KILLED_WHILE_SAVING]).wait() == -9
    assert saved_files(stored)[0].startswith(".partial")
    train_dense(model_dir=stored, steps=8)
    assert "continuing from step 6" in capsys.readouterr().err
    assert saved_files(stored)[0] == "best.safetensors"


@pytest.fixture
def small_disk():
    Path("disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", "disk"]
    if os.geteuid() or subprocess.run(mount, check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    yield Path("disk").absolute()
    subprocess.run(["umount", "--lazy", "disk"], check=True)


@pytest.mark.slow
def test_a_full_disk_names_the_last_good_checkpoint_and_the_run_goes_on_later(small_disk):
    flags = {"model_dir": small_disk / "run", "checkpoint_steps": 1, "set": {"keep_checkpoints": 99}}
    train_dense(steps=2, **flags)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - 40_000))
    with pytest.raises(RunError, match=r"No space left on device.*the last good checkpoint is .*step-0"):
        train_dense(steps=40, **flags)
    (small_disk / "filler").unlink()
    train_dense(steps=40, **flags)
    train_dense(steps=40, model_dir="unbroken")
    assert distance("unbroken", small_disk / "run", prefix="") == 0


def test_sigterm_saves_the_step_it_interrupts():
    with pytest.raises(Stopped, match="stopped at step 3"):
        train_troubled("0:train:3:SIGTERM", model_dir="run", steps=6)
    train_troubled("", model_dir="run", steps=6)
    train_troubled("", model_dir="unbroken", steps=6)
    assert distance("unbroken", "run", prefix="") == 0


def test_a_folder_in_use_is_refused(stored):
    with filelock.FileLock(stored / ".lock"), pytest.raises(UsageError, match="is in use by another run"):
        train_dense(model_dir=stored)


def test_a_checkpoint_of_a_later_format_is_refused(stored, monkeypatch):
    monkeypatch.setattr(files, "FORMAT_VERSION", 1)
    with pytest.raises(UsageError, match="has format version 2; this release reads 1"):
        train_dense(model_dir=stored, steps=8)
