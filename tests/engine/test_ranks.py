"""What ranks must decide, notice and survive together, under both strategies that span processes."""

import shutil

import numpy as np
import pytest
from subjects import train_dense, train_tally, train_with_keras_objects
from support import distance, logged, needs_horovod, needs_mpirun, on_ranks, saved_state, shares_fixtures

pytestmark = [pytest.mark.slow, shares_fixtures("ranks")]

DENSE, TROUBLED, BY_RANK = (f"subjects:train_{name}" for name in ("dense", "troubled", "by_rank"))
CALLS = {
    "unreduced": {"call": "subjects:train_unreduced", "model": "cifar_cnn", "recipe": "tiny", "dataset": "synthetic"},
    "bf16": {"call": DENSE, "dtype": "bf16", "accumulation_steps": 2},
    "fp16": {"call": DENSE, "dtype": "fp16", "jit": "on", "set": {"loss_scale.initial": 2**24}, "steps": 16},
    "inf_on_one_rank": {"call": TROUBLED, "trouble": "1:train:2:inf"},
    "patience": {"call": DENSE, "steps": 50, "learning_rate": 0, "set": {"eval_steps": 2, "patience": 2}},
    "saved_on_two": {"call": "subjects:train_tally", "steps": 4},
    "saved_on_one": {"call": "subjects:train_tally", "steps": 7},
    "small_batch": {"call": DENSE, "batch_size": 1},
    "other_flags": {"call": BY_RANK, "each": [{"learning_rate": 0.1}, {"learning_rate": 0.2}]},
    "other_data": {"call": BY_RANK, "each": [{"data": 0}, {"data": 1}]},
    "no_shared_disk": {"call": "subjects:train_on_own_disk"},
    "keras_objects": {"call": "subjects:train_with_keras_objects"},
    "stopped_in_evaluation": {"call": TROUBLED, "trouble": "1:eval:1:SIGTERM", "set": {"eval_steps": 2}},
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("multi_worker", marks=needs_mpirun),
        pytest.param("horovod", marks=[needs_horovod, pytest.mark.exhaustive]),
    ],
)
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    train_tally(steps=3, model_dir=folder / "saved_on_one")
    train_dense(steps=3, model_dir=folder / "no_shared_disk/host0/run")
    (folder / "no_shared_disk/host1").mkdir()
    calls = [{**call, "strategy": request.param, "model_dir": str(folder / name)} for name, call in CALLS.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, dict(zip(CALLS, on_ranks(2, calls), strict=True))


def test_ranks_that_drift_apart_are_caught_before_saving(job):
    folder, results = job
    assert results["unreduced"]["status"] == 1
    assert "the weights of rank 1 differ from those of rank 0" in results["unreduced"]["error"]
    assert not list((folder / "unreduced/checkpoints").iterdir())


def test_half_precision_follows_one_process(job):
    folder, results = job
    train_dense(model_dir="fp32")
    assert results["bf16"]["dtype"] == "bf16"
    assert 0 < distance("fp32", folder / "bf16") < 5e-3
    last = logged(folder / "fp16")[-1]
    assert 0 < last["skipped_steps"] < 16
    assert last["loss_scale"] == 2 ** (24 - last["skipped_steps"])


def test_all_ranks_skip_a_step_that_is_not_finite_on_one(job):
    folder, results = job
    assert results["inf_on_one_rank"]["step"] == 4
    assert [line["skipped_steps"] for line in logged(folder / "inf_on_one_rank")] == [0, 1, 1, 1]


def test_all_ranks_stop_early_at_one_step(job):
    assert job[1]["patience"]["step"] == 6


def test_a_run_moves_between_one_rank_and_two_with_the_same_examples(job):
    folder, _ = job
    train_tally(steps=7, model_dir="unbroken")
    assert distance("unbroken", folder / "saved_on_one") < 1e-6
    shutil.copytree(folder / "saved_on_two", "moved")
    train_tally(steps=7, model_dir="moved", num_devices=3)
    assert distance("unbroken", "moved") < 1e-6


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("small_batch", "--batch_size=1 is smaller than the 2 replica(s)"),
        ("other_flags", "optimizer.learning_rate: 0.1 on rank 0, 0.2 on rank 1"),
        ("other_data", "the ranks have different data"),
    ],
)
def test_a_job_that_cannot_work_is_refused(job, name, words):
    assert job[1][name]["status"] == 2
    assert words in job[1][name]["error"]


def test_a_rank_that_cannot_see_the_checkpoints_resumes_too(job):
    folder = job[0] / "no_shared_disk"
    train_dense(steps=6, model_dir="unbroken")
    assert distance("unbroken", folder / "host0/run") < 1e-5
    assert not list((folder / "host1").iterdir())


def test_sigterm_to_one_rank_during_evaluation_saves(job):
    folder, results = job
    assert results["stopped_in_evaluation"]["status"] == 143
    assert "stopped at step 2" in results["stopped_in_evaluation"]["error"]
    assert all(np.isfinite(array).all() for array in saved_state(folder / "stopped_in_evaluation").values())


def test_keras_callbacks_metrics_and_optimizers_give_the_one_process_run(job):
    folder, results = job
    found = results["keras_objects"]
    expected = train_with_keras_objects("alone")
    assert (found["step"], found["label"]) == (expected["step"], expected["label"]) and found["step"] < 40
    assert found["metrics"] == pytest.approx(expected["metrics"], abs=1e-5)
    for name, values in expected["history"].items():
        assert found["history"][name] == pytest.approx(values, abs=1e-5), name
    assert distance("alone", folder / "keras_objects") < 1e-5
    assert len((folder / "keras_objects.csv").read_text().splitlines()) == 1 + len(found["history"]["loss"])
