"""Reads the lists of hosts that Slurm and MPI write."""

from __future__ import annotations

import itertools
import math
import re
from pathlib import Path

from tf_examples.errors import UsageError
from tf_examples.files import read_text

MAX_HOSTS = 100_000

# Slurm writes a group of nodes as a name with ranges of numbers in brackets, such as `rack[1-2]n[01-03,07]`.
_RANGE = r"\d+(?:-\d+)?"
_NODE_GROUP = rf"(?:[\w.-]|\[{_RANGE}(?:,{_RANGE})*\])+"
_TASK_COUNT = re.compile(r"(?P<tasks>\d+)(?:\(x(?P<nodes>\d+)\))?")
_HOST_ENTRY = re.compile(
    r"""
    (?P<host>[A-Za-z0-9_][\w.@-]*)                       # ssh would take a leading hyphen for an option
    (?: (?:\s*:\s* | \s+slots\s*=\s*) (?P<slots>[1-9]\d*) )?
    (?: \s+max[_-]slots\s*=\s*\d+ )?
    """,
    re.IGNORECASE | re.VERBOSE,
)


def expand_node_list(text: str) -> list[str]:
    """Turns Slurm's `n[01-02],login` into `["n01", "n02", "login"]`."""
    if not re.fullmatch(f"{_NODE_GROUP}(?:,{_NODE_GROUP})*", text):
        raise UsageError(f"cannot read the Slurm node list {text!r}")
    nodes: list[str] = []
    for group in re.findall(_NODE_GROUP, text):
        choices = [_expand_part(part) for part in re.split(r"(\[.*?\])", group)]
        _check_count(len(nodes) + math.prod(len(choice) for choice in choices))
        nodes += ["".join(parts) for parts in itertools.product(*choices)]
    return nodes


def expand_task_counts(text: str) -> list[int]:
    """Turns Slurm's tasks per node, such as `2(x3),1`, into `[2, 2, 2, 1]`."""
    counts: list[int] = []
    for part in text.split(","):
        match = _TASK_COUNT.fullmatch(part)
        if not match:
            raise UsageError(f"cannot read Slurm's tasks per node {text!r}")
        nodes = int(match["nodes"] or 1)
        _check_count(len(counts) + nodes)
        counts += [int(match["tasks"])] * nodes
    return counts


def parse_hosts(text: str) -> dict[str, int | None]:
    """Reads `--hosts=a:8,b` as each host's number of slots: `{"a": 8, "b": None}`."""
    hosts: dict[str, int | None] = {}
    for entry in text.split(","):
        _add_host(hosts, entry.strip(), where="--hosts")
    if not hosts:
        raise UsageError("--hosts names no host")
    return hosts


def read_hostfile(path: Path) -> dict[str, int | None]:
    """Reads Open MPI's `host slots=8` lines, Intel MPI's `host:8` lines, or one line for each rank."""
    hosts: dict[str, int | None] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        entry, _, _comment = line.partition("#")
        _add_host(hosts, entry.strip(), where=f"{path}, line {number}")
    if not hosts:
        raise UsageError(f"{path} names no host")
    return hosts


def _add_host(hosts: dict[str, int | None], entry: str, where: str) -> None:
    if not entry:
        return
    match = _HOST_ENTRY.fullmatch(entry)
    if not match:
        raise UsageError(f"{where}: expected HOST, HOST:SLOTS or `HOST slots=SLOTS`, not {entry!r}")
    host = match["host"]
    slots = int(match["slots"]) if match["slots"] else None
    if host in hosts:
        # A host that is named again gets the slots of both entries, and an entry without slots counts as one.
        slots = (hosts[host] or 1) + (slots or 1)
    hosts[host] = slots


def _expand_part(part: str) -> list[str]:
    """Turns `[08-10]` into `["08", "09", "10"]`. Text outside brackets stands for itself."""
    if not part.startswith("["):
        return [part]
    numbers: list[str] = []
    for span in part.strip("[]").split(","):
        first, _, last = span.partition("-")
        start = int(first)
        stop = int(last or first) + 1
        _check_count(len(numbers) + stop - start)
        numbers += [str(number).zfill(len(first)) for number in range(start, stop)]
    return numbers


def _check_count(count: int) -> None:
    if count > MAX_HOSTS:
        raise UsageError(f"the node list is longer than the limit of {MAX_HOSTS:,}")
