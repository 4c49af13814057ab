"""The flags of `launch`, and which launcher each one belongs to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from tf_examples.cli.flags import FlagValues, add_flag
from tf_examples.distributed.launch.kubernetes import DEFAULT_SECRET
from tf_examples.errors import UsageError, suggest

LAUNCHERS = ("local", "mpirun", "slurm", "kubernetes")


class _Flag(NamedTuple):
    name: str
    # `list` makes a flag that may be repeated.
    kind: type
    default: object
    help: str


# The flags, under the launchers that they apply to.
_FLAGS: dict[tuple[str, ...], list[_Flag]] = {
    LAUNCHERS: [
        _Flag("np", str, None, "The number of ranks. Several, such as 1,2,4,8, make a sweep."),
        _Flag(
            "via", str, None, "local, mpirun, slurm or kubernetes. Default: mpirun for hosts or Horovod, else local."
        ),
        _Flag("dry_run", bool, False, "Print the command, script or manifest, and start nothing."),
        _Flag("check", bool, True, "Check the command's flags and recipe first. --nocheck leaves that to the ranks."),
        _Flag("max_restarts", int, 0, "Resume this many times after a crash."),
        _Flag("grace_seconds", int, 120, "Time to save between a request to stop and the kill."),
        _Flag("env", list, [], "NAME=VALUE for the ranks, or NAME to pass on its value unseen. Repeatable."),
        _Flag("cores", str, "auto", "Cores to bind each rank to: a number, auto (equal shares) or none."),
    ],
    ("local", "mpirun"): [
        _Flag("cards", str, None, "The cards this job may use on each host, such as 4,5,6,7."),
    ],
    ("mpirun",): [
        _Flag("hosts", str, None, "HOST[:SLOTS],..."),
        _Flag("hostfile", str, None, "A file with a host on each line."),
        _Flag("interface", str, None, "The network interface between hosts."),
        _Flag("ssh_option", list, [], "NAME=VALUE for ssh, such as IdentityFile=/keys/cluster. Repeatable."),
    ],
    ("mpirun", "slurm", "kubernetes"): [
        _Flag("mpi", str, "auto", "openmpi4, openmpi5, openmpi (either), intel, or auto to detect it."),
    ],
    ("mpirun", "kubernetes"): [
        _Flag("ssh_port", int, None, "The port of sshd on the other hosts."),
    ],
    ("slurm", "kubernetes"): [
        _Flag("nodes", int, 1, "The number of nodes."),
        _Flag("name", str, None, "The job's name. Default: from the model."),
        _Flag("exclusive", bool, False, "Reserve whole nodes, as timings need."),
        _Flag("setup", list, [], "A line of bash to run first, such as 'module load cuda'. Repeatable."),
        _Flag("device_resource", str, None, "The cluster's name for a card. Default: from the command's --device."),
        _Flag("image", str, None, "The container image."),
        _Flag("volume", list, [], "/NODE/PATH:/MOUNT, or a pod's CLAIM:/MOUNT, with :ro for read-only. Repeatable."),
        _Flag("throwaway", bool, False, "Allow a run folder that is on no volume, and so ends with the container."),
    ],
    ("slurm",): [
        _Flag("sbatch", list, [], "A further sbatch option, such as partition=gpu or time=24:00:00. Repeatable."),
        _Flag("max_requeues", int, 0, "Go back into the queue and resume this many times at the time limit."),
        _Flag("container", str, None, "What runs --image: apptainer or pyxis. Default: from .sif or .sqsh."),
    ],
    ("kubernetes",): [
        _Flag("cpu", str, None, "CPUs for each pod."),
        _Flag("memory", str, None, "Memory for each pod, such as 64Gi."),
        _Flag("hugepages", str, None, "Memory in 2 MiB pages for each pod, such as 8Gi."),
        _Flag("node_selector", list, [], "LABEL=VALUE. Repeatable."),
        _Flag("namespace", str, None, "The namespace."),
        _Flag("service_account", str, None, "The pods' service account."),
        _Flag("pull_secret", str, None, "The secret that pulls the image."),
        _Flag("secret", str, DEFAULT_SECRET, "The Secret that holds the variables of --env=NAME."),
        _Flag("workdir", str, None, "The working folder in the pod, under which runs/ is made."),
    ],
}


def define_launch_flags(flags: FlagValues) -> None:
    """Adds every flag. The help of one that is not for all launchers starts with those that it is for."""
    for launchers, group in _FLAGS.items():
        prefix = "" if launchers == LAUNCHERS else f"({', '.join(launchers)}) "
        for flag in group:
            add_flag(flags, flag.name, flag.kind, flag.default, prefix + flag.help)


def choose_launcher(flags: FlagValues, needs_mpi: bool) -> str:
    """Returns one of `LAUNCHERS`, and refuses any flag that this launcher would not use."""
    default = "mpirun" if flags.hosts or flags.hostfile or needs_mpi else "local"
    launcher = flags.via or default
    if launcher not in LAUNCHERS:
        raise UsageError(f"--via={launcher}: {suggest(launcher, LAUNCHERS)}")
    for launchers, group in _FLAGS.items():
        for flag in group:
            if flags[flag.name].present and launcher not in launchers:
                raise UsageError(f"--{flag.name} is for --via={' or '.join(launchers)}, not {launcher}")
    return launcher


def parse_pairs(pairs: Sequence[str], flag: str, name_pattern: str) -> dict[str, str | None]:
    """Reads the `NAME=VALUE` items of a repeated flag. A bare `NAME` gets the value None."""
    parsed: dict[str, str | None] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not re.fullmatch(name_pattern, name):
            # Without the value, which may be a credential.
            raise UsageError(f"--{flag}: {name!r} is not a valid name")
        parsed[name] = value if equals else None
    return parsed
