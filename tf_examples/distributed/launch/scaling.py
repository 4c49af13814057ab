"""Measures how throughput grows with the number of ranks on this host."""

from __future__ import annotations

import json
import math
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from tf_examples.console import say
from tf_examples.distributed.launch import rank
from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.mpirun import Network, mpirun_process
from tf_examples.distributed.launch.supervisor import Process, local_processes, supervise
from tf_examples.distributed.topology import allowed_cpus, physical_cores
from tf_examples.errors import RunError, Stopped, UsageError


def measure_scaling(
    command: Sequence[str], counts: Sequence[int], strategy: str, global_batch: int | None, batch_each: int | None
) -> dict[str, Any]:
    """The largest job's result, with a row for each count under `scaling`.

    A rank has the same number of cores at every count. `efficiency` is its throughput over that at the smallest count.
    `share_of_independent` compares with as many processes that never communicate, which leaves out what they lose by
    sharing memory and caches.
    """
    cores = str(len(physical_cores(allowed_cpus())) // max(counts) or rank.UNBOUND)
    rows: list[dict[str, Any]] = []
    for count in sorted(counts):
        total = global_batch or count * (batch_each or 1)
        job = Job(count, [*command, f"--batch_size={total}", f"--strategy={strategy}"], cores=cores)
        (result,) = results_of(job, processes_for(job))
        speed = result["examples_per_second"]
        per_rank = rows[0]["examples_per_second"] / rows[0]["np"] if rows else speed / count
        row = {"np": count, "examples_per_second": speed, "efficiency": round(speed / count / per_rank, 4)}
        if count > 1:
            alone = Job(count, [*command, f"--batch_size={math.ceil(total / count)}"], cores=cores)
            independent = sum(each["examples_per_second"] for each in results_of(alone, _independent(alone)))
            row |= {
                "independent_examples_per_second": independent,
                "share_of_independent": round(speed / independent, 4),
            }
        rows.append(row)
    say(f"{'ranks':>5} {'examples/s':>11} {'efficiency':>11} {'of independent':>15}")
    for row in rows:
        share = f"{row['share_of_independent']:.0%}" if row["np"] > 1 else ""
        say(f"{row['np']:>5} {row['examples_per_second']:>11,.2f} {row['efficiency']:>11.0%} {share:>15}")
    return {**result, "scaling": rows}


def processes_for(job: Job) -> list[Process]:
    return [mpirun_process(job, Network())] if job.asks_for_horovod else local_processes(job)


def results_of(job: Job, processes: list[Process]) -> list[dict[str, Any]]:
    """The JSON objects that the processes print."""
    with tempfile.TemporaryFile("a+b") as output:
        status = supervise(job, lambda: processes, output)
        if status:
            kind = {UsageError.exit_status: UsageError, Stopped.exit_status: Stopped}.get(status, RunError)
            raise kind(f"the run on {job.ranks} rank(s) ended with status {status}")
        output.seek(0)
        return [json.loads(line) for line in output if line.startswith(b"{")]


def _independent(job: Job) -> list[Process]:
    """Placed on cores and cards like the ranks of a job, though each is a job of its own."""
    return [
        Process(job.rank_command(sys.executable), {**process.env, rank.ALONE_VARIABLE: "1"})
        for process in local_processes(job)
    ]
