"""tf-examples launch"""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tf_examples.cli.flags import FlagValues, add_flag
from tf_examples.cli.main import COMMANDS
from tf_examples.console import say, warn
from tf_examples.distributed.devices import KINDS
from tf_examples.distributed.hostlists import parse_hosts, read_hostfile
from tf_examples.distributed.launch import kubernetes, rank, shell
from tf_examples.distributed.launch.job import PYTHON, Job, flag_value, parse_pairs
from tf_examples.distributed.launch.mpirun import Network, mpirun_process
from tf_examples.distributed.launch.slurm import slurm_script
from tf_examples.distributed.launch.supervisor import Process, local_processes, supervise
from tf_examples.distributed.launch.volumes import Volume, named_run_folder, why_run_is_lost
from tf_examples.distributed.world import discover
from tf_examples.errors import UsageError, suggest
from tf_examples.files import RUN_STAMP_VARIABLE, run_stamp

USAGE = "--np=N [FLAGS] -- COMMAND ...\n\nCOMMAND is one of tf-examples, a Python script, or any program."
MAX_RANKS = 65_536
_KEEP_THE_RUN = (
    "Put --workdir or --model_dir on a writable --volume, as in --volume=CLAIM:/runs --workdir=/runs, "
    "or add --throwaway if the run need not be kept"
)

_HOSTED, _SCHEDULED = ("local", "mpirun"), ("slurm", "kubernetes")
_ANY = (*_HOSTED, *_SCHEDULED)
_KUBERNETES = ("kubernetes",)
# Name, type, default, the launchers it applies to, help.
_FLAGS: tuple[tuple[str, type, object, tuple[str, ...], str], ...] = (
    ("np", str, None, _ANY, "The number of ranks. Several, such as 1,2,4,8, make a sweep."),
    (
        "via",
        str,
        None,
        _ANY,
        "local, mpirun, slurm or kubernetes. Default: mpirun for other hosts or Horovod, else local.",
    ),
    ("dry_run", bool, False, _ANY, "Print the command, script or manifest, and start nothing."),
    ("max_restarts", int, 0, _ANY, "Resume this many times after a crash."),
    ("grace_seconds", int, 120, _ANY, "Time to save between a request to stop and the kill."),
    ("env", list, [], _ANY, "NAME=VALUE for the ranks, or NAME to pass on its value unseen. Repeatable."),
    ("cores", str, "auto", _ANY, "Cores to bind each rank to: a number, auto (equal shares) or none."),
    ("cards", str, None, _HOSTED, "The cards this job may use on each host, such as 4,5,6,7."),
    ("hosts", str, None, ("mpirun",), "HOST[:SLOTS],..."),
    ("hostfile", str, None, ("mpirun",), "A file with a host on each line."),
    ("interface", str, None, ("mpirun",), "The network interface between hosts."),
    ("mpi", str, "auto", ("mpirun",), "openmpi, intel, or auto to ask mpirun."),
    ("ssh_port", int, None, ("mpirun", "kubernetes"), "The port of sshd on the other hosts."),
    ("nodes", int, 1, _SCHEDULED, "The number of nodes."),
    ("name", str, None, _SCHEDULED, "The job's name. Default: from the model."),
    ("sbatch", list, [], ("slurm",), "A further sbatch option, such as partition=gpu or gres=gpu:4. Repeatable."),
    ("image", str, None, _KUBERNETES, "The container image."),
    ("device_resource", str, None, _KUBERNETES, "habana.ai/gaudi, gpu.intel.com/i915 or nvidia.com/gpu; one a rank."),
    ("cpu", str, None, _KUBERNETES, "CPUs for each pod."),
    ("memory", str, None, _KUBERNETES, "Memory for each pod, such as 64Gi."),
    ("hugepages", str, None, _KUBERNETES, "Memory in 2 MiB pages for each pod, such as 8Gi."),
    ("node_selector", list, [], _KUBERNETES, "LABEL=VALUE. Repeatable."),
    ("namespace", str, None, _KUBERNETES, "The namespace."),
    ("service_account", str, None, _KUBERNETES, "The pods' service account."),
    ("pull_secret", str, None, _KUBERNETES, "The secret that pulls the image."),
    ("volume", list, [], _KUBERNETES, "CLAIM:/MOUNT or /NODE/PATH:/MOUNT, with :ro for read-only. Repeatable."),
    ("workdir", str, None, _KUBERNETES, "The working folder in the pod, under which runs/ is made."),
    ("throwaway", bool, False, _KUBERNETES, "Allow a run folder that is on no volume, and so ends with the pod."),
    ("secret", str, kubernetes.DEFAULT_SECRET, _KUBERNETES, "The Secret that holds the variables of --env=NAME."),
)


