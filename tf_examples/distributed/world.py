"""Finds this process's place in the job from the variables that its launcher set."""

from __future__ import annotations

import json
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tf_examples.distributed.hostlists import expand_node_list, expand_task_counts
from tf_examples.errors import UsageError

Launcher = Literal["none", "openmpi", "intelmpi", "slurm", "tf_config"]

# Set to 1, this lets a job on one host listen on every interface, which TensorFlow's own collectives need.
OPEN_PORTS_VARIABLE = "TF_EXAMPLES_OPEN_PORTS"

# For each MPI, the variables that hold the rank, the size, the local rank and the local size.
_MPI_VARIABLES: dict[Launcher, tuple[str, str, str, str]] = {
    "openmpi": (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    "intelmpi": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
}
# Only srun sets all of these. A batch script has SLURM_PROCID too, and is one process.
_SRUN_VARIABLES = ("SLURM_PROCID", "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE")
_LOOPBACK_NAME = re.compile(r"localhost|127(\.\d+){3}|\[?::1\]?")


@dataclass(frozen=True)
class World:
    """One process's place among the processes, or ranks, of a job. The default is a process that runs alone.

    Attributes:
        launcher: What started the ranks.
        rank: This process's number in the job, from 0.
        size: The number of ranks in the job.
        local_rank: This process's number among the ranks of its host.
        local_size: The number of ranks on this host.
        hosts: The host of each rank, where the launcher tells them.
    """

    launcher: Launcher = "none"
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    hosts: tuple[str, ...] = ()

    @property
    def uses_mpirun(self) -> bool:
        """Whether Open MPI or Intel MPI started the ranks."""
        return self.launcher in _MPI_VARIABLES

    @property
    def on_one_host(self) -> bool:
        """Whether all ranks of the job are on this host."""
        return self.local_size == self.size


def discover(env: Mapping[str, str] = os.environ) -> World:
    """Reads this process's place from the variables of mpirun, srun or TF_CONFIG.

    Args:
        env: The environment to read.

    Returns:
        The world, which has size 1 when no launcher started this process.

    Example:
        if discover().rank == 0:
            print("only one rank prints this")
    """
    # mpirun comes before Slurm, because it is often started inside an allocation.
    launched = _from_mpirun(env) or _from_slurm(env)
    configured = _from_tf_config(env)
    if launched is None or launched.size == 1:
        return configured or launched or World()
    if configured and (configured.rank, configured.size) != (launched.rank, launched.size):
        raise UsageError(
            f"TF_CONFIG says rank {configured.rank} of {configured.size}, but the launcher ({launched.launcher}) says "
            f"rank {launched.rank} of {launched.size}; unset TF_CONFIG and it is worked out from the launcher"
        )
    return launched


def has_tf_config(env: Mapping[str, str] = os.environ) -> bool:
    """Whether TF_CONFIG describes a cluster."""
    return env.get("TF_CONFIG", "").strip() not in ("", "{}")


def open_ports_allowed(env: Mapping[str, str] = os.environ) -> bool:
    """Whether the user lets a job on one host listen on every interface."""
    value = env.get(OPEN_PORTS_VARIABLE) or "0"
    if value not in ("0", "1"):
        raise UsageError(f"{OPEN_PORTS_VARIABLE}={value} should be 0 or 1")
    return value == "1"


def is_this_host(name: str) -> bool:
    """Whether `name` is this host's own name, or one of the ways to write its loopback address."""
    return bool(_LOOPBACK_NAME.fullmatch(name)) or name == socket.gethostname()


def _from_mpirun(env: Mapping[str, str]) -> World | None:
    for launcher, names in _MPI_VARIABLES.items():
        if all(name in env for name in names):
            rank, size, local_rank, local_size = (_number(env, name) for name in names)
            return World(launcher, rank, size, local_rank, local_size)
    return None


def _from_slurm(env: Mapping[str, str]) -> World | None:
    if not all(name in env for name in _SRUN_VARIABLES):
        return None
    nodes = expand_node_list(env["SLURM_STEP_NODELIST"])
    task_counts = expand_task_counts(env["SLURM_STEP_TASKS_PER_NODE"])
    if len(nodes) != len(task_counts):
        raise UsageError(f"Slurm names {len(nodes)} nodes but gives task counts for {len(task_counts)}")

    hosts: list[str] = []
    for node, task_count in zip(nodes, task_counts, strict=True):
        hosts += [node] * task_count
    world = _from_hosts("slurm", _number(env, "SLURM_PROCID"), hosts)
    if "SLURM_LOCALID" in env and _number(env, "SLURM_LOCALID") != world.local_rank:
        raise UsageError("Slurm did not number the tasks node by node; start them with srun --distribution=block")
    return world


def _from_tf_config(env: Mapping[str, str]) -> World | None:
    if not has_tf_config(env):
        return None
    try:
        config = json.loads(env["TF_CONFIG"])
        cluster = config["cluster"]
        task = config["task"]
        chiefs = list(cluster.get("chief", []))
        workers = list(cluster.get("worker", []))
        hosts = [_host_of(address) for address in chiefs + workers]
        other_roles = {task["type"], *cluster} - {"chief", "worker"}
        rank = int(task["index"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"TF_CONFIG should be JSON with `cluster` and `task`: {error!r}") from error
    if other_roles:
        raise UsageError(f"TF_CONFIG may hold only chief and worker tasks, not {', '.join(sorted(other_roles))}")
    if task["type"] == "worker":
        rank += len(chiefs)
    return _from_hosts("tf_config", rank, hosts)


def _from_hosts(launcher: Launcher, rank: int, hosts: list[str]) -> World:
    """`hosts` has one entry for each rank."""
    if not 0 <= rank < len(hosts):
        raise UsageError(f"{launcher} gives rank {rank} in a job of {len(hosts)}")
    here = hosts[rank]
    return World(
        launcher=launcher,
        rank=rank,
        size=len(hosts),
        local_rank=hosts[:rank].count(here),
        local_size=hosts.count(here),
        hosts=tuple(hosts),
    )


def _host_of(address: str) -> str:
    """Drops the port, and gives this host one name however it was written."""
    host = re.sub(r":\d+$", "", address)
    return "localhost" if is_this_host(host) else host


def _number(env: Mapping[str, str], name: str) -> int:
    if not env.get(name, "").isdecimal():
        raise UsageError(f"the launcher's variable {name} should be a number, not {env.get(name)!r}")
    return int(env[name])
