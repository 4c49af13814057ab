"""Finding ranks, hosts, ports and cores."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_examples import UsageError
from tf_examples.distributed import rendezvous, topology
from tf_examples.distributed.hostlists import expand_node_list, read_hostfile
from tf_examples.distributed.launch.mpirun import place_ranks
from tf_examples.distributed.strategies import choose_strategy
from tf_examples.distributed.world import World, discover

SLURM = {"SLURM_PROCID": "5", "SLURM_STEP_NODELIST": "n[01-03,07]", "SLURM_STEP_TASKS_PER_NODE": "2(x3),1"}
OPEN_MPI = {
    f"OMPI_COMM_WORLD_{k}": v for k, v in {"RANK": "3", "SIZE": "4", "LOCAL_RANK": "1", "LOCAL_SIZE": "2"}.items()
}
INTEL_MPI = {"PMI_RANK": "3", "PMI_SIZE": "4", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "2"}


def tf_config(cluster, kind="worker", index=0):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, ("none", 0, 1, 0, 1)),
        (OPEN_MPI, ("openmpi", 3, 4, 1, 2)),
        (INTEL_MPI, ("intelmpi", 3, 4, 1, 2)),
        (SLURM, ("slurm", 5, 7, 1, 2)),
        (SLURM | OPEN_MPI, ("openmpi", 3, 4, 1, 2)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, ("none", 0, 1, 0, 1)),
        (tf_config({"chief": ["a:1"], "worker": ["a:2", "b:1"]}), ("tf_config", 1, 3, 1, 2)),
    ],
)
def test_each_launchers_variables(env, expected):
    world = discover(env)
    assert (world.launcher, world.rank, world.size, world.local_rank, world.local_size) == expected


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (OPEN_MPI | tf_config({"worker": ["a:1", "b:1"]}), "unset TF_CONFIG"),
        (tf_config({"worker": ["a:1"], "ps": ["b:1"]}), "not ps"),
        (tf_config({"worker": ["a:1"]}, index=1), "rank 1 in a job of 1"),
        (SLURM | {"SLURM_LOCALID": "0"}, "--distribution=block"),
        (SLURM | {"SLURM_STEP_NODELIST": "n[1-"}, "cannot read the Slurm node list"),
        (SLURM | {"SLURM_STEP_NODELIST": "n[1-999999999999]"}, "limit of 100,000"),
    ],
)
def test_variables_that_contradict_are_refused(env, words):
    with pytest.raises(UsageError, match=words):
        discover(env)


def test_node_lists():
    assert expand_node_list("r[1-2]n[09-10],login") == ["r1n09", "r1n10", "r2n09", "r2n10", "login"]


def test_slurm_jobs_get_distinct_addresses_and_other_ports_than_their_neighbours(monkeypatch):
    found = []
    for number in ("100", "101"):
        monkeypatch.setenv("SLURM_JOB_ID", number)
        found += rendezvous.worker_addresses(discover(SLURM), 1)
    assert [address.split(":")[0] for address in found[:7]] == ["n01", "n01", "n02", "n02", "n03", "n03", "n07"]
    assert len(set(found)) == 14


@pytest.mark.parametrize("text", ["a slots=2\nb slots=2\n", "\ufeff# two\r\na:2\r\n\r\nb:2", "a\na\nb\nb\n"])
def test_host_files_of_either_mpi(text):
    Path("hosts").write_bytes(text.encode())
    assert read_hostfile(Path("hosts")) == {"a": 2, "b": 2}


def test_a_host_that_ssh_would_take_for_an_option_is_refused():
    Path("hosts").write_text("a\n-oSomething\n")
    with pytest.raises(UsageError, match="hosts, line 2"):
        read_hostfile(Path("hosts"))


@given(st.integers(1, 200), st.integers(1, 20))
def test_hosts_without_slots_share_the_ranks_evenly(ranks, hosts):
    counts = place_ranks(ranks, dict.fromkeys(map(str, range(hosts)))).values()
    assert sum(counts) == ranks and max(counts) - min(counts) <= 1


def test_ranks_get_whole_cores_on_one_socket_within_the_mask():
    """Two sockets of four cores, numbered alternately, with two threads a core."""
    for cpu in range(16):
        folder = Path(f"cpu{cpu}/topology")
        folder.mkdir(parents=True)
        (folder / "physical_package_id").write_text(f"{cpu % 2}\n")
        (folder / "core_id").write_text(f"{cpu % 8 // 2}\n")
    cores = topology.physical_cores(set(range(16)) - {0, 1, 8, 9}, Path())
    assert topology.share_cores(cores, 2) == [[2, 10, 4, 12, 6, 14], [3, 11, 5, 13, 7, 15]]
    assert topology.share_cores(cores, 7) is None


def test_threads_keep_to_a_containers_quota(monkeypatch):
    Path("cpu.max").write_text("150000 100000\n")
    assert topology.container_quota(Path("cpu.max")) == 2
    monkeypatch.setattr(topology, "physical_cores", lambda _: [[cpu] for cpu in range(64)])
    monkeypatch.setattr(topology, "container_quota", lambda: 8)
    monkeypatch.setattr(os, "getppid", os.getpid)
    assert topology.cores_for_rank(World("openmpi", 0, 2, 0, 2)) == 4


@given(st.sampled_from(["auto", "single", "mirrored"]), st.sampled_from(["openmpi", "intelmpi", "slurm", "tf_config"]))
def test_several_ranks_never_train_separate_copies(asked, launcher):
    arguments = (asked, World(launcher, 0, 2, 0, 2), "cpu", ("single", "mirrored", "horovod", "multi_worker"), None)
    if asked == "auto":
        assert choose_strategy(*arguments) in ("horovod", "multi_worker")
    else:
        with pytest.raises(UsageError, match="each train a separate copy"):
            choose_strategy(*arguments)
