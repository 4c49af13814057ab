"""What `launch` was asked to start, whichever launcher does it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tf_examples.distributed.launch import rank
from tf_examples.errors import Stopped, UsageError

# Launchers replace this first word of a command with the Python of the place where it runs.
PYTHON = "{python}"
# The Python of a container, or of the environment that a job's set-up activates.
PYTHON_ON_PATH = "python3"

# After these exit statuses a job is not restarted: it is done, trying again would not help, or it was asked to stop.
FINAL_STATUSES = (0, UsageError.exit_status, Stopped.exit_status)


@dataclass(frozen=True)
class Job:
    """A command, and how to run its ranks.

    Attributes:
        ranks: The number of processes.
        command: What each of them runs. It may start with `PYTHON`.
        name: The job's name in Slurm or Kubernetes.
        env: Variables for the ranks. A value of None passes a variable by name, so that its value is never written.
        cores: The cores to bind each rank to: a number, `rank.EQUAL_SHARE` or `rank.UNBOUND`.
        max_restarts: How often to start the ranks again after a crash.
        grace_seconds: The time between a request to stop and the kill.
        nodes: The number of hosts to ask Slurm or Kubernetes for.
        exclusive: Whether no other job may use those hosts.
        setup: Lines of bash that Slurm or Kubernetes runs before the ranks.
        mpi: The value of `--mpi`.
        device: The kind of device that the command names, or "auto".
        devices_per_rank: How many of them each rank uses.
        uses_horovod: Whether the command's flags ask for Horovod in any of their spellings.
    """

    ranks: int
    command: Sequence[str]
    name: str = "tf-examples"
    env: Mapping[str, str | None] = field(default_factory=dict)
    cores: str = rank.EQUAL_SHARE
    max_restarts: int = 0
    grace_seconds: int = 120
    nodes: int = 1
    exclusive: bool = False
    setup: Sequence[str] = ()
    mpi: str = "auto"
    device: str = "auto"
    devices_per_rank: int = 1
    uses_horovod: bool = False

    def command_for(self, python: str) -> list[str]:
        """Returns the command, with `python` as the interpreter at the place where it runs."""
        program, *arguments = self.command
        return [python if program == PYTHON else program, *arguments]

    def rank_command(self, python: str, cores: str | None = None) -> list[str]:
        """Returns what a launcher starts for each rank: `rank.py`, which then becomes the command.

        Args:
            python: The interpreter at the place where the rank runs.
            cores: Replaces the job's own `cores`.
        """
        return rank.wrap(python, self.ranks, cores or self.cores, self.command_for(python))

    @property
    def env_values(self) -> dict[str, str]:
        """The variables that were given with a value."""
        return {name: value for name, value in self.env.items() if value is not None}

    @property
    def env_by_name(self) -> list[str]:
        """The variables that were given by name alone. They may be credentials."""
        return [name for name, value in self.env.items() if value is None]

    @property
    def ranks_per_node(self) -> int:
        """The ranks on each node, which must be the same on all."""
        if self.ranks % self.nodes:
            raise UsageError(f"--np={self.ranks} does not divide over --nodes={self.nodes}")
        return self.ranks // self.nodes

    @property
    def needs_cards(self) -> bool:
        """Whether the command names a kind of accelerator."""
        return self.device not in ("auto", "cpu")

    @property
    def cards_per_node(self) -> int:
        """How many cards the ranks of one node use, if they use any."""
        return self.ranks_per_node * self.devices_per_rank

    @property
    def needs_mpi(self) -> bool:
        """Whether the ranks join through Horovod, which needs an MPI launcher. On XPUs they have no other way."""
        strategy = flag_value(self.command, "strategy") or ""
        return self.uses_horovod or strategy.lower() == "horovod" or (self.device == "xpu" and self.ranks > 1)


@dataclass(frozen=True)
class Process:
    """A process to start on this host, with the variables to add to its environment."""

    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)


def flag_value(command: Sequence[str], *names: str) -> str | None:
    """Returns the last value that `command` gives a flag under any of its names, as absl would read it.

    Example:
        flag_value(["train", "--model=vit", "-model", "resnet"], "model")  # "resnet"
    """
    spellings = [f"-{name}" for name in names] + [f"--{name}" for name in names]
    found = None
    for word, next_word in itertools.zip_longest(command, command[1:]):
        flag, equals, value = word.partition("=")
        if flag in spellings:
            found = value if equals else next_word
    return found
