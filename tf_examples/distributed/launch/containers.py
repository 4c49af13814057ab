"""The containers in which Slurm runs a job's ranks: Apptainer's, and those of NVIDIA's plug-in Pyxis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf_examples.distributed.launch import shell
from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.volumes import Volume
from tf_examples.errors import UsageError, suggest

RUNTIMES = ("apptainer", "pyxis")
_RUNTIME_OF_SUFFIX = {"sif": "apptainer", "sqsh": "pyxis"}


@dataclass(frozen=True)
class Container:
    """An image, and the node's folders that it sees besides the job's working folder.

    Attributes:
        runtime: One of `RUNTIMES`.
        image: A file on the nodes, or whatever else the runtime takes.
        volumes: Folders of the node.
    """

    runtime: str
    image: str
    volumes: Sequence[Volume] = ()

    def __post_init__(self) -> None:
        if self.runtime not in RUNTIMES:
            raise UsageError(f"--container={self.runtime}: {suggest(self.runtime, RUNTIMES)}")
        if self.image.startswith("-"):
            raise UsageError(f"--image={self.image} would be taken for an option; write ./{self.image}")
        for volume in self.volumes:
            if not volume.is_on_node or "," in volume.source + volume.mount:
                raise UsageError(f"--volume: in Slurm, {volume.source} should be an absolute path with no comma")

    def srun_words(self, job: Job, *, may_use_gpu: bool) -> str:
        """Returns the bash that goes between srun's own options and the rank's command.

        Args:
            job: What runs in the container.
            may_use_gpu: Whether the ranks need NVIDIA's driver, should the node have it.
        """
        mounts = ['"$PWD:$PWD"']
        for volume in self.volumes:
            mounts.append(shell.quote(f"{volume.source}:{volume.mount}{':ro' if volume.read_only else ''}"))
        if self.runtime == "pyxis":
            words = [
                f"--container-image={shell.quote(self.image)}",
                f"--container-mounts={','.join(mounts)}",
                '--container-workdir="$PWD"',
                f"--container-env={','.join(job.env)}",
            ]
        else:
            words = ["apptainer exec", *(f"--bind {mount}" for mount in mounts), '--pwd "$PWD"']
            # Values are passed as they are, where Apptainer would otherwise run them through a shell.
            words.append("--no-eval")
            if may_use_gpu:
                words.append("--nv")  # lends the host's driver libraries
            words.append(shell.quote(self.image))
        return " ".join(words)

    def exports(self, job: Job) -> list[str]:
        """Returns the lines that make the job's variables win over the image's own, and the image's packages count."""
        lines = ["export PYTHONNOUSERSITE=1  # the home folder's packages were built for the host"]
        if self.runtime == "apptainer":
            lines += [f'export APPTAINERENV_{name}="${name}"' for name in job.env]
        return lines


def runtime_for(image: str) -> str:
    """Returns the runtime that the ending of an image's file belongs to."""
    _, _, suffix = image.rpartition(".")
    if suffix not in _RUNTIME_OF_SUFFIX:
        raise UsageError(f"--image={image} is neither a .sif nor a .sqsh file, so add --container=apptainer or pyxis")
    return _RUNTIME_OF_SUFFIX[suffix]
