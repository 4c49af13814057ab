"""A job as a Slurm batch script."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from tf_examples.distributed.launch import rank, shell
from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.supervisor import FINAL_STATUSES
from tf_examples.distributed.topology import BOUND_VARIABLE
from tf_examples.errors import UsageError
from tf_examples.files import RUN_STAMP_VARIABLE


def slurm_script(job: Job, cpus_per_rank: int | None = None, sbatch: Sequence[str] = ()) -> str:
    """`sbatch` holds further options without their dashes, such as `partition=gpu`."""
    for option in sbatch:
        if not re.fullmatch(r"-*[a-z][a-z-]*(=[\w.,:%/@+&|=\[\]-]+)?", option):
            raise UsageError(f"--sbatch={option} should look like partition=gpu or exclusive, with no spaces or quotes")
    directives = [
        f"job-name={job.name}",
        f"nodes={job.nodes}",
        f"ntasks={job.ranks}",
        f"ntasks-per-node={job.ranks_per_node}",
        *([f"cpus-per-task={cpus_per_rank}"] if cpus_per_rank else []),
        f"signal=B:USR1@{job.grace_seconds}",
        *(option.lstrip("-") for option in sbatch),
    ]
    values = {name: value for name, value in job.env.items() if value is not None and name != RUN_STAMP_VARIABLE}
    srun = ["srun", "--distribution=block", "--kill-on-bad-exit=1"]
    if cpus_per_rank:
        srun += [f"--cpus-per-task={cpus_per_rank}", "--cpu-bind=cores"]
        values[BOUND_VARIABLE] = "1"
    else:
        srun += ["--cpu-bind=none"]
    srun += ["--mpi=pmix"] if job.asks_for_horovod else []
    command = job.rank_command(sys.executable, rank.UNBOUND if cpus_per_rank else None)
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH --{directive}" for directive in directives),
        "set -u",
        "# A requeued job keeps its number, and so finds its run folder again.",
        f'export {RUN_STAMP_VARIABLE}="slurm-$SLURM_JOB_ID"',
        *(f"export {name}={shell.quote(value)}" for name, value in values.items()),
        "",
        shell.RECORD_HARDWARE,
        shell.RUN_STOPPABLY,
        f"for ((attempt = 0; attempt <= {job.max_restarts}; attempt++)); do",
        f"  run {shell.join([*srun, *command])}",
        "  status=$?",
        f'  case "$status" in {" | ".join(map(str, FINAL_STATUSES))}) break ;; esac',
        "done",
        'exit "$status"',
    ]
    return "\n".join(lines) + "\n"
