"""Runs short jobs on this host and reads their results, to measure how throughput grows with the number of ranks."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Sequence
from typing import Any

from tf_examples.console import say
from tf_examples.distributed.launch import rank
from tf_examples.distributed.launch.job import Job, Process
from tf_examples.distributed.launch.local import local_processes
from tf_examples.distributed.launch.mpirun import Network, mpirun_process
from tf_examples.distributed.launch.supervisor import supervise
from tf_examples.distributed.topology import allowed_cpus, physical_cores
from tf_examples.errors import RunError, Stopped, UsageError

Result = dict[str, Any]


def measure_scaling(
    command: Sequence[str], counts: Sequence[int], strategy: str, global_batch: int | None, batch_each: int | None
) -> Result:
    """Runs a benchmark at each number of ranks, and prints a table. A rank has the same number of cores in each.

    Args:
        command: The `benchmark` command, without a batch size or a strategy.
        counts: The numbers of ranks to compare.
        strategy: The value of `--strategy`.
        global_batch: The batch of every job, or None to let it grow with the ranks.
        batch_each: Each rank's batch, when `global_batch` is None.

    Returns:
        The largest job's result, with a row for each count under "scaling". A row's "efficiency" is a rank's throughput
        over that at the smallest count. Its "share_of_independent" compares with as many processes that never
        communicate, which leaves out what ranks lose by sharing memory and caches.
    """
    cores_each = len(physical_cores(allowed_cpus())) // max(counts)
    cores = str(cores_each) if cores_each else rank.UNBOUND
    rows: list[Result] = []
    for count in sorted(counts):
        batch = global_batch or count * (batch_each or 1)
        result = run_job(Job(count, [*command, f"--batch_size={batch}", f"--strategy={strategy}"], cores=cores))
        speed = result["examples_per_second"]
        row = {"np": count, "examples_per_second": speed}
        rows.append(row)
        baseline = rows[0]["examples_per_second"] / rows[0]["np"]
        row["efficiency"] = round(speed / count / baseline, 4)
        if count > 1:
            separate = Job(count, [*command, f"--batch_size={math.ceil(batch / count)}"], cores=cores)
            separate_speed = independent_speed(separate)
            row["independent_examples_per_second"] = separate_speed
            row["share_of_independent"] = round(speed / separate_speed, 4)
    _print_table(rows)
    return {**result, "scaling": rows}


def run_job(job: Job) -> Result:
    """Runs a job on this host, under mpirun if it needs that, and returns the JSON object that it prints."""
    processes = [mpirun_process(job, Network())] if job.needs_mpi else local_processes(job)
    (result,) = _printed_results(job, processes)
    return result


def independent_speed(job: Job) -> float:
    """Returns the total speed of processes that have the cores and cards of a job's ranks, but each train alone."""
    processes = [Process(each.command, {**each.env, rank.ALONE_VARIABLE: "1"}) for each in local_processes(job)]
    return sum(result["examples_per_second"] for result in _printed_results(job, processes))


def _printed_results(job: Job, processes: list[Process]) -> list[Result]:
    with tempfile.TemporaryFile("a+b") as output:
        status = supervise(job, lambda: processes, output)
        output.seek(0)
        lines = output.readlines()
    message = f"the run on {job.ranks} rank(s) ended with status {status}"
    if status == UsageError.exit_status:
        raise UsageError(message)
    if status == Stopped.exit_status:
        raise Stopped(message)
    if status:
        raise RunError(message)
    return [json.loads(line) for line in lines if line.startswith(b"{")]


def _print_table(rows: list[Result]) -> None:
    say(f"{'ranks':>5} {'examples/s':>11} {'efficiency':>11} {'of independent':>15}")
    for row in rows:
        share = f"{row['share_of_independent']:.0%}" if row["np"] > 1 else ""
        say(f"{row['np']:>5} {row['examples_per_second']:>11,.2f} {row['efficiency']:>11.0%} {share:>15}")
