"""Real processes that die, freeze, are told to stop, or never come."""

import re
import signal
from pathlib import Path

import pytest
from support import COMMAND, Job, cli, distance, mpirun, needs_horovod, needs_mpirun, saved_state

from tf_examples.distributed.rendezvous import free_ports, tf_config
from tf_examples.engine.checkpoint.files import CheckpointFolder

pytestmark = pytest.mark.slow

TRAIN = ["train", "--model=subjects:troubled", "--recipe=tiny", "--dataset=synthetic", "--set=data.image_size=8"]
LAUNCH = [*COMMAND, "launch", "--np=2"]
STRATEGIES = [
    "--strategy=multi_worker",
    pytest.param("--strategy=horovod", marks=[needs_horovod, pytest.mark.exhaustive]),
]


def saved_steps():
    return CheckpointFolder(Path("run/checkpoints")).steps()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_frozen_rank_ends_the_job_with_the_step_named(strategy):
    """The first step takes longer than --step_timeout, and is forgiven."""
    trouble = {"TROUBLE": "1:train:1:sleep9,1:train:3:SIGSTOP"}
    with Job([*LAUNCH, "--", *TRAIN, strategy, "--step_timeout=6"], trouble) as job:
        job.wait_until(Path("signalled").exists)
        assert job.wait(60) == 1 and not job.survivors()
    assert re.search(r"step 3 did not end within 6 s \(--step_timeout\)|lost during step 3", job.stderr), job.stderr


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_killed_rank_is_restarted_to_the_unbroken_result(strategy):
    train = [*TRAIN, strategy, "--deterministic", "--checkpoint_steps=2"]
    with Job([*LAUNCH, "--max_restarts=1", "--", *train], {"TROUBLE": "1:train:4:SIGKILL"}) as job:
        unbroken = cli("launch", "--np=2", "--", *train, "--model_dir=unbroken").result
        assert job.result["metrics"] == unbroken["metrics"] and not job.survivors()
    assert re.search(r"(?s)during step 4.*died of SIGKILL.*restart 1 of 1.*resuming from step", job.stderr), job.stderr
    (folder,) = Path("runs").iterdir()
    assert distance(folder, "unbroken", prefix="") == 0


@needs_mpirun
def test_a_killed_rank_ends_a_bare_mpirun_job():
    with Job([*mpirun(2), *COMMAND, *TRAIN], {"TROUBLE": "1:train:3:SIGKILL"}) as job:
        job.wait_until(Path("signalled").exists)
        assert job.wait(60) != 0 and not job.survivors()
    assert "during step 3" in job.stderr


@needs_mpirun
@pytest.mark.parametrize(("phase", "step"), [("train:3", 3), pytest.param("eval:1", 4, marks=pytest.mark.exhaustive)])
def test_sigterm_to_the_launcher_outlasts_a_15_second_step_under_mpirun(phase, step):
    trouble = {"TROUBLE": f"1:{phase}:sleep15"}
    with Job(
        [*LAUNCH, "--via=mpirun", "--", *TRAIN, "--steps=9", "--set=eval_steps=4", "--model_dir=run"], trouble
    ) as job:
        job.wait_until(Path("asleep").exists)
        job.process.terminate()
        assert job.wait() == 143 and not job.survivors(), job.stderr
    assert saved_steps() == [step] and f"stopped at step {step}" in job.stderr and saved_state("run")


@needs_mpirun
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_sigterm_to_a_bare_mpirun_saves_the_last_whole_step(strategy):
    with Job([*mpirun(2), *COMMAND, *TRAIN, strategy, "--model_dir=run"], {"TROUBLE": "1:train:3:sleep15"}) as job:
        job.wait_until(Path("asleep").exists)
        job.process.terminate()
        assert job.wait() != 0 and not job.survivors()
    assert saved_steps() == [2] and saved_state("run")


def test_sigterm_to_one_rank_stops_them_all():
    job = cli("launch", "--np=2", "--", *TRAIN, "--steps=9", "--model_dir=run", env={"TROUBLE": "1:train:2:SIGTERM"})
    assert (job.wait(), saved_steps(), job.stdout) == (143, [2], "")


def test_a_killed_launcher_takes_its_ranks_along():
    with Job([*LAUNCH, "--", "sleep", "300"]) as job:
        job.wait_until(lambda: [process.name() for process in job.descendants] == ["sleep"] * 2)
        job.process.send_signal(signal.SIGKILL)
        assert not job.survivors()


def test_a_peer_that_never_arrives():
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    job = cli(*TRAIN, "--connect_timeout=3", env={"TF_CONFIG": tf_config(addresses, 0)})
    assert job.wait() == 1 and "waiting for all 2 ranks" in job.stderr and "--connect_timeout" in job.stderr


@pytest.mark.exhaustive
def test_two_jobs_share_a_host():
    with (
        Job([*LAUNCH, "--", *TRAIN], {"TROUBLE": "0:train:2:sleep20"}) as first,
        Job([*LAUNCH, "--", *TRAIN]) as second,
    ):
        first.wait_until(Path("asleep").exists)
        assert len(first.process.children()) == 2
        assert first.result["metrics"] == pytest.approx(second.result["metrics"])
    assert len(list(Path("runs").iterdir())) == 2
