"""Finds this process's place in the job from the variables its launcher set."""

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

_MPI_VARIABLES: dict[Launcher, tuple[str, ...]] = {
    "openmpi": tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    "intelmpi": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
}


@dataclass(frozen=True)
class World:
    launcher: Launcher = "none"
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    # The host of each rank, where the launcher says.
    hosts: tuple[str, ...] = ()

    @property
    def uses_mpirun(self) -> bool:
        return self.launcher in _MPI_VARIABLES

    @property
    def on_one_host(self) -> bool:
        return self.local_size == self.size


def discover(env: Mapping[str, str] = os.environ) -> World:
    """mpirun wins over Slurm, because it is often started inside an allocation."""
    world = _from_mpirun(env) or _from_slurm(env)
    configured = _from_tf_config(env)
    if world and configured and world.size > 1 and (world.rank, world.size) != (configured.rank, configured.size):
        raise UsageError(
            f"TF_CONFIG says rank {configured.rank} of {configured.size}, but the launcher ({world.launcher}) says "
            f"rank {world.rank} of {world.size}; unset TF_CONFIG and it is worked out from the launcher"
        )
    return (world if world and world.size > 1 else configured or world) or World()


def _number(env: Mapping[str, str], name: str) -> int:
    if not env.get(name, "").isdecimal():
        raise UsageError(f"the launcher's variable {name} should be a number, not {env.get(name)!r}")
    return int(env[name])


def _from_mpirun(env: Mapping[str, str]) -> World | None:
    for launcher, names in _MPI_VARIABLES.items():
        if all(name in env for name in names):
            rank, size, local_rank, local_size = (_number(env, name) for name in names)
            return World(launcher, rank, size, local_rank, local_size)
    return None


def _placed(launcher: Launcher, rank: int, hosts: list[str]) -> World:
    if not 0 <= rank < len(hosts):
        raise UsageError(f"{launcher} gives rank {rank} in a job of {len(hosts)}")
    here = hosts[rank]
    return World(launcher, rank, len(hosts), hosts[:rank].count(here), hosts.count(here), tuple(hosts))


def _from_slurm(env: Mapping[str, str]) -> World | None:
    # Only srun sets the step's variables. A batch script has SLURM_PROCID too, and is one process.
    if not {"SLURM_PROCID", "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE"} <= env.keys():
        return None
    nodes = expand_node_list(env["SLURM_STEP_NODELIST"])
    counts = expand_task_counts(env["SLURM_STEP_TASKS_PER_NODE"])
    if len(nodes) != len(counts):
        raise UsageError(f"Slurm names {len(nodes)} nodes but gives task counts for {len(counts)}")
    hosts = [node for node, count in zip(nodes, counts, strict=True) for _ in range(count)]
    world = _placed("slurm", _number(env, "SLURM_PROCID"), hosts)
    if "SLURM_LOCALID" in env and _number(env, "SLURM_LOCALID") != world.local_rank:
        raise UsageError("Slurm did not number the tasks node by node; start them with srun --distribution=block")
    return world


def is_this_host(name: str) -> bool:
    """Whether `name` is this host's own name, or one of the ways to write its loopback address."""
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}|\[?::1\]?", name)) or name == socket.gethostname()


def _host_of(address: str) -> str:
    host = re.sub(r":\d+$", "", address)
    return "localhost" if is_this_host(host) else host


def _from_tf_config(env: Mapping[str, str]) -> World | None:
    if env.get("TF_CONFIG", "").strip() in ("", "{}"):
        return None
    try:
        config = json.loads(env["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        chiefs = list(cluster.get("chief", []))
        addresses = chiefs + list(cluster.get("worker", []))
        others = ({task["type"]} | set(cluster)) - {"chief", "worker"}
        rank = int(task["index"]) + (len(chiefs) if task["type"] == "worker" else 0)
        hosts = [_host_of(address) for address in addresses]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"TF_CONFIG should be JSON with `cluster` and `task`: {error!r}") from error
    if others:
        raise UsageError(f"TF_CONFIG may hold only chief and worker tasks, not {', '.join(sorted(others))}")
    return _placed("tf_config", rank, hosts)
