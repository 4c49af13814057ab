"""tf-examples launch: turns the flags into jobs, and hands them to the chosen launcher."""

from __future__ import annotations

import functools
import shutil
import subprocess
from pathlib import Path

from tf_examples.cli.flags import FlagValues
from tf_examples.cli.launch.flags import choose_launcher, define_launch_flags
from tf_examples.cli.launch.jobs import jobs_from_flags
from tf_examples.cli.launch.manifests import manifests_from_flags
from tf_examples.cli.main import COMMANDS
from tf_examples.distributed.hostlists import parse_hosts, read_hostfile
from tf_examples.distributed.launch import shell
from tf_examples.distributed.launch.job import PYTHON, Job, Process
from tf_examples.distributed.launch.local import local_processes
from tf_examples.distributed.launch.mpirun import FLAVOURS, Network, mpirun_process
from tf_examples.distributed.launch.slurm import slurm_script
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
    jobs = jobs_from_flags(flags, arguments)
    launcher = choose_launcher(flags, needs_mpi=jobs[0].asks_for_horovod)
    if launcher == "kubernetes":
        return _submit(["kubectl", "create", "-f", "-"], [manifests_from_flags(flags, jobs)], flags.dry_run)
    if launcher == "slurm":
        cpus_per_rank = int(flags.cores) if flags.cores.isdecimal() else None
        scripts = [slurm_script(job, cpus_per_rank, flags.sbatch) for job in jobs]
        return _submit(["sbatch"], scripts, flags.dry_run)
    return _run_from_here(jobs, launcher, flags)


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

    def processes_of(job: Job) -> list[Process]:
        if launcher == "local":
            return local_processes(job)
        return [mpirun_process(job, network, flags.mpi, dry_run=flags.dry_run)]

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
    if flags.mpi not in FLAVOURS:
        raise UsageError(f"--mpi={flags.mpi} is not one of {', '.join(FLAVOURS)}")
    hosts = {}
    if flags.hosts:
        hosts = parse_hosts(flags.hosts)
    elif flags.hostfile:
        hosts = read_hostfile(Path(flags.hostfile))
    return Network(hosts, flags.ssh_port, flags.interface)


def _as_shell(processes: list[Process]) -> str:
    """The shell commands that start these processes side by side."""
    lines = []
    for process in processes:
        assignments = [f"{name}={shell.quote(value)}" for name, value in process.env.items()]
        lines.append(" ".join([*assignments, shell.join(process.command)]))
    if len(lines) == 1:
        return lines[0]
    return " &\n".join([*lines, "wait"])
