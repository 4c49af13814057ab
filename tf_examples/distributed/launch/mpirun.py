"""Command lines for Open MPI and Intel MPI."""

from __future__ import annotations

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tf_examples.distributed.launch.job import Job, Process
from tf_examples.distributed.launch.loopback import loopback_environment
from tf_examples.distributed.rendezvous import INTERFACE_VARIABLE, LOOPBACK
from tf_examples.distributed.world import is_this_host, open_ports_allowed
from tf_examples.errors import UsageError

FLAVOURS = ("auto", "openmpi", "intel")

# Open MPI's options for one host: the ranks talk through shared memory, and to mpirun over loopback.
ON_LOOPBACK = ("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo")

# Variables that other hosts get without being asked for. Open MPI passes on none by itself.
_FORWARDED_NAMES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "XDG_CACHE_HOME", "MULTI_HLS_IPS", "OCL_ICD_FILENAMES")
_FORWARDED_PREFIXES = ("TF_", "TFDS_", "KERAS_", "HOROVOD_", "NCCL_", "HABANA_", "HCCL_", "ITEX_", "CCL_", "ZE_")
_INTERFACE_VARIABLES = (INTERFACE_VARIABLE, "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME")
_VERSION_SECONDS = 60


@dataclass(frozen=True)
class Network:
    """The hosts of a job, and how to reach them.

    Attributes:
        hosts: Each host's number of slots, or None where it was not given. Empty for this host alone.
        ssh_port: The port of sshd on the other hosts.
        interface: The network interface between the hosts.
    """

    hosts: Mapping[str, int | None] = field(default_factory=dict)
    ssh_port: int | None = None
    interface: str | None = None


def mpirun_process(job: Job, network: Network, flavour: str = "auto", *, dry_run: bool = False) -> Process:
    """Returns the mpirun process that starts a job's ranks.

    Args:
        job: What to start.
        network: Where to start it.
        flavour: One of `FLAVOURS`. With "auto", mpirun is asked which it is.
        dry_run: The command is only printed, so mpirun need not be installed.
    """
    mpirun = find_mpirun()
    if mpirun is None and not dry_run:
        raise UsageError("mpirun was not found; install the `mpi` extra, in a checkout: pip install '.[mpi]'")
    if flavour == "auto":
        flavour = "intel" if mpirun and "Intel" in version_of(mpirun) else "openmpi"

    env = job.env_values
    if network.interface:
        env |= dict.fromkeys(_INTERFACE_VARIABLES, network.interface)
    placement = place_ranks(job.ranks, network.hosts) if network.hosts else {}
    stays_here = all(is_this_host(host) for host in placement)
    if stays_here and not open_ports_allowed({**os.environ, **env}):
        env |= loopback_environment(env.get("LD_PRELOAD"))

    if flavour == "intel":
        options = _intel_on_this_host() if stays_here else _intel_on_hosts(placement, network)
        # Each rank binds itself. Intel MPI passes the whole environment on without being asked.
        options += ["-genv", "I_MPI_PIN", "off", "-n", str(job.ranks)]
    else:
        forwarded = [] if stays_here else _forwarded_variables([*job.env, *env])
        options = open_mpi_options(job.ranks, forwarded, as_root=os.geteuid() == 0)
        options += ON_LOOPBACK if stays_here else _open_mpi_on_hosts(placement, network)
    return Process([mpirun or "mpirun", *options, *job.rank_command(sys.executable)], env)


def open_mpi_options(ranks: int, forwarded: Iterable[str], *, as_root: bool) -> list[str]:
    """Returns the options that every Open MPI job gets. Variables go by name, so no value shows in a process list."""
    # Left to itself Open MPI may bind a rank to one core. Each rank binds itself instead.
    options = ["-n", str(ranks), "--bind-to", "none", "--oversubscribe", "--quiet"]
    if as_root:
        options.append("--allow-run-as-root")
    for name in forwarded:
        options += ["-x", name]
    return options


def place_ranks(ranks: int, hosts: Mapping[str, int | None]) -> dict[str, int]:
    """Returns each host's number of ranks. Hosts with slots are filled in order, and hosts without share evenly."""
    placement = {}
    unplaced = ranks
    for position, (host, slots) in enumerate(hosts.items()):
        even_share = math.ceil(unplaced / (len(hosts) - position))
        count = min(unplaced, slots or even_share)
        if count:
            placement[host] = count
            unplaced -= count
    if unplaced:
        raise UsageError(f"--np={ranks}, but the hosts have only {ranks - unplaced} slots")
    return placement


def search_path() -> str:
    """Returns a PATH in which this environment's own programs come first, even when it is not activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])


def find_mpirun() -> str | None:
    """Returns the path of mpirun, or None if there is none."""
    return shutil.which("mpirun", path=search_path())


def version_of(mpirun: str) -> str:
    """Returns the first line of `mpirun --version`."""
    env = {**os.environ, "PATH": search_path()}
    finished = subprocess.run(
        [mpirun, "--version"], capture_output=True, text=True, env=env, timeout=_VERSION_SECONDS, check=False
    )
    first_line, _, _ = (finished.stdout or finished.stderr).strip().partition("\n")
    return first_line


def _forwarded_variables(asked_for: Iterable[str]) -> list[str]:
    usual = [name for name in os.environ if name in _FORWARDED_NAMES or name.startswith(_FORWARDED_PREFIXES)]
    # Each rank works out a TF_CONFIG of its own.
    return sorted({*usual, *asked_for} - {"TF_CONFIG"})


def _open_mpi_on_hosts(placement: Mapping[str, int], network: Network) -> list[str]:
    hosts = ",".join(f"{host}:{count}" for host, count in placement.items())
    options = ["-H", hosts, "--map-by", "slot"]
    if network.ssh_port:
        options += ["--mca", "plm_rsh_args", f"-p {network.ssh_port}"]
    if network.interface:
        options += ["--mca", "oob_tcp_if_include", network.interface]
        options += ["--mca", "btl_tcp_if_include", network.interface]
    return options


def _intel_on_this_host() -> list[str]:
    return ["-bootstrap", "fork", "-hosts", LOOPBACK, "-iface", "lo", "-genv", "I_MPI_FABRICS", "shm"]


def _intel_on_hosts(placement: Mapping[str, int], network: Network) -> list[str]:
    # Intel MPI takes one number of ranks for each host. Only the last host may get fewer.
    counts = list(placement.values())
    per_host = counts[0]
    if any(count != per_host for count in counts[:-1]) or counts[-1] > per_host:
        raise UsageError("under Intel MPI every host takes the same number of ranks")
    options = ["-hosts", ",".join(placement), "-ppn", str(per_host)]
    if network.ssh_port:
        options += ["-bootstrap-exec-args", f"-p {network.ssh_port}"]
    if network.interface:
        options += ["-iface", network.interface]
    return options
