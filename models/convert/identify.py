"""Tells from a checkpoint's `config.json` which model and task load it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from . import bart, resnet, vit
from .architecture import classifier_architecture
from .encoder_families import MAPPINGS, encoder_family
from .locate import Source, WeightsError, locate
from .tensors import read_settings


class CheckpointKind(NamedTuple):
    """The values of `--model` and `--task` that load a checkpoint."""

    model: str
    task: str


def identify_checkpoint(source: Source) -> CheckpointKind:
    """Tell which model and task a checkpoint of transformers or timm is for.

    Args:
        source: A Hugging Face name, or a folder in the hub's layout.

    Returns:
        The values of `--model` and `--task`.

    Raises:
        WeightsError: If the checkpoint cannot be found, or its `config.json` does not tell.

    Example:
        >>> identify_checkpoint("timm/resnet18.a1_in1k")
        CheckpointKind(model='resnet18', task='classification')
    """
    config = read_settings(locate(source))
    if not config:
        raise _cannot_tell(source, "it has no config.json")
    model_type = config.get("model_type")
    if model_type == "bart":
        is_classifier = bart.KEYS.read_head(source) == "classification"
        return CheckpointKind("bart", "classification" if is_classifier else "summarization")
    if model_type == "t5":
        return CheckpointKind("t5", "text_to_text")
    if model_type == "gpt2":
        return CheckpointKind("gpt2", "language_modeling")
    encoder = encoder_family(model_type)
    if encoder:
        return CheckpointKind(encoder, _encoder_task(encoder, source))
    model = _image_model(config, source)
    keys = vit.KEYS if model_type == "vit" else resnet.KEYS
    # timm's checkpoints have no `model_type`, and do not name their head.
    head = keys.read_head(source) if model_type else None
    return CheckpointKind(model, head or "classification")


def trained_task(source: Source) -> str | None:
    """Return the task of a run or a checkpoint, or None if it does not tell. Loading it says what is wrong."""
    try:
        in_run = read_settings(locate(source), "config.yaml").get("task")
        return str(in_run) if in_run else identify_checkpoint(source).task
    except WeightsError:
        return None


def _encoder_task(family: str, source: Source) -> str:
    task = MAPPINGS[family].config.read_head(source)
    if task is None:
        raise _cannot_tell(source, f"it is a {family} with no architectures, which says no task of ours")
    return task


def _image_model(config: Mapping[str, Any], source: Source) -> str:
    architecture = classifier_architecture(source)
    if architecture:
        return architecture.preset
    if "model_type" in config:
        raise _cannot_tell(source, f"no family matches this {config['model_type']}")
    raise _cannot_tell(source, "its config.json names no architecture")


def _cannot_tell(source: Source, reason: str) -> WeightsError:
    return WeightsError(f"cannot tell what loads {source}: {reason}; name the model and the task yourself")
