"""A job as a Slurm batch script."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.console import warn
from tf_examples.distributed import mpi
from tf_examples.distributed.launch import rank, shell
from tf_examples.distributed.launch.containers import Container
from tf_examples.distributed.launch.job import FINAL_STATUSES, PYTHON_ON_PATH, Job
from tf_examples.distributed.launch.mpirun import MPI_CHOICES, choose_mpirun
from tf_examples.distributed.topology import BOUND_VARIABLE
from tf_examples.errors import UsageError
from tf_examples.files import RUN_STAMP_VARIABLE

# An #SBATCH line has no quoting to rely on, so a value may hold only these characters.
_SBATCH_OPTION = re.compile(r"-*[a-z][a-z-]*(=[\w.,:%/@+&|=\[\]-]+)?")
# Slurm calls the cards of all three makers so.
_USUAL_RESOURCE = "gpu"
_OPTIONS_FOR_CARDS = ("gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task")
# The script relies on its own values of these options. Each has the flag that sets it.
_OWN_OPTIONS = {"nodes": "--nodes", "ntasks": "--np", "ntasks-per-node": "--np and --nodes"}
_MAX_SIGNAL_SECONDS = 65_535

# Defines `run COMMAND...`, which turns a signal to stop into a request to save, and waits for it.
_RUN_STOPPABLY = """\
# srun passes SIGUSR1 on and waits, while the ranks save and exit with 143. SIGTERM would not give them time.
stopped_by=
run() {
  "$@" &
  local child=$! status=0
  trap 'stopped_by=TERM; kill -USR1 "$child"' TERM INT
  trap 'stopped_by=${stopped_by:-USR1}; kill -USR1 "$child"' USR1
  while kill -0 "$child" 2>/dev/null; do wait "$child"; done
  wait "$child" || status=$?
  if [[ $stopped_by ]] && ((status)); then return 143; fi
  # Nobody asked for a stop. So a rank failed, srun ended the others with SIGTERM, and it reports the highest status.
  if ((status == 143)); then return 1; fi
  return "$status"
}
"""

_REQUEUE = """\
# SIGUSR1 announces the time limit. A job that someone cancelled gets SIGTERM, and stays cancelled.
if [[ $stopped_by == USR1 ]] && ((status && ${{SLURM_RESTART_COUNT:-0}} < {max_requeues})); then
  trap '' TERM
  scontrol requeue "$SLURM_JOB_ID"
fi"""


@dataclass(frozen=True)
class Allocation:
    """What a job asks of Slurm besides its ranks.

    Attributes:
        sbatch: Further options, such as `partition=gpu`.
        device_resource: The cluster's name for a card, such as `gpu:a100`.
        max_requeues: How often the job goes back into the queue when it has reached its time limit.
        container: What the ranks run in, if not on the host itself.
    """

    sbatch: Sequence[str] = ()
    device_resource: str | None = None
    max_requeues: int = 0
    container: Container | None = None

    def __post_init__(self) -> None:
        for option in self.sbatch:
            if not _SBATCH_OPTION.fullmatch(option):
                raise UsageError(f"--sbatch={option} should look like partition=gpu, with no spaces or quotes")
        for name in self.options.keys() & _OWN_OPTIONS.keys():
            raise UsageError(f"--sbatch={name} would contradict the job; use {_OWN_OPTIONS[name]}")
        if self.max_requeues and self.options.keys() & {"no-requeue", "signal"}:
            raise UsageError("--max_requeues does not go with --sbatch=no-requeue or --sbatch=signal")
        if self.device_resource and not re.fullmatch(r"[A-Za-z][\w-]*(:[A-Za-z0-9][\w.-]*)?", self.device_resource):
            raise UsageError(f"--device_resource={self.device_resource} should look like gpu or gpu:a100 in Slurm")
        if self.device_resource and self.names_cards:
            raise UsageError("ask for the cards with --device_resource or with --sbatch, not both")

    @property
    def options(self) -> dict[str, str]:
        """The value of each of the user's options. It is empty for one that takes none."""
        parts = [option.lstrip("-").partition("=") for option in self.sbatch]
        return {name: value for name, _, value in parts}

    @property
    def names_cards(self) -> bool:
        """Whether the user's own options say which cards the job gets."""
        return any(name in self.options for name in _OPTIONS_FOR_CARDS)


def slurm_script(job: Job, allocation: Allocation) -> str:
    """Returns the script to give to `sbatch`.

    Example:
        script = slurm_script(Job(8, command, device="gpu", nodes=2), Allocation(["partition=gpu"]))
    """
    final_statuses = " | ".join(str(status) for status in FINAL_STATUSES)
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH --{option}" for option in _sbatch_options(job, allocation)),
        *_setup(job, allocation),
        "set -u",
        *_exports(job, allocation),
        "",
        shell.RECORD_HARDWARE,
        _RUN_STOPPABLY,
        f"for ((attempt = 0; attempt <= {job.max_restarts}; attempt++)); do",
        f"  run {_srun_command(job, allocation)}",
        "  status=$?",
        f'  case "$status" in {final_statuses}) break ;; esac',
        "done",
    ]
    if allocation.max_requeues:
        lines.append(_REQUEUE.format(max_requeues=allocation.max_requeues))
    return "\n".join([*lines, 'exit "$status"', ""])


