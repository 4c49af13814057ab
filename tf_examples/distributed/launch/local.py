"""Starts a job's ranks on this host, without MPI."""

from __future__ import annotations

import sys

from tf_examples.distributed.launch.job import Job, Process
from tf_examples.distributed.rendezvous import LOOPBACK, free_ports, tf_config


def local_processes(job: Job) -> list[Process]:
    """Returns one process for each rank. TF_CONFIG tells each its place.

    The ports in TF_CONFIG also tell this job from the others on the host. By default nothing listens on them.
    """
    addresses = [f"{LOOPBACK}:{port}" for port in free_ports(job.ranks)]
    command = job.rank_command(sys.executable)
    processes = []
    for rank in range(job.ranks):
        env = {**job.env_values, "TF_CONFIG": tf_config(addresses, rank)}
        processes.append(Process(command, env))
    return processes
