"""The ways launchers write lists of hosts."""

from __future__ import annotations

import itertools
import math
import re
from pathlib import Path

from tf_examples.errors import UsageError
from tf_examples.files import read_text

MAX_HOSTS = 100_000
_HOST = re.compile(r"[A-Za-z0-9_][\w.@-]*")


def expand_node_list(text: str) -> list[str]:
    """Slurm's `n[01-03,07],login` as one name per node."""
    name = r"(?:[\w.-]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])+"
    if not re.fullmatch(f"{name}(?:,{name})*", text):
        raise UsageError(f"cannot read the Slurm node list {text!r}")
    nodes: list[str] = []
    for pattern in re.findall(name, text):
        pieces = [_ranges(part[1:-1]) if part[:1] == "[" else [part] for part in re.split(r"(\[.*?\])", pattern)]
        _check_count(len(nodes) + math.prod(map(len, pieces)))
        nodes.extend("".join(parts) for parts in itertools.product(*pieces))
    return nodes


def expand_task_counts(text: str) -> list[int]:
    """Slurm's `2(x3),1` as [2, 2, 2, 1]."""
    counts: list[int] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"(\d+)(?:\(x(\d+)\))?", part)):
            raise UsageError(f"cannot read Slurm's tasks per node {text!r}")
        _check_count(len(counts) + int(match[2] or 1))
        counts += [int(match[1])] * int(match[2] or 1)
    return counts


def parse_hosts(text: str) -> dict[str, int | None]:
    """`a:8,b:8` or `a,b` as host -> slots."""
    return _collect([(entry.strip(), "--hosts") for entry in text.split(",") if entry.strip()], "--hosts")


def read_hostfile(path: Path) -> dict[str, int | None]:
    """Open MPI's `host slots=8` lines, Intel MPI's `host:8` lines, or one line per rank."""
    lines = [line.partition("#")[0].strip() for line in read_text(path).split("\n")]
    return _collect([(line, f"{path}, line {number}") for number, line in enumerate(lines, 1) if line], str(path))


def _collect(entries: list[tuple[str, str]], origin: str) -> dict[str, int | None]:
    hosts: dict[str, int | None] = {}
    for entry, where in entries:
        slots = r"(?:(?:\s*:\s*|\s+slots\s*=\s*)([1-9]\d*))?(?:\s+max[_-]slots\s*=\s*\d+)?"
        if not (match := re.fullmatch(f"({_HOST.pattern}){slots}", entry, re.IGNORECASE)):
            raise UsageError(f"{where}: expected HOST, HOST:SLOTS or `HOST slots=SLOTS`, not {entry!r}")
        host, count = match[1], int(match[2]) if match[2] else None
        hosts[host] = (hosts[host] or 1) + (count or 1) if host in hosts else count
    if not hosts:
        raise UsageError(f"{origin} names no host")
    return hosts


def _ranges(text: str) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        span = range(int(first), int(last or first) + 1)
        _check_count(len(numbers) + span.stop - span.start)
        numbers += [str(number).zfill(len(first)) for number in span]
    return numbers


def _check_count(count: int) -> None:
    if count > MAX_HOSTS:
        raise UsageError(f"the node list is longer than the limit of {MAX_HOSTS:,}")
