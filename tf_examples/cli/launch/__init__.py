"""tf-examples launch: turns the flags into jobs, and hands them to the chosen launcher."""

from __future__ import annotations

import functools
import re
import shutil
import subprocess
from pathlib import Path

from tf_examples.cli.flags import FlagValues
from tf_examples.cli.launch.batch_scripts import scripts_from_flags
from tf_examples.cli.launch.checks import check_command, with_needs
from tf_examples.cli.launch.flags import choose_launcher, define_launch_flags
from tf_examples.cli.launch.jobs import jobs_from_flags
from tf_examples.cli.launch.manifests import manifests_from_flags
from tf_examples.cli.main import COMMANDS
from tf_examples.console import say
from tf_examples.distributed.hostlists import parse_hosts, read_hostfile
from tf_examples.distributed.launch import evictions, shell
from tf_examples.distributed.launch.job import PYTHON, Job, Process
from tf_examples.distributed.launch.local import local_processes
from tf_examples.distributed.launch.mpirun import Network, mpirun_process, place_ranks
from tf_examples.distributed.launch.slurm import Allocation
from tf_examples.distributed.launch.supervisor import supervise
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError, suggest

USAGE = "--np=N [FLAGS] -- COMMAND ...\n\nCOMMAND is one of tf-examples, a Python script, or any program."


def define(flags: FlagValues) -> None:
    """Adds this command's flags."""
    define_launch_flags(flags)


def run(flags: FlagValues, arguments: list[str]) -> int:
    """Starts, submits or prints one job for each value of `--np`, and returns the exit status."""
    if not arguments:
        raise UsageError("launch needs a command: tf-examples launch --np=2 -- train --model=resnet ...")
    jobs = [with_needs(job, strict=flags.check) for job in jobs_from_flags(flags, arguments)]
    launcher = choose_launcher(flags, needs_mpi=any(job.needs_mpi for job in jobs))
    if launcher == "kubernetes":
        return _submit_to_kubernetes(jobs, flags)
    if launcher == "slurm":
        scripts = scripts_from_flags(flags, jobs)
        _check(jobs, flags, is_queued=True)
        return _submit(["sbatch"], scripts, flags.dry_run)
    return _run_from_here(jobs, launcher, flags)


def _check(jobs: list[Job], flags: FlagValues, *, is_queued: bool) -> None:
    """Checks every job of a sweep before the first one starts."""
    notes = []
    if flags.check:
        for job in jobs:
            notes += check_command(job, sees_files=not (flags.image or flags.setup))
    names_cards = flags.device_resource or Allocation(flags.sbatch).names_cards
    if jobs[0].device == "auto" and not names_cards:
        notes.append("the job asks for no cards; for some, give the command a --device, or launch a --device_resource")
    if is_queued:
        for note in dict.fromkeys(notes):
            say(f"note: {note}")


def _submit_to_kubernetes(jobs: list[Job], flags: FlagValues) -> int:
    text, manifests = manifests_from_flags(flags, jobs)
    _check(jobs, flags, is_queued=True)
    status = _submit(["kubectl", "create", "-f", "-"], [text], flags.dry_run)
    if status or flags.nodes == 1 or not flags.max_restarts:
        return status
    if flags.dry_run:
        say("note: an MPIJob restarts after an eviction only if launch itself submits it, and keeps running")
        return 0
    return evictions.follow(manifests)


def _submit(command: list[str], documents: list[str], dry_run: bool) -> int:
    """Gives each document to a scheduler's command, and stops at the first that it refuses."""
    if dry_run:
        print("\n".join(documents), end="")
        return 0
    if not shutil.which(command[0]):
        raise UsageError(f"{command[0]} was not found; --dry_run prints what it would be given")
    for document in documents:
        if subprocess.run(command, input=document, text=True, check=False).returncode:
            return 1
    return 0


def _run_from_here(jobs: list[Job], launcher: str, flags: FlagValues) -> int:
    """Runs the jobs one after another, and stops at the first that fails."""
    if discover().size > 1:
        raise UsageError("launch starts the ranks itself; run it once, not under mpirun or srun")
    network = _network(flags)
    program = jobs[0].command[0]
    # A program for other hosts need not exist on this one.
    must_exist_here = not flags.dry_run and not network.hosts and program != PYTHON
    if must_exist_here and not shutil.which(program):
        raise UsageError(f"{program} is neither a command nor a program; {suggest(program, COMMANDS)}")

    if network.hosts:
        place_ranks(max(job.ranks for job in jobs), network.hosts)
    _check(jobs, flags, is_queued=False)

    def processes_of(job: Job) -> list[Process]:
        if launcher == "local":
            return local_processes(job)
        return [mpirun_process(job, network, dry_run=flags.dry_run)]

    for job in jobs:
        if flags.dry_run:
            print(_as_shell(processes_of(job)))
            continue
        status = supervise(job, functools.partial(processes_of, job))
        if status:
            return status
    return 0


def _network(flags: FlagValues) -> Network:
    if flags.hosts and flags.hostfile:
        raise UsageError("give --hosts or --hostfile, not both")
    for option in flags.ssh_option:
        # MPI splits ssh's arguments at spaces.
        if not re.fullmatch(r"[A-Za-z]+=\S+", option):
            raise UsageError(f"--ssh_option={option} should look like IdentityFile=/keys/cluster, with no spaces")
    hosts = {}
    if flags.hosts:
        hosts = parse_hosts(flags.hosts)
    elif flags.hostfile:
        hosts = read_hostfile(Path(flags.hostfile))
    return Network(hosts, flags.ssh_port, flags.interface, flags.ssh_option)


def _as_shell(processes: list[Process]) -> str:
    """The shell commands that start these processes side by side."""
    lines = []
    for process in processes:
        assignments = [f"{name}={shell.quote(value)}" for name, value in process.env.items()]
        lines.append(" ".join([*assignments, shell.join(process.command)]))
    if len(lines) == 1:
        return lines[0]
    return " &\n".join([*lines, "wait"])