def define(flags: FlagValues) -> None:
    for name, kind, default, launchers, text in _FLAGS:
        add_flag(flags, name, kind, default, text if launchers == _ANY else f"({', '.join(launchers)}) {text}")


def run(flags: FlagValues, arguments: list[str]) -> int:
    if not arguments:
        raise UsageError("launch needs a command: tf-examples launch --np=2 -- train --model=resnet ...")
    jobs = [_job(flags, arguments, ranks) for ranks in parse_rank_counts(flags.np)]
    via = flags.via or ("mpirun" if flags.hosts or flags.hostfile or jobs[0].asks_for_horovod else "local")
    if via not in _ANY:
        raise UsageError(f"--via={via}: {suggest(via, _ANY)}")
    for name, _, _, launchers, _ in _FLAGS:
        if flags[name].present and via not in launchers:
            raise UsageError(f"--{name} is for --via={' or '.join(launchers)}, not {via}")
    if len(jobs) > 1:
        jobs = [_as_part_of_sweep(job) for job in jobs]
    if via == "kubernetes":
        return _submit(["kubectl", "create", "-f", "-"], [_manifests(jobs, flags)], flags.dry_run)
    if via == "slurm":
        cpus = int(flags.cores) if flags.cores.isdecimal() else None
        return _submit(["sbatch"], [slurm_script(job, cpus, flags.sbatch) for job in jobs], flags.dry_run)
    if discover().size > 1:
        raise UsageError("launch starts the ranks itself; run it once, not under mpirun or srun")
    for job in jobs:
        processes = functools.partial(_processes, job, via, flags)
        if flags.dry_run:
            print(_as_shell(processes()))
        elif status := supervise(job, processes):
            return status
    return 0


def parse_rank_counts(text: str | None) -> list[int]:
    words = [word.strip() for word in (text or "").split(",")]
    if not all(word.isdecimal() and 0 < int(word) <= MAX_RANKS for word in words):
        raise UsageError(
            f"--np should be a number of ranks from 1 to {MAX_RANKS}, or several such as 1,2,4; not {text}"
        )
    return list(dict.fromkeys(map(int, words)))


def program_of(arguments: Sequence[str]) -> list[str]:
    words = list(arguments[1:] if arguments[0] == "tf-examples" and len(arguments) > 1 else arguments)
    if words[0] in COMMANDS:
        return [PYTHON, "-m", "tf_examples", *words]
    return [PYTHON, *words] if words[0].endswith(".py") else words


def _job(flags: FlagValues, arguments: list[str], ranks: int) -> Job:
    for name, least in (("max_restarts", 0), ("grace_seconds", 1), ("nodes", 1), ("ssh_port", 1)):
        if (value := flags[name].value) is not None and value < least:
            raise UsageError(f"--{name} must be at least {least}")
    if not re.fullmatch(rf"{rank.EQUAL_SHARE}|{rank.UNBOUND}|[1-9]\d*", flags.cores):
        raise UsageError(f"--cores={flags.cores} should be a number, {rank.EQUAL_SHARE} or {rank.UNBOUND}")
    env = parse_pairs(flags.env, "env", r"[A-Za-z_][A-Za-z0-9_]*")
    for name, value in env.items():
        # A pod reads such a variable from a Secret, and not from here.
        if value is None and name not in os.environ and flags.via != "kubernetes":
            raise UsageError(f"--env={name}: that variable is not set here")
    if flags.cards:
        if not re.fullmatch(r"\d+(,\d+)*", flags.cards):
            raise UsageError(f"--cards={flags.cards} should be numbers, such as 4,5,6,7")
        env |= {kind.visibility_variable: flags.cards for kind in KINDS.values() if kind.visibility_variable}
    env.setdefault(RUN_STAMP_VARIABLE, f"{run_stamp()}-{os.getpid()}")
    model = flag_value(arguments, "model") or Path(arguments[0]).stem
    name = flags.name or "-".join(["tf-examples", *re.findall("[a-z0-9]+", model.lower())])[:40].rstrip("-")
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", name):
        raise UsageError(f"--name={name} should be at most 40 lower-case letters, digits and hyphens")
    command = program_of(arguments)
    return Job(ranks, command, name, env, flags.cores, flags.max_restarts, flags.grace_seconds, flags.nodes)


