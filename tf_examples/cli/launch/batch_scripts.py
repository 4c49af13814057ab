"""Turns the Slurm flags into batch scripts, and refuses a job that would lose its model in a container."""

from __future__ import annotations

from pathlib import Path

from tf_examples.cli.flags import FlagValues
from tf_examples.distributed.launch.containers import Container, runtime_for
from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.slurm import Allocation, slurm_script
from tf_examples.distributed.launch.volumes import Volume, why_run_is_lost
from tf_examples.errors import UsageError


def scripts_from_flags(flags: FlagValues, jobs: list[Job]) -> list[str]:
    """Returns the script of each job."""
    container = _container(flags)
    allocation = Allocation(flags.sbatch, flags.device_resource, flags.max_requeues, container)
    if container and not flags.throwaway:
        workdir = str(Path(allocation.options.get("chdir", "")).absolute())
        volumes = [*container.volumes, Volume(workdir, workdir, read_only=False)]
        for job in jobs:
            loss = why_run_is_lost(job.command, workdir, volumes)
            if loss:
                raise UsageError(
                    f"this job would lose its model when it ends: {loss}. Put --model_dir in the working folder or on "
                    "a writable --volume, or add --throwaway if the run need not be kept"
                )
    return [slurm_script(job, allocation) for job in jobs]


def _container(flags: FlagValues) -> Container | None:
    if flags.image:
        volumes = [Volume.parse(text) for text in flags.volume]
        return Container(flags.container or runtime_for(flags.image), flags.image, volumes)
    for name in ("image", "container", "volume", "throwaway"):
        if flags[name].present:
            raise UsageError(f"--{name} is for a job in a container, so it needs the name of an --image")
    return None
