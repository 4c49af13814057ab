"""Command lines for Open MPI and Intel MPI."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.loopback import loopback_environment
from tf_examples.distributed.launch.supervisor import Process
from tf_examples.distributed.rendezvous import INTERFACE_VARIABLE, open_ports_allowed
from tf_examples.distributed.world import is_this_host
from tf_examples.errors import UsageError

# Variables that other hosts get without being asked for. Open MPI passes on none by itself.
_FORWARDED_NAMES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "XDG_CACHE_HOME", "MULTI_HLS_IPS", "OCL_ICD_FILENAMES")
_FORWARDED_PREFIXES = ("TF_", "TFDS_", "KERAS_", "HOROVOD_", "NCCL_", "HABANA_", "HCCL_", "ITEX_", "CCL_", "ZE_")

ON_LOOPBACK = ("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo")


@dataclass(frozen=True)
class Network:
    # Host -> slots, where given. Empty for this host alone.
    hosts: Mapping[str, int | None] = field(default_factory=dict)
    ssh_port: int | None = None
    interface: str | None = None


def search_path() -> str:
    """This environment's own programs come first, even when it is not activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])


def find_mpirun() -> str | None:
    return shutil.which("mpirun", path=search_path())


def version_of(mpirun: str) -> str:
    env = {**os.environ, "PATH": search_path()}
    done = subprocess.run([mpirun, "--version"], capture_output=True, text=True, env=env, timeout=60, check=False)
    return (done.stdout or done.stderr).strip().partition("\n")[0]


def place_ranks(ranks: int, hosts: Mapping[str, int | None]) -> dict[str, int]:
    """Hosts with slots are filled in order. Hosts without share the ranks evenly."""
    placed, left = {}, ranks
    for position, (host, slots) in enumerate(hosts.items()):
        if count := min(left, slots or -(-left // (len(hosts) - position))):
            placed[host] = count
            left -= count
    if left:
        raise UsageError(f"--np={ranks}, but the hosts have only {ranks - left} slots")
    return placed


def mpirun_process(job: Job, network: Network, flavour: str = "auto", *, dry_run: bool = False) -> Process:
    mpirun = find_mpirun()
    if not (mpirun or dry_run):
        raise UsageError("mpirun was not found; install the `mpi` extra, in a checkout: pip install '.[mpi]'")
    if flavour == "auto":
        flavour = "intel" if mpirun and "Intel" in version_of(mpirun) else "openmpi"
    env = {name: value for name, value in job.env.items() if value is not None}
    if network.interface:
        env |= dict.fromkeys((INTERFACE_VARIABLE, "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME"), network.interface)
    hosts = place_ranks(job.ranks, network.hosts) if network.hosts else {}
    if all(is_this_host(host) for host in hosts):
        hosts = {}
    if not hosts and not open_ports_allowed({**os.environ, **env}):
        env |= loopback_environment(env.get("LD_PRELOAD"))
    if flavour == "intel":
        options = _intel_options(job.ranks, hosts, network)
    else:
        usual = [name for name in os.environ if name in _FORWARDED_NAMES or name.startswith(_FORWARDED_PREFIXES)]
        # By name only, so that no value shows in a process listing.
        forwarded = sorted({*usual, *job.env, *env} - {"TF_CONFIG"}) if hosts else []
        options = open_mpi_options(job.ranks, forwarded, as_root=os.geteuid() == 0)
        options += _open_mpi_network(hosts, network)
    return Process([mpirun or "mpirun", *options, *job.rank_command(sys.executable)], env)


def open_mpi_options(ranks: int, forwarded: Iterable[str], *, as_root: bool) -> list[str]:
    # Left to itself Open MPI may bind a rank to one core. Each rank binds itself instead.
    options = ["-n", str(ranks), "--bind-to", "none", "--oversubscribe", "--quiet"]
    return options + ["--allow-run-as-root"] * as_root + [word for name in forwarded for word in ("-x", name)]


def _open_mpi_network(hosts: Mapping[str, int], network: Network) -> list[str]:
    if not hosts:
        return list(ON_LOOPBACK)
    options = ["-H", ",".join(f"{host}:{count}" for host, count in hosts.items()), "--map-by", "slot"]
    if network.ssh_port:
        options += ["--mca", "plm_rsh_args", f"-p {network.ssh_port}"]
    if network.interface:
        options += ["--mca", "oob_tcp_if_include", network.interface, "--mca", "btl_tcp_if_include", network.interface]
    return options


def _intel_options(ranks: int, hosts: Mapping[str, int], network: Network) -> list[str]:
    """Intel MPI passes the whole environment on by itself."""
    if not hosts:
        options = ["-bootstrap", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-genv", "I_MPI_FABRICS", "shm"]
    elif len(set(list(hosts.values())[:-1])) > 1 or list(hosts.values())[-1] > next(iter(hosts.values())):
        raise UsageError("under Intel MPI every host takes the same number of ranks")
    else:
        options = ["-hosts", ",".join(hosts), "-ppn", str(next(iter(hosts.values())))]
        options += ["-bootstrap-exec-args", f"-p {network.ssh_port}"] if network.ssh_port else []
        options += ["-iface", network.interface] if network.interface else []
    return [*options, "-genv", "I_MPI_PIN", "off", "-n", str(ranks)]
