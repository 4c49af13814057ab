"""A job on one host accepts no connection from another, and its collectives need none."""

import sys
from pathlib import Path

import pytest
from launched import exposed, watch
from support import COMMAND, Job, cli, mpirun, needs_horovod, needs_mpirun, run

from tf_examples import UsageError
from tf_examples.cli.main import dispatch

pytestmark = pytest.mark.slow

TRAIN = ["train", "--model=subjects:troubled", "--recipe=tiny", "--dataset=synthetic", "--set=data.image_size=8"]
LAUNCH = [*COMMAND, "launch", "--np=2"]
# Prints the ports of a host that accept a connection.
CONNECT = """
import socket, sys
print([int(port) for port in sys.argv[2:] if socket.socket().connect_ex((sys.argv[1], int(port))) == 0])
"""
LISTEN = "import pathlib, socket, time; s = socket.create_server(('', 0)); pathlib.Path('up').touch(); time.sleep(600)"


@pytest.mark.exhaustive
@needs_mpirun
def test_ranks_under_a_bare_mpirun_listen_on_no_port():
    with Job([*mpirun(2), *COMMAND, *TRAIN, "--strategy=multi_worker", "--model_dir=run"]) as job:
        assert watch(job, "run/result.json", with_launcher=False) == set()
        assert (job.result["strategy"], job.result["world_size"]) == ("multi_worker", 2)


@pytest.mark.exhaustive
def test_one_launched_worker_listens_on_no_port():
    with Job([*COMMAND, "launch", "--np=1", "--", *TRAIN, "--strategy=multi_worker", "--model_dir=run"]) as job:
        assert watch(job, "run/result.json") == set()
        assert job.result["strategy"] == "multi_worker"


def test_a_launched_job_listens_on_no_port():
    with Job([*LAUNCH, "--", *TRAIN, "--model_dir=run"]) as job:
        assert watch(job, "run/result.json") == set()
        assert (job.result["strategy"], job.result["world_size"]) == ("multi_worker", 2)


@pytest.mark.parametrize("strategy", ["multi_worker", pytest.param("horovod", marks=needs_horovod)])
@needs_mpirun
def test_another_host_cannot_connect_to_mpirun_or_its_ranks(strategy, two_hosts):
    first, second = two_hosts
    command = [*first.prefix, *LAUNCH, "--via=mpirun", "--", *TRAIN, f"--strategy={strategy}"]
    with (
        Job(command, {"TROUBLE": "0:train:2:sleep60"}) as job,
        Job([*first.prefix, sys.executable, "-c", LISTEN]) as control,
    ):
        sockets = watch(job, "asleep")
        assert sockets and exposed(sockets) == []
        # An ordinary server on the same host is reached, so a refusal is not the cable's fault.
        ((_, control_port),) = watch(control, "up")
        ports = [control_port, *(port for _, port in sockets)]
        assert run([*second.prefix, sys.executable, "-c", CONNECT, first.address, *ports]).result == [control_port]


@needs_mpirun
def test_without_a_compiler_mpirun_is_refused_with_the_remedies(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    launch = ["launch", "--np=2", "--via=mpirun", "--dry_run"]
    with pytest.raises(UsageError, match=r"--via=local.*TF_EXAMPLES_OPEN_PORTS=1"):
        dispatch([*launch, "--", *TRAIN])
    assert dispatch([*launch, "--env=TF_EXAMPLES_OPEN_PORTS=1", "--", *TRAIN]) == 0


@pytest.mark.exhaustive
def test_tensorflows_own_server_is_used_only_on_request(two_hosts):
    command = [*two_hosts[0].prefix, *LAUNCH, "--env=TF_EXAMPLES_OPEN_PORTS=1", "--", *TRAIN, "--model_dir=run"]
    with Job(command) as job:
        assert len(exposed(watch(job, "run/result.json"))) == 2
        assert job.result["strategy"] == "multi_worker"


def test_three_ranks_sum_gather_and_differentiate_through_shared_memory():
    job = cli("launch", "--np=3", "--", Path(__file__).with_name("collectives_script.py"))
    assert job.wait() == 0, job.stderr
