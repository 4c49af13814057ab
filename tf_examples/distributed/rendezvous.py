"""How ranks find each other, so that multi-worker training needs no TF_CONFIG from the user."""

from __future__ import annotations

import json
import os
import socket
import zlib
from collections.abc import Sequence

import psutil

from tf_examples.distributed.world import World, has_tf_config
from tf_examples.errors import UsageError, import_extra, suggest

LOOPBACK = "127.0.0.1"
# The network interface through which other hosts reach this one.
INTERFACE_VARIABLE = "TF_EXAMPLES_INTERFACE"
# The port of each host's first rank. The other ranks take the ports that follow.
BASE_PORT_VARIABLE = "TF_EXAMPLES_BASE_PORT"

# Where ranks cannot tell each other their ports, a job takes one of these blocks. They all lie below the range from
# which the kernel hands out ports.
_FIRST_BLOCK_PORT = 10_000
_PORTS_PER_BLOCK = 64
_BLOCKS = 340
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "PMI_KVSNAME")
_MAX_BASE_PORT = 65_000
# Enough for the longest host name and a port.
_ADDRESS_BYTES = 320

_reserved_sockets: list[socket.socket] = []


def tf_config(addresses: Sequence[str], rank: int) -> str:
    """Returns the TF_CONFIG of one rank, given the `host:port` of all."""
    return json.dumps({"cluster": {"worker": list(addresses)}, "task": {"type": "worker", "index": rank}})


def job_identity(world: World) -> str:
    """Returns a text that the ranks of a job on one host all know, and that no other job on the host has."""
    if has_tf_config():
        cluster = json.loads(os.environ["TF_CONFIG"])["cluster"]
        return json.dumps(cluster, sort_keys=True)
    if world.launcher == "slurm":
        return f"slurm {os.environ.get('SLURM_JOB_ID')} {os.environ.get('SLURM_STEP_ID')}"
    return f"mpirun {_mpirun_pid()}"


def free_ports(count: int) -> list[int]:
    """Returns ports that no other job is handed while this process lives, though a server may still listen on them."""
    ports = []
    for _ in range(count):
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        _reserved_sockets.append(holder)
        ports.append(holder.getsockname()[1])
    return ports


def worker_addresses(world: World, timeout: float) -> list[str]:
    """Returns the `host:port` of every rank's TensorFlow server, in rank order. All ranks must call this."""
    known_hosts = world.hosts or _habana_hosts(world)
    if known_hosts and world.on_one_host:
        return _numbered_addresses([LOOPBACK] * world.size)
    if known_hosts:
        return _numbered_addresses(known_hosts)
    if world.on_one_host:
        return _exchange_on_this_host(world, timeout)
    return _exchange_through_mpi(world)


def _habana_hosts(world: World) -> list[str]:
    """The host of each rank, from the variable with which Habana's scripts name their servers."""
    servers = [name.strip() for name in os.environ.get("MULTI_HLS_IPS", "").split(",") if name.strip()]
    if len(servers) < 2:
        return []
    if world.size % len(servers):
        raise UsageError(f"{world.size} ranks do not divide over the {len(servers)} hosts of MULTI_HLS_IPS")
    ranks_per_server = world.size // len(servers)
    return [servers[rank // ranks_per_server] for rank in range(world.size)]


def _numbered_addresses(hosts: Sequence[str]) -> list[str]:
    """Gives the ranks of each host consecutive ports, which every rank can work out without asking."""
    base_port = _chosen_base_port() or _base_port_of_job()
    addresses = []
    for rank, host in enumerate(hosts):
        local_rank = hosts[:rank].count(host)
        addresses.append(f"{host}:{base_port + local_rank}")
    return addresses


def _chosen_base_port() -> int | None:
    text = os.environ.get(BASE_PORT_VARIABLE)
    if not text:
        return None
    if not text.isdecimal() or not 0 < int(text) < _MAX_BASE_PORT:
        raise UsageError(f"{BASE_PORT_VARIABLE}={text} is not a port number")
    return int(text)


def _base_port_of_job() -> int:
    job = "/".join(os.environ.get(name, "") for name in _JOB_VARIABLES)
    block = zlib.crc32(job.encode()) % _BLOCKS
    return _FIRST_BLOCK_PORT + block * _PORTS_PER_BLOCK


def _exchange_on_this_host(world: World, timeout: float) -> list[str]:
    # Imported here, because the launcher imports this module too, and needs no NumPy.
    import numpy as np

    from tf_examples.distributed.host_group import HostGroup

    group = HostGroup(job_identity(world), world.rank, world.size, timeout)
    ports = group.gather(np.array(free_ports(1)))
    return [f"{LOOPBACK}:{port}" for port in ports]


def _exchange_through_mpi(world: World) -> list[str]:
    base_port = _chosen_base_port()
    port = base_port + world.local_rank if base_port else free_ports(1)[0]
    address = f"{_own_host()}:{port}"

    mpi = import_extra("mpi4py.MPI", "mpi")
    if mpi.COMM_WORLD.size != world.size:
        raise UsageError(
            "mpi4py loaded another MPI than the one that started this job; set MPI4PY_LIBMPI to its libmpi"
        )
    gathered = bytearray(_ADDRESS_BYTES * world.size)
    mpi.COMM_WORLD.Allgather(address.encode().ljust(_ADDRESS_BYTES), gathered)
    mpi.Finalize()
    return gathered.decode().split()


def _own_host() -> str:
    """The name or address by which other hosts reach this one."""
    interface = os.environ.get(INTERFACE_VARIABLE)
    if not interface:
        return socket.gethostname()
    addresses = {}
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family == socket.AF_INET:
                addresses[name] = entry.address
    if interface not in addresses:
        raise UsageError(f"--interface: {socket.gethostname()} has no {interface}; {suggest(interface, addresses)}")
    return addresses[interface]


def _mpirun_pid() -> int:
    """The nearest ancestor that is no rank itself. Ranks may have been started through wrapper scripts."""
    for ancestor in psutil.Process().parents():
        if not _is_mpi_rank(ancestor):
            return ancestor.pid
    return os.getppid()


def _is_mpi_rank(process: psutil.Process) -> bool:
    try:
        env = process.environ()
    except psutil.Error:
        return False
    return "OMPI_COMM_WORLD_RANK" in env or "MPI_LOCALRANKID" in env
