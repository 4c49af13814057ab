"""What `launch` was asked to start, whichever launcher does it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tf_examples.distributed.launch import rank
from tf_examples.errors import UsageError

# Launchers replace this first word of a command with the Python of the place where it runs.
PYTHON = "{python}"


@dataclass(frozen=True)
class Job:
    ranks: int
    command: Sequence[str]
    name: str = "tf-examples"
    # Name -> value, or None to pass on the launcher's own value.
    env: Mapping[str, str | None] = field(default_factory=dict)
    # See `rank`.
    cores: str = rank.EQUAL_SHARE
    max_restarts: int = 0
    # Seconds between a request to stop and the kill.
    grace_seconds: int = 120
    nodes: int = 1

    def rank_command(self, python: str, cores: str | None = None) -> list[str]:
        program = [python if self.command[0] == PYTHON else self.command[0], *self.command[1:]]
        return rank.wrapped(python, self.ranks, cores or self.cores, program)

    @property
    def ranks_per_node(self) -> int:
        if self.ranks % self.nodes:
            raise UsageError(f"--np={self.ranks} does not divide over --nodes={self.nodes}")
        return self.ranks // self.nodes

    @property
    def asks_for_horovod(self) -> bool:
        return str(flag_value(self.command, "strategy")).lower() == "horovod" or "--use_horovod" in self.command


def flag_value(command: Sequence[str], *names: str) -> str | None:
    """The last value that `command` gives an absl flag, under any of its names."""
    value = None
    for word, following in zip(command, [*command[1:], None], strict=False):
        if match := re.fullmatch(f"--?(?:{'|'.join(names)})(?:=(.*))?", word, re.DOTALL):
            value = following if match[1] is None else match[1]
    return value


def parse_pairs(pairs: Sequence[str], flag: str, name_pattern: str) -> dict[str, str | None]:
    parsed: dict[str, str | None] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not re.fullmatch(name_pattern, name):
            raise UsageError(f"--{flag}={pair}: {name!r} is not a valid name")
        parsed[name] = value if equals else None
    return parsed
