"""A container's volumes, and the check that what a job writes lands on one of them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from tf_examples.distributed.launch.job import flag_value
from tf_examples.errors import UsageError

DNS_NAME = r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?"
# Every pod gets a volume in memory here, which ends with the pod.
SHARED_MEMORY = "/dev/shm"

# These commands print their result, and leave nothing that must outlive the pod.
_PRINTING_COMMANDS = ("evaluate", "benchmark", "prepare", "list", "doctor", "install")


@dataclass(frozen=True)
class Volume:
    """A persistent volume claim, or a folder of the node, and where the pod sees it."""

    source: str
    mount: str
    read_only: bool

    @classmethod
    def parse(cls, text: str) -> Volume:
        """Reads a `--volume` flag, such as `runs:/runs` or `/node/data:/data:ro`."""
        match = re.fullmatch(rf"(?P<source>/[^:]*|{DNS_NAME}):(?P<mount>/[^:]*)(?P<read_only>:ro)?", text)
        if not match:
            raise UsageError(f"--volume={text} should be CLAIM:/MOUNT or /NODE/PATH:/MOUNT, with :ro for read-only")
        return cls(match["source"], match["mount"], bool(match["read_only"]))

    @property
    def is_on_node(self) -> bool:
        """Whether the source is a folder of the node, and not a claim."""
        return self.source.startswith("/")


def why_run_is_lost(command: Sequence[str], workdir: str | None, volumes: Sequence[Volume]) -> str | None:
    """Says why the folder that `command` writes would not outlive its pod.

    Args:
        command: What each rank runs.
        workdir: The pod's working folder, or None for the image's own.
        volumes: What the pod mounts.

    Returns:
        The reason, or None when the folder is on a writable volume or the command writes none.
    """
    folder = output_folder(command)
    if folder is None:
        return None
    if _flagfile_may_name_folder(command):
        return "--flagfile may name the run folder, and launch cannot read it; give --model_dir after it"
    if folder.startswith("~"):
        return f"the run folder {folder} is in the container's home folder"
    if not posixpath.isabs(folder) and workdir is None:
        return f"the run folder {folder} is relative to the image's working folder, which is on no volume"

    path = _normalised(posixpath.join(workdir or "/", folder))
    holding = [volume for volume in volumes if path.is_relative_to(_normalised(volume.mount))]
    if not holding or path.is_relative_to(SHARED_MEMORY):
        return f"the run folder {path} is on no volume"
    innermost = max(holding, key=lambda volume: len(_normalised(volume.mount).parts))
    if innermost.read_only:
        return f"the run folder {path} is on the read-only volume {innermost.mount}"
    return None


def output_folder(command: Sequence[str]) -> str | None:
    """Returns the folder that `command` writes its run into, as the command names it. None if it writes none."""
    name, *arguments = own_arguments(command) or [""]
    if name in _PRINTING_COMMANDS:
        return None
    if name == "mlpf":
        return _mlpf_folder(arguments)
    if name in ("predict", "export", "report"):
        return flag_value(arguments, "output") or named_run_folder(command) or "."
    # `train` makes its default folder here, and so does a script that calls `tf_examples.train`.
    return named_run_folder(command) or "runs"


def named_run_folder(command: Sequence[str]) -> str | None:
    """Returns the command's `--model_dir`, which Habana's ResNet script also takes as `-md`."""
    if own_arguments(command)[:1] == ["resnet"]:
        return flag_value(command, "model_dir", "md")
    return flag_value(command, "model_dir")


def own_arguments(command: Sequence[str]) -> list[str]:
    """Returns what follows `tf-examples` or `-m tf_examples`. Empty for any other program."""
    if posixpath.basename(command[0]) == "tf-examples":
        return list(command[1:])
    if list(command[1:3]) == ["-m", "tf_examples"]:
        return list(command[3:])
    return []


def _mlpf_folder(arguments: Sequence[str]) -> str | None:
    action = arguments[0] if arguments else ""
    if action == "train":
        return posixpath.join("experiments", flag_value(arguments, "prefix", "p") or "")
    if action.startswith("-"):
        if "ray-hpo" in arguments:
            return flag_value(arguments, "raytune.local_dir") or "ray_results"
        return flag_value(arguments, "experiment-dir") or flag_value(arguments, "experiments-dir") or "experiments"
    if action == "raytune":
        return flag_value(arguments, "tune_result_dir") or "ray_results"
    if action in ("find-lr", "hypertune"):
        return flag_value(arguments, "outdir", "o") or "."
    if action == "simulate":
        return flag_value(arguments, "data_dir") or "."
    if action in ("evaluate", "plots"):
        return flag_value(arguments, "train-dir") or "."
    return None


def _flagfile_may_name_folder(command: Sequence[str]) -> bool:
    """The last value of a flag wins, so only a `--model_dir` after the last `--flagfile` is certain."""
    positions = [position for position, word in enumerate(command) if re.match("--?flagfile", word)]
    return bool(positions) and not flag_value(command[positions[-1] :], "model_dir")


def _normalised(path: str) -> PurePosixPath:
    """An absolute path without `..`, `.` or doubled slashes."""
    return PurePosixPath(posixpath.normpath("/" + path.lstrip("/")))
