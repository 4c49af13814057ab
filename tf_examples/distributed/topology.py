"""The processor cores and the memory that this process may really use.

A "CPU" here is what the system numbers: one hardware thread. A core is a list of the CPUs that share it.
"""

from __future__ import annotations

import functools
import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

from tf_examples.distributed.world import World

# Set by a launcher that gave each rank cores of its own.
BOUND_VARIABLE = "TF_EXAMPLES_BOUND"

_CPU_FOLDER = Path("/sys/devices/system/cpu")
_CGROUP_FOLDER = Path("/sys/fs/cgroup")
_UNKNOWN_SOCKET = -1


def allowed_cpus(pid: int = 0) -> set[int]:
    """Returns the CPUs on which a process may run. The default is this process."""
    if sys.platform == "linux":
        return os.sched_getaffinity(pid)
    return set(range(os.cpu_count() or 1))


def physical_cores(cpus: Iterable[int], folder: Path = _CPU_FOLDER) -> list[list[int]]:
    """Groups `cpus` into cores, socket by socket. `folder` is where the system describes them."""
    sockets: dict[int, dict[int, list[int]]] = {}
    for cpu in sorted(cpus):
        socket, core = _socket_and_core(cpu, folder)
        sockets.setdefault(socket, {}).setdefault(core, []).append(cpu)
    cores: list[list[int]] = []
    for socket in sorted(sockets):
        cores += sockets[socket].values()
    return cores


def share_cores(cores: list[list[int]], ranks: int) -> list[list[int]] | None:
    """Returns the CPUs of each rank, as equal runs of neighbouring cores. None if there are more ranks than cores."""
    cores_each = len(cores) // ranks
    if cores_each == 0:
        return None
    shares: list[list[int]] = [[] for _ in range(ranks)]
    for position, core in enumerate(cores[: cores_each * ranks]):
        shares[position // cores_each] += core
    return shares


def cores_for_rank(world: World) -> int:
    """Returns how many threads this rank can keep busy without taking time from the other ranks of its host."""
    own_cores = len(physical_cores(allowed_cpus()))
    host_cores = own_cores if _shares_launchers_cpus() else len(physical_cores(range(os.cpu_count() or 1)))
    usable_cores = min(host_cores, container_quota() or host_cores)
    fair_share = usable_cores // world.local_size
    return max(1, min(own_cores, fair_share))


def container_quota(file: Path = _CGROUP_FOLDER / "cpu.max") -> int | None:
    """Returns a container's limit in whole CPUs, which the affinity mask does not show. None if there is no limit."""
    try:
        quota, period = file.read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):
        return None


def free_memory(cgroup: Path = _CGROUP_FOLDER) -> int:
    """Returns the bytes that are left on the host, or in this container if that is less."""
    free_on_host = psutil.virtual_memory().available
    try:
        limit = int((cgroup / "memory.max").read_text())
        # The page cache gives way, so only anonymous memory counts. That is the file's first figure.
        used = int((cgroup / "memory.stat").read_text().split()[1])
    except (OSError, ValueError):
        return free_on_host
    return min(free_on_host, limit - used)


@functools.cache
def processor_features() -> set[str]:
    """Returns this processor's instruction-set flags, such as `avx2`. Empty where the system does not list them."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return set()
    for line in lines:
        label, _, features = line.partition(":")
        if label.startswith(("flags", "Features")):
            return set(features.split())
    return set()


def has_bfloat16_instructions() -> bool:
    """Returns whether this is an x86 processor that multiplies bfloat16 numbers itself, with AVX-512 BF16 or AMX."""
    return bool({"avx512_bf16", "amx_bf16"} & processor_features())


def _socket_and_core(cpu: int, folder: Path) -> tuple[int, int]:
    topology = folder / f"cpu{cpu}" / "topology"
    try:
        socket = int((topology / "physical_package_id").read_text())
        core = int((topology / "core_id").read_text())
    except (OSError, ValueError):
        return _UNKNOWN_SOCKET, cpu
    return socket, core


def _shares_launchers_cpus() -> bool:
    """Whether nobody bound this rank, so that all ranks of the host compete for the same CPUs."""
    if os.environ.get(BOUND_VARIABLE):
        return False
    try:
        return allowed_cpus(os.getppid()) == allowed_cpus()
    except OSError:
        return False
