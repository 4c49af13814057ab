"""Gives every rank an address, so that multi-worker training needs no TF_CONFIG from the user."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import tempfile
import time
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from tf_examples.distributed.world import World
from tf_examples.errors import RunError, UsageError, import_extra, suggest
from tf_examples.files import write_text

LOOPBACK = "127.0.0.1"
INTERFACE_VARIABLE = "TF_EXAMPLES_INTERFACE"
BASE_PORT_VARIABLE = "TF_EXAMPLES_BASE_PORT"

# Set to 1, it lets a job on one host use TensorFlow's server, which listens on every interface.
OPEN_PORTS_VARIABLE = "TF_EXAMPLES_OPEN_PORTS"

_reserved: list[socket.socket] = []


def tf_config(addresses: Sequence[str], rank: int) -> str:
    return json.dumps({"cluster": {"worker": list(addresses)}, "task": {"type": "worker", "index": rank}})


def has_tf_config() -> bool:
    """Whether TF_CONFIG describes a cluster."""
    return os.environ.get("TF_CONFIG", "").strip() not in ("", "{}")


def open_ports_allowed(env: Mapping[str, str] = os.environ) -> bool:
    """Whether the user lets a job on one host listen on every interface."""
    value = env.get(OPEN_PORTS_VARIABLE) or "0"
    if value not in ("0", "1"):
        raise UsageError(f"{OPEN_PORTS_VARIABLE}={value} should be 0 or 1")
    return value == "1"


def job_identity(world: World) -> str:
    """A text that the ranks of a job on one host all know, and that no other job on the host has."""
    if has_tf_config():
        return json.dumps(json.loads(os.environ["TF_CONFIG"])["cluster"], sort_keys=True)
    if world.launcher == "slurm":
        return f"slurm {os.environ.get('SLURM_JOB_ID')} {os.environ.get('SLURM_STEP_ID')}"
    launcher = _launcher_process()
    return f"mpirun {launcher.pid}"


def free_ports(count: int) -> list[int]:
    """Ports that no other job is handed while this process lives, though a server may still listen on them."""
    sockets = [socket.socket() for _ in range(count)]
    for holder in sockets:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
    _reserved.extend(sockets)
    return [holder.getsockname()[1] for holder in sockets]


def worker_addresses(world: World, timeout: float) -> list[str]:
    """`host:port` of every rank, in rank order."""
    if hosts := world.hosts or _habana_hosts(world):
        return fixed_addresses([LOOPBACK] * world.size if world.on_one_host else hosts, _base_port())
    if world.on_one_host:
        return _exchange_through_files(world, f"{LOOPBACK}:{_own_port()}", timeout)
    return _exchange_through_mpi(f"{_own_host()}:{_own_port(world.local_rank)}", world)


def fixed_addresses(hosts: Sequence[str], base_port: int) -> list[str]:
    return [f"{host}:{base_port + hosts[:rank].count(host)}" for rank, host in enumerate(hosts)]


def _habana_hosts(world: World) -> tuple[str, ...]:
    hosts = [host.strip() for host in os.environ.get("MULTI_HLS_IPS", "").split(",") if host.strip()]
    if len(hosts) < 2:
        return ()
    if world.size % len(hosts):
        raise UsageError(f"{world.size} ranks do not divide over the {len(hosts)} hosts of MULTI_HLS_IPS")
    return tuple(host for host in hosts for _ in range(world.size // len(hosts)))


def _chosen_base_port() -> int | None:
    text = os.environ.get(BASE_PORT_VARIABLE)
    if text and not (text.isdecimal() and 0 < int(text) < 65000):
        raise UsageError(f"{BASE_PORT_VARIABLE}={text} is not a port number")
    return int(text) if text else None


def _base_port() -> int:
    """Below the range that the kernel hands out, and different for each job."""
    job = [os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "PMI_KVSNAME")]
    return _chosen_base_port() or 10_000 + zlib.crc32("/".join(job).encode()) % 340 * 64


def _own_port(local_rank: int | None = None) -> int:
    base = _chosen_base_port()
    return free_ports(1)[0] if base is None or local_rank is None else base + local_rank


def _own_host() -> str:
    interface = os.environ.get(INTERFACE_VARIABLE)
    if not interface:
        return socket.gethostname()
    addresses = {
        name: entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET
    }
    if interface not in addresses:
        raise UsageError(f"--interface: {socket.gethostname()} has no {interface}; {suggest(interface, addresses)}")
    return addresses[interface]


def _launcher_process() -> psutil.Process:
    """The nearest ancestor that is no rank itself. Ranks may have been started through wrapper scripts."""
    for process in psutil.Process().parents():
        with contextlib.suppress(psutil.Error):
            if {"OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"} & process.environ().keys():
                continue
        return process
    return psutil.Process(os.getppid())


def _exchange_through_files(world: World, address: str, timeout: float) -> list[str]:
    launcher = _launcher_process()
    # Open MPI removes its own folder when the job ends.
    root = os.environ.get("PMIX_SERVER_TMPDIR") or tempfile.gettempdir()
    folder = Path(root, f"tf-examples-{os.getuid()}-{launcher.pid}-{launcher.create_time():.0f}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise RunError(f"{folder} belongs to another user")
    # One mpirun may run several jobs in a row, through a script. The files that are there count them.
    turn = len(list(folder.glob(f"{world.rank}.*")))
    files = [folder / f"{rank}.{turn}" for rank in range(world.size)]
    write_text(files[world.rank], address)
    deadline = time.monotonic() + timeout
    while missing := [str(rank) for rank, file in enumerate(files) if not file.exists()]:
        if time.monotonic() > deadline:
            raise RunError(f"rank {', '.join(missing)} did not arrive within {timeout:g} s (--connect_timeout)")
        time.sleep(0.02)
    return [file.read_text() for file in files]


def _exchange_through_mpi(address: str, world: World) -> list[str]:
    mpi = import_extra("mpi4py.MPI", "mpi")
    if mpi.COMM_WORLD.size != world.size:
        raise UsageError(
            "mpi4py loaded another MPI than the one that started this job; set MPI4PY_LIBMPI to its libmpi"
        )
    width = 320
    gathered = bytearray(width * world.size)
    mpi.COMM_WORLD.Allgather(address.encode().ljust(width), gathered)
    mpi.Finalize()
    return gathered.decode().split()
