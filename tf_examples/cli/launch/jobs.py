"""Reads the flags that all launchers share, and the command after them, as jobs."""

from __future__ import annotations

import dataclasses
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tf_examples.cli.flags import FlagValues
from tf_examples.cli.launch.flags import parse_pairs
from tf_examples.cli.main import COMMANDS
from tf_examples.distributed.devices import KINDS
from tf_examples.distributed.launch import rank, shell
from tf_examples.distributed.launch.job import PYTHON, Job, flag_value
from tf_examples.distributed.launch.mpirun import MPI_CHOICES
from tf_examples.distributed.launch.volumes import named_run_folder
from tf_examples.errors import UsageError
from tf_examples.files import RUN_STAMP_VARIABLE, run_stamp

MAX_RANKS = 65_536

# Kubernetes allows a name 63 characters, and adds its own endings to the names of a job's pods.
_MAX_NAME_LENGTH = 40
_LOWEST_VALUES = {"max_restarts": 0, "max_requeues": 0, "grace_seconds": 1, "nodes": 1, "ssh_port": 1}


def jobs_from_flags(flags: FlagValues, arguments: Sequence[str]) -> list[Job]:
    """Returns one job for each value of `--np`. `arguments` is what follows `--`."""
    rank_counts = parse_rank_counts(flags.np)
    _check_numbers(flags)
    _check_setup(flags.setup)
    if flags.mpi not in MPI_CHOICES:
        raise UsageError(f"--mpi={flags.mpi} is not one of {', '.join(MPI_CHOICES)}")
    job = Job(
        ranks=rank_counts[0],
        command=program_of(arguments),
        name=_job_name(flags, arguments),
        env=_job_environment(flags),
        cores=flags.cores,
        max_restarts=flags.max_restarts,
        grace_seconds=flags.grace_seconds,
        nodes=flags.nodes,
        exclusive=flags.exclusive,
        setup=flags.setup,
        mpi=flags.mpi,
    )
    if len(rank_counts) == 1:
        return [job]
    return [_part_of_sweep(job, ranks) for ranks in rank_counts]


def parse_rank_counts(text: str | None) -> list[int]:
    """Reads `--np=1,2,4` as `[1, 2, 4]`. A number that is repeated counts once."""
    counts = []
    for word in (text or "").split(","):
        if not word.strip().isdecimal() or not 0 < int(word) <= MAX_RANKS:
            raise UsageError(
                f"--np should be a number of ranks from 1 to {MAX_RANKS}, or several such as 1,2,4; not {text}"
            )
        if int(word) not in counts:
            counts.append(int(word))
    return counts


def program_of(arguments: Sequence[str]) -> list[str]:
    """Returns the full command for one of this package's commands, a Python script or any other program.

    Example:
        program_of(["train", "--model=vit"])  # [PYTHON, "-m", "tf_examples", "train", "--model=vit"]
    """
    words = list(arguments)
    if words[0] == "tf-examples" and len(words) > 1:
        words = words[1:]
    if words[0] in COMMANDS:
        return [PYTHON, "-m", "tf_examples", *words]
    if words[0].endswith(".py"):
        return [PYTHON, *words]
    return words


def _check_numbers(flags: FlagValues) -> None:
    for name, lowest in _LOWEST_VALUES.items():
        value = flags[name].value
        if value is not None and value < lowest:
            raise UsageError(f"--{name} must be at least {lowest}")
    if not re.fullmatch(rf"{rank.EQUAL_SHARE}|{rank.UNBOUND}|[1-9]\d*", flags.cores):
        raise UsageError(f"--cores={flags.cores} should be a number, {rank.EQUAL_SHARE} or {rank.UNBOUND}")
    if flags.cards and not re.fullmatch(r"\d+(,\d+)*", flags.cards):
        raise UsageError(f"--cards={flags.cards} should be numbers, such as 4,5,6,7")


def _check_setup(lines: Sequence[str]) -> None:
    for number, line in enumerate(lines, 1):
        # With -n, bash reads the line and runs nothing.
        reading = subprocess.run(["bash", "-n"], input=shell.setup([line]), capture_output=True, text=True, check=False)
        if reading.returncode:
            # Without the line, which may hold a credential.
            raise UsageError(f"--setup: line {number} is not a complete command of bash")


def _job_name(flags: FlagValues, arguments: Sequence[str]) -> str:
    if flags.name:
        if len(flags.name) > _MAX_NAME_LENGTH or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", flags.name):
            raise UsageError(
                f"--name={flags.name} should be at most {_MAX_NAME_LENGTH} lower-case letters, digits and hyphens"
            )
        return flags.name
    subject = flag_value(arguments, "model") or Path(arguments[0]).stem
    words = re.findall("[a-z0-9]+", subject.lower())
    return "-".join(["tf-examples", *words])[:_MAX_NAME_LENGTH].rstrip("-")


def _job_environment(flags: FlagValues) -> dict[str, str | None]:
    env = parse_pairs(flags.env, "env", r"[A-Za-z_][A-Za-z0-9_]*")
    for name, value in env.items():
        # A pod reads such a variable from a Secret, and not from here.
        if value is None and name not in os.environ and flags.via != "kubernetes":
            raise UsageError(f"--env={name}: that variable is not set here")
    if flags.cards:
        for kind in KINDS.values():
            if kind.visibility_variable:
                env[kind.visibility_variable] = flags.cards
    # The stamp names the default run folder, so that all ranks and all restarts use the same one.
    env.setdefault(RUN_STAMP_VARIABLE, f"{run_stamp()}-{os.getpid()}")
    return env


def _part_of_sweep(job: Job, ranks: int) -> Job:
    """Each size needs a name and a run folder of its own."""
    suffix = f"-np{ranks}"
    command = list(job.command)
    run_folder = named_run_folder(command)
    if run_folder:
        command.append(f"--model_dir={run_folder.rstrip('/')}{suffix}")
    env = {**job.env, RUN_STAMP_VARIABLE: f"{job.env[RUN_STAMP_VARIABLE]}{suffix}"}
    return dataclasses.replace(job, ranks=ranks, name=job.name + suffix, command=command, env=env)
