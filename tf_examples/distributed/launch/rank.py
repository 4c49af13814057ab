"""The first thing each launched rank runs: it checks the job's size, takes its own cores, and becomes the command.

    python -m tf_examples.distributed.launch.rank RANKS CORES COMMAND...

Binding here, and not in mpirun, follows each host's own topology and affinity mask under every launcher.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from tf_examples.distributed.launch.loopback import stop_preloading
from tf_examples.distributed.topology import BOUND_VARIABLE, allowed_cpus, cores_for_rank, physical_cores, share_cores
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError

# CORES is a number for each rank, or one of these.
EQUAL_SHARE = "auto"
UNBOUND = "none"

# With this set, a rank takes its place on the host and then runs as a job of its own.
ALONE_VARIABLE = "TF_EXAMPLES_ALONE"

_SHIELD = "\\"
# mpirun acts on these wherever they stand on its command line.
_MPIRUN_WORDS = {"", ":", "mca", "gmca", "am", "tune", "app"}


def wrapped(python: str, ranks: int, cores: str, command: Sequence[str]) -> list[str]:
    shielded = [_SHIELD + word if word.lstrip("-") in _MPIRUN_WORDS or word[0] == _SHIELD else word for word in command]
    return [python, "-m", "tf_examples.distributed.launch.rank", str(ranks), cores, *shielded]


def own_cpus(local_rank: int, local_size: int, cores: str) -> list[int] | None:
    """None when there are too few cores to give each rank its own."""
    available = physical_cores(allowed_cpus())
    if cores != EQUAL_SHARE:
        available = available[: int(cores) * local_size]
    shares = share_cores(available, local_size)
    return shares[local_rank] if shares else None


def main(arguments: Sequence[str]) -> None:
    ranks, cores, *command = arguments
    world = discover()
    if world.size != int(ranks):
        raise UsageError(f"the job should have {ranks} ranks, and its launcher started {world.size}")
    cpus = None if cores == UNBOUND else own_cpus(world.local_rank, world.local_size, cores)
    if cpus and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cpus)
        os.environ[BOUND_VARIABLE] = "1"
    os.environ.setdefault("OMP_NUM_THREADS", str(cores_for_rank(world)))
    stop_preloading()
    if os.environ.get(ALONE_VARIABLE):
        del os.environ["TF_CONFIG"]
    command = [word.removeprefix(_SHIELD) for word in command]
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from error


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except UsageError as failure:
        print(f"error: {failure}", file=sys.stderr)
        sys.exit(failure.exit_status)
