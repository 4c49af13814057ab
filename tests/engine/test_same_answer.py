"""At one global batch, every strategy and replica count gives one process's weights and scores.

Each job is real processes that make all the calls of CASES, since starting them is the slow part.
"""

import json

import pytest
from support import distance, in_process, logged, needs_horovod, needs_mpirun, on_ranks, shares_fixtures

pytestmark = [pytest.mark.slow, shares_fixtures("same_answer")]

# SGD 0.01 with momentum and weight decay, no warm-up, shifts and flips, five steps. 824 / 8 examples are scored.
CIFAR = {"model": "cifar_cnn", "recipe": "tiny", "dataset": "synthetic", "set": {"data.synthetic_examples": 824}}
CLIPPED = {**CIFAR, "set": {**CIFAR["set"], "optimizer.clip_norm": 0.1}}
RESNET = {"model": "resnet", "recipe": "tiny", "dataset": "synthetic", "steps": 1, "batch_size": 13}
COUNTED = {"call": "subjects:train_counting_slots"}
# Name -> the call on one process, what the job adds to it, and the tolerance.
CASES = {
    "plain": (CIFAR, {}, 1e-5),
    "accumulated": (CIFAR, {"accumulation_steps": 2}, 1e-5),
    "clipped": (CLIPPED, {}, 1e-5),
    "clipped_and_accumulated": (CLIPPED, {"accumulation_steps": 3}, 1e-5),
    "batch_norm": (RESNET, {}, 1e-4),
    "uneven_lengths_and_sparse": ({"call": "subjects:train_tokens"}, {"accumulation_steps": 2}, 1e-6),
    "regulariser": ({"call": "subjects:train_regularised"}, {}, 1e-6),
    "buckets_and_several_steps_a_call": ({"call": "subjects:train_in_small_buckets"}, {}, 1e-6),
    "sharded_adam": ({**COUNTED, "set": {"optimizer.name": "adam"}}, {"shard_optimizer": True}, 1e-5),
    "sharded_lamb": ({**COUNTED, "set": {"optimizer.name": "lamb"}}, {"shard_optimizer": True}, 1e-5),
}
# Across processes, CI runs one rank count for each strategy.
JOBS = [
    pytest.param(("single", 1), id="single"),
    *(pytest.param(("mirrored", count), id=f"mirrored-{count}") for count in (1, 3)),
    pytest.param(("mirrored", 2), id="mirrored-2", marks=pytest.mark.exhaustive),
    pytest.param(("multi_worker", 1), id="multi_worker-1", marks=[needs_mpirun, pytest.mark.exhaustive]),
    pytest.param(("multi_worker", 2), id="multi_worker-2", marks=[needs_mpirun, pytest.mark.exhaustive]),
    pytest.param(("multi_worker", 3), id="multi_worker-3", marks=needs_mpirun),
    pytest.param(("horovod", 1), id="horovod-1", marks=[needs_horovod, pytest.mark.exhaustive]),
    pytest.param(("horovod", 2), id="horovod-2", marks=needs_horovod),
    pytest.param(("horovod", 3), id="horovod-3", marks=[needs_horovod, pytest.mark.exhaustive]),
]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Case -> the folder and the result of one process, without accumulation."""
    runs = {}
    for call, _, _ in CASES.values():
        if json.dumps(call) not in runs:
            folder = tmp_path_factory.mktemp("alone")
            runs[json.dumps(call)] = folder, in_process([{**call, "model_dir": str(folder)}])[0]
    return {name: runs[json.dumps(call)] for name, (call, _, _) in CASES.items()}


@pytest.fixture(scope="module", params=JOBS)
def job(request, tmp_path_factory):
    strategy, replicas = request.param
    folder = tmp_path_factory.mktemp(f"{strategy}{replicas}")
    # One replica reduces nothing, so one case shows that its strategy works.
    names = list(CASES) if replicas > 1 or strategy == "single" else ["clipped_and_accumulated"]
    calls = [{**CASES[n][0], **CASES[n][1], "strategy": strategy, "model_dir": str(folder / n)} for n in names]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        if strategy in ("single", "mirrored"):
            results = in_process([{**call, "num_devices": replicas} for call in calls])
        else:
            results = on_ranks(replicas, calls)
    return strategy, replicas, folder, dict(zip(names, results, strict=True))


def test_weights_agree(job, alone):
    strategy, replicas, folder, results = job
    for name, result in results.items():
        assert (result.get("strategy"), result.get("world_size")) == (strategy, replicas), result
        assert distance(alone[name][0], folder / name) < CASES[name][2], name


def test_each_replica_holds_its_share_of_the_optimizer_and_a_checkpoint_all_of_it(job, alone):
    _, replicas, folder, results = job
    for name in results.keys() & {"sharded_adam", "sharded_lamb"}:
        whole = alone[name][1]["slot_values"]
        assert results[name]["slot_values"] == pytest.approx(whole / replicas, rel=0.1)
        assert distance(alone[name][0], folder / name, prefix="optimizer/") < 1e-6


def test_103_examples_count_once_and_score_the_same(job, alone):
    result, expected = job[3]["clipped_and_accumulated"], alone["clipped"][1]
    assert result["examples"] == 103
    assert result["metrics"] == pytest.approx(expected["metrics"], abs=1e-5)


def test_the_logged_loss_and_rate_are_those_of_the_whole_batch(job, alone):
    for name in job[3]:
        for key in ("loss", "learning_rate", "gradient_norm"):
            expected = [line[key] for line in logged(alone[name][0])]
            assert [line[key] for line in logged(job[2] / name)] == pytest.approx(expected, rel=1e-3), (name, key)


def test_the_tolerances_can_tell_wrong_from_right(alone):
    assert distance(alone["plain"][0], alone["clipped"][0]) > 1e-4
    unsynchronised = {**RESNET, "num_devices": 2, "sync_batch_norm": False, "model_dir": "local_statistics"}
    unreduced = {**CIFAR, "call": "subjects:train_unreduced", "num_devices": 2, "model_dir": "unreduced"}
    in_process([unsynchronised, unreduced])
    assert distance(alone["batch_norm"][0], "local_statistics") > 1e-3
    assert distance(alone["plain"][0], "unreduced") > 1e-4