def _as_part_of_sweep(job: Job) -> Job:
    """Each size needs a name and a run folder of its own."""
    suffix, command = f"-np{job.ranks}", list(job.command)
    if model_dir := named_run_folder(command):
        command.append(f"--model_dir={model_dir.rstrip('/')}{suffix}")
    env = {**job.env, RUN_STAMP_VARIABLE: f"{job.env[RUN_STAMP_VARIABLE]}{suffix}"}
    return dataclasses.replace(job, name=job.name + suffix, command=command, env=env)


def _processes(job: Job, via: str, flags: FlagValues) -> list[Process]:
    if not (flags.dry_run or flags.hosts or flags.hostfile or job.command[0] == PYTHON or shutil.which(job.command[0])):
        raise UsageError(f"{job.command[0]} is neither a command nor a program; {suggest(job.command[0], COMMANDS)}")
    if via == "local":
        return local_processes(job)
    if flags.hosts and flags.hostfile:
        raise UsageError("give --hosts or --hostfile, not both")
    if flags.mpi not in ("auto", "openmpi", "intel"):
        raise UsageError(f"--mpi={flags.mpi} is not one of auto, openmpi, intel")
    hosts = parse_hosts(flags.hosts) if flags.hosts else read_hostfile(Path(flags.hostfile)) if flags.hostfile else {}
    return [mpirun_process(job, Network(hosts, flags.ssh_port, flags.interface), flags.mpi, dry_run=flags.dry_run)]


def _as_shell(processes: list[Process]) -> str:
    lines = [
        " ".join([*(f"{name}={shell.quote(value)}" for name, value in p.env.items()), shell.join(list(p.command))])
        for p in processes
    ]
    return lines[0] if len(lines) == 1 else " &\n".join([*lines, "wait"])


def _manifests(jobs: list[Job], flags: FlagValues) -> str:
    if not flags.image:
        raise UsageError("--via=kubernetes needs --image; launch/docker/ has a Dockerfile for each device")
    selector = parse_pairs(flags.node_selector, "node_selector", r"[\w./-]+")
    same_name = {f.name: flags[f.name].value for f in dataclasses.fields(kubernetes.Pod) if f.name in flags}
    labels = {label: value or "" for label, value in selector.items()}
    volumes = [Volume.parse(text) for text in flags.volume]
    pod = kubernetes.Pod(**{**same_name, "node_selector": labels, "volumes": volumes})
    suspended = _check_run_folders(jobs, pod, flags)
    by_name = [name for name, value in jobs[0].env.items() if value is None]
    if by_name:
        say(
            f"note: the job reads {', '.join(by_name)} from the Secret {pod.secret}, and waits until that exists. "
            f"To create it:\n  {kubernetes.secret_command(by_name, pod)}"
        )
    text = kubernetes.render([kubernetes.manifest(job, pod, flags.ssh_port, suspended=suspended) for job in jobs])
    return f"# Suspended, because the run folder is on no volume. {_KEEP_THE_RUN}.\n{text}" if suspended else text


def _check_run_folders(jobs: list[Job], pod: kubernetes.Pod, flags: FlagValues) -> bool:
    """Refuses a job that would lose its run. Returns True for a preview, whose manifest must not start a pod."""
    if flags.throwaway:
        return False
    for job in jobs:
        reason = why_run_is_lost(job.command, pod.workdir, pod.volumes)
        if reason is None:
            continue
        names_storage = pod.volumes or pod.workdir or named_run_folder(job.command)
        if names_storage or not flags.dry_run:
            raise UsageError(f"this job would lose its model when it ends: {reason}. {_KEEP_THE_RUN}")
        # Printed manifests are often piped to kubectl, so a warning alone would not keep the model.
        warn(f"this manifest is only a preview, and is suspended: {reason}. {_KEEP_THE_RUN}")
        return True
    return False


def _submit(command: list[str], texts: list[str], dry_run: bool) -> int:
    if dry_run:
        print("\n".join(texts), end="")
        return 0
    if not shutil.which(command[0]):
        raise UsageError(f"{command[0]} was not found; --dry_run prints what it would be given")
    return int(any(subprocess.run(command, input=text, text=True, check=False).returncode for text in texts))
