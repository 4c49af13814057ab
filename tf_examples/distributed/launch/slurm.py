"""A job as a Slurm batch script."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from tf_examples.distributed.launch import rank, shell
from tf_examples.distributed.launch.job import FINAL_STATUSES, Job
from tf_examples.distributed.topology import BOUND_VARIABLE
from tf_examples.errors import UsageError
from tf_examples.files import RUN_STAMP_VARIABLE

# An #SBATCH line has no quoting to rely on, so a value may hold only these characters.
_SBATCH_OPTION = re.compile(r"-*[a-z][a-z-]*(=[\w.,:%/@+&|=\[\]-]+)?")


def slurm_script(job: Job, cpus_per_rank: int | None = None, sbatch: Sequence[str] = ()) -> str:
    """Returns the script to give to `sbatch`.

    Args:
        job: What to run.
        cpus_per_rank: The CPUs that Slurm should reserve and bind for each rank. Default: ranks bind themselves.
        sbatch: Further options, such as `partition=gpu`.
    """
    final_statuses = " | ".join(str(status) for status in FINAL_STATUSES)
    lines = [
        "#!/bin/bash",
        *_directives(job, cpus_per_rank, sbatch),
        "set -u",
        *_exports(job, cpus_per_rank),
        "",
        shell.RECORD_HARDWARE,
        shell.RUN_STOPPABLY,
        f"for ((attempt = 0; attempt <= {job.max_restarts}; attempt++)); do",
        f"  run {shell.join(_srun_command(job, cpus_per_rank))}",
        "  status=$?",
        f'  case "$status" in {final_statuses}) break ;; esac',
        "done",
        'exit "$status"',
    ]
    return "\n".join(lines) + "\n"


def _directives(job: Job, cpus_per_rank: int | None, sbatch: Sequence[str]) -> list[str]:
    options = [
        f"job-name={job.name}",
        f"nodes={job.nodes}",
        f"ntasks={job.ranks}",
        f"ntasks-per-node={job.ranks_per_node}",
    ]
    if cpus_per_rank:
        options.append(f"cpus-per-task={cpus_per_rank}")
    # Slurm signals the script this long before the time limit, so that the ranks can save.
    options.append(f"signal=B:USR1@{job.grace_seconds}")
    for option in sbatch:
        if not _SBATCH_OPTION.fullmatch(option):
            raise UsageError(f"--sbatch={option} should look like partition=gpu or exclusive, with no spaces or quotes")
        options.append(option.lstrip("-"))
    return [f"#SBATCH --{option}" for option in options]


def _exports(job: Job, cpus_per_rank: int | None) -> list[str]:
    """Variables that were passed by name are not here: sbatch hands on its caller's environment."""
    lines = [
        "# A requeued job keeps its number, and so finds its run folder again.",
        f'export {RUN_STAMP_VARIABLE}="slurm-$SLURM_JOB_ID"',
    ]
    for name, value in job.env_values.items():
        if name != RUN_STAMP_VARIABLE:
            lines.append(f"export {name}={shell.quote(value)}")
    if cpus_per_rank:
        lines.append(f"export {BOUND_VARIABLE}=1")
    return lines


def _srun_command(job: Job, cpus_per_rank: int | None) -> list[str]:
    srun = ["srun", "--distribution=block", "--kill-on-bad-exit=1"]
    if cpus_per_rank:
        srun += [f"--cpus-per-task={cpus_per_rank}", "--cpu-bind=cores"]
        rank_command = job.rank_command(sys.executable, cores=rank.UNBOUND)
    else:
        srun.append("--cpu-bind=none")
        rank_command = job.rank_command(sys.executable)
    if job.asks_for_horovod:
        srun.append("--mpi=pmix")
    return srun + rank_command