def _sbatch_options(job: Job, allocation: Allocation) -> list[str]:
    if job.grace_seconds > _MAX_SIGNAL_SECONDS:
        raise UsageError(f"--grace_seconds is at most {_MAX_SIGNAL_SECONDS} in Slurm")
    options = [
        f"job-name={job.name}",
        f"nodes={job.nodes}",
        f"ntasks={job.ranks}",
        f"ntasks-per-node={job.ranks_per_node}",
    ]
    if job.cores.isdecimal():
        options.append(f"cpus-per-task={job.cores}")
    options += _options_for_cards(job, allocation)
    if job.exclusive:
        options.append("exclusive")
        if not any(name.startswith("mem") for name in allocation.options):
            options.append("mem=0")  # all of it, which `exclusive` alone does not give
    # Slurm signals the script this long before the time limit, so that the ranks can save.
    options.append(f"signal=B:USR1@{job.grace_seconds}")
    # A requeued job adds to its log, and does not replace it.
    options.append("open-mode=append")
    if allocation.max_requeues:
        options.append("requeue")
    return options + [option.lstrip("-") for option in allocation.sbatch]


def _options_for_cards(job: Job, allocation: Allocation) -> list[str]:
    if allocation.names_cards:
        generic_resources = allocation.options.get("gres", _USUAL_RESOURCE)
        if job.needs_cards and _USUAL_RESOURCE not in generic_resources:
            warn(f"the job gets only the cards that --sbatch=gres={generic_resources} asks for")
        return []
    if not (job.needs_cards or allocation.device_resource):
        return []
    return [f"gres={allocation.device_resource or _USUAL_RESOURCE}:{job.cards_per_node}"]


def _setup(job: Job, allocation: Allocation) -> list[str]:
    if not job.setup:
        return []
    lines = []
    if not allocation.container:
        lines.append("# The ranks run in the environment that submitted the job, unless the set-up activates another.")
        lines.append(f'export PATH={shell.quote(str(Path(sys.executable).parent))}:"$PATH"')
    return [*lines, shell.setup(job.setup)]


def _exports(job: Job, allocation: Allocation) -> list[str]:
    """Variables that were passed by name are not here: sbatch hands on its caller's environment."""
    lines = [
        "# A requeued job keeps its number, and so finds its run folder again.",
        f'export {RUN_STAMP_VARIABLE}="slurm-$SLURM_JOB_ID"',
    ]
    exported = allocation.options.get("export", "ALL").split(",")
    for name in job.env_by_name:
        if name not in exported and "ALL" not in map(str.upper, exported):
            raise UsageError(f"--env={name} would not reach the job; add {name} to --sbatch=export")
    for name, value in job.env_values.items():
        if name != RUN_STAMP_VARIABLE:
            lines.append(f"export {name}={shell.quote(value)}")
    if job.nodes > 1 and _flavour(job, allocation) == mpi.INTEL_MPI:
        lines += [f'export {name}="${{{name}:-{value}}}"' for name, value in mpi.INTEL_BETWEEN_HOSTS.items()]
    if job.cores.isdecimal():
        lines.append(f"export {BOUND_VARIABLE}=1")
    if allocation.container:
        lines += allocation.container.exports(job)
    return lines


def _srun_command(job: Job, allocation: Allocation) -> str:
    # srun would otherwise take over `sbatch --export=NONE`, and drop the script's own variables too.
    words = ["srun", "--export=ALL", "--distribution=block", "--kill-on-bad-exit=1"]
    if job.cores.isdecimal():
        # Slurm reserves the cores, and so it binds the ranks too.
        words += [f"--cpus-per-task={job.cores}", "--cpu-bind=cores"]
        cores = rank.UNBOUND
    else:
        words.append("--cpu-bind=none")
        cores = job.cores
    flavour = _flavour(job, allocation)
    if flavour:
        words.append(f"--mpi={mpi.SLURM_PLUGINS[flavour]}")
    if allocation.container:
        gets_cards = bool(allocation.device_resource) or allocation.names_cards
        may_use_gpu = job.device == "gpu" or (job.device == "auto" and gets_cards)
        words.append(allocation.container.srun_words(job, may_use_gpu=may_use_gpu))
    python = PYTHON_ON_PATH if allocation.container or job.setup else sys.executable
    return " ".join([*words, shell.join(job.rank_command(python, cores))])


def _flavour(job: Job, allocation: Allocation) -> str | None:
    """The MPI that the ranks will load, if any. A rank refuses to start Horovod if this turns out to be wrong."""
    if job.mpi != "auto":
        return MPI_CHOICES[job.mpi][0]
    if not job.needs_mpi:
        return None
    if job.device == "xpu":
        return mpi.INTEL_MPI
    installed = None if allocation.container else mpi.horovod_library() or choose_mpirun()
    return installed.flavour if installed else mpi.OPEN_MPI_4
