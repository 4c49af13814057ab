"""The first thing that each launched rank runs. It checks the job's size, takes its cores, and becomes the command.

    python -m tf_examples.distributed.launch.rank RANKS CORES COMMAND...

Binding here, and not in mpirun, follows each host's own topology and affinity mask under every launcher.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence

from tf_examples.distributed import topology
from tf_examples.distributed.launch.loopback import stop_preloading
from tf_examples.distributed.world import World, discover
from tf_examples.errors import UsageError

# CORES is a number for each rank, or one of these.
EQUAL_SHARE = "auto"
UNBOUND = "none"

# With this set, a rank takes its place on the host and then runs as a job of its own.
ALONE_VARIABLE = "TF_EXAMPLES_ALONE"

# mpirun acts on these words wherever they stand on its command line, with or without dashes. So they travel escaped.
_MPIRUN_WORDS = re.compile(r"-*(|:|\w*mca|am|tune|app|map-by|bind-to|rank-by)")
_ESCAPE = "\\"


def wrap(python: str, ranks: int, cores: str, command: Sequence[str]) -> list[str]:
    """Returns the command line that runs `command` through this module."""
    escaped = [_escape(word) for word in command]
    return [python, "-m", "tf_examples.distributed.launch.rank", str(ranks), cores, *escaped]


def main(arguments: Sequence[str]) -> None:
    """Takes the arguments that `wrap` wrote, and does not return."""
    ranks, cores, *escaped = arguments
    world = discover()
    if world.size != int(ranks):
        raise UsageError(f"the job should have {ranks} ranks, and its launcher started {world.size}")
    if cores != UNBOUND and sys.platform == "linux":
        _bind_to_cores(world, cores)
    os.environ.setdefault("OMP_NUM_THREADS", str(topology.cores_for_rank(world)))
    stop_preloading()
    if os.environ.get(ALONE_VARIABLE):
        del os.environ["TF_CONFIG"]

    command = [word.removeprefix(_ESCAPE) for word in escaped]
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from error


def _escape(word: str) -> str:
    needs_escape = _MPIRUN_WORDS.fullmatch(word) or word.startswith(_ESCAPE)
    return _ESCAPE + word if needs_escape else word


def _bind_to_cores(world: World, cores: str) -> None:
    """Leaves the rank unbound when there are too few cores to give each rank its own."""
    available = topology.physical_cores(topology.allowed_cpus())
    if cores != EQUAL_SHARE:
        available = available[: int(cores) * world.local_size]
    shares = topology.share_cores(available, world.local_size)
    if shares:
        os.sched_setaffinity(0, shares[world.local_rank])
        os.environ[topology.BOUND_VARIABLE] = "1"


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except UsageError as failure:
        print(f"error: {failure}", file=sys.stderr)
        sys.exit(failure.exit_status)
