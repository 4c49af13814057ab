"""The public checkpoints that are known to load, which `known_checkpoints.yaml` lists."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import yaml

_MAX_NAMES_IN_HINT = 4


class KnownCheckpoint(NamedTuple):
    """A checkpoint's `name` on the Hugging Face hub, the `model` and `task` that fit it, and a few words `about` it."""

    name: str
    model: str
    task: str
    about: str


def list_checkpoints(model: str | None = None) -> list[KnownCheckpoint]:
    """Return the checkpoints on the Hugging Face hub that are known to load.

    Args:
        model: A family such as `resnet`, or a preset such as `resnet18`. None means every model.

    Returns:
        For each checkpoint, its `name`, the `model` and the `task` that fit it, and a few words `about` it.

    Example:
        >>> list_checkpoints("resnet18")[0].name
        'timm/resnet18.a1_in1k'
    """
    by_family = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    found = []
    for family, entries in by_family.items():
        found += [KnownCheckpoint(**entry) for entry in entries if model in (None, family, entry["model"])]
    return found


def checkpoint_hint(asked: str, model: str | None = None) -> str:
    """Return advice for someone who asked for weights, such as `imagenet`, that are neither a path nor a hub name.

    Args:
        asked: What they asked for.
        model: The family or the preset that is being built, if that is known.
    """
    for checkpoint in list_checkpoints():
        if checkpoint.name.split("/")[1].lower() == asked.lower():
            return f"a Hugging Face name starts with its owner: {checkpoint.name}"
    names = [checkpoint.name for checkpoint in list_checkpoints(model)] if model else []
    if names:
        return f"name a checkpoint, such as {' or '.join(names[:_MAX_NAMES_IN_HINT])}"
    return "a Hugging Face name has the form owner/name, and `tf-examples list` shows those that are known to load"
