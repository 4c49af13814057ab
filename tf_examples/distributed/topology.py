"""The processor cores that this process may really use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterable
from pathlib import Path

import psutil

from tf_examples.distributed.world import World

# Set by a launcher that gave each rank cores of its own.
BOUND_VARIABLE = "TF_EXAMPLES_BOUND"

_CPU_FOLDER = Path("/sys/devices/system/cpu")
_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")


def allowed_cpus(pid: int = 0) -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(pid)
    return set(range(os.cpu_count() or 1))


def physical_cores(cpus: Iterable[int], folder: Path = _CPU_FOLDER) -> list[list[int]]:
    """`cpus` grouped into cores, socket by socket."""
    cores: dict[tuple[int, int], list[int]] = {}
    for cpu in sorted(cpus):
        try:
            socket, core = (
                int((folder / f"cpu{cpu}/topology/{name}").read_text()) for name in ("physical_package_id", "core_id")
            )
        except (OSError, ValueError):
            socket, core = -1, cpu
        cores.setdefault((socket, core), []).append(cpu)
    return [cores[key] for key in sorted(cores, key=lambda key: (key[0], cores[key]))]


def share_cores(cores: list[list[int]], ranks: int) -> list[list[int]] | None:
    """The CPUs of each rank: equal runs of neighbouring cores. None when there are more ranks than cores."""
    each = len(cores) // ranks
    if not each:
        return None
    return [[cpu for core in cores[rank * each : (rank + 1) * each] for cpu in core] for rank in range(ranks)]


def container_quota(file: Path = _QUOTA_FILE) -> int | None:
    """A container's CPU limit, which the affinity mask does not show."""
    with contextlib.suppress(OSError, ValueError):
        quota, period = file.read_text().split()
        return math.ceil(int(quota) / int(period))
    return None


def free_memory(cgroup: Path = _QUOTA_FILE.parent) -> int:
    """The bytes left on the host, or in this container if that is less."""
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):
        # The page cache gives way, so only anonymous memory counts. That is the first figure.
        used = int((cgroup / "memory.stat").read_text().split()[1])
        return min(free, int((cgroup / "memory.max").read_text()) - used)
    return free


def cores_for_rank(world: World) -> int:
    """How many threads this rank can keep busy without taking time from its neighbours."""
    mine = allowed_cpus()
    count = len(physical_cores(mine))
    total = len(physical_cores(range(os.cpu_count() or 1)))
    with contextlib.suppress(OSError):
        if allowed_cpus(os.getppid()) == mine and not os.environ.get(BOUND_VARIABLE):
            total = count  # not bound: every rank has the launcher's mask
    return max(1, min(count, min(total, container_quota() or total) // world.local_size))


def processor_features() -> set[str]:
    """The instruction-set flags of this processor, where the system lists them."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(("flags", "Features")):
                return set(line.partition(":")[2].split())
    return set()
