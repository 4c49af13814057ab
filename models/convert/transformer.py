"""What a stored run says about the size of a Transformer. No checkpoint on the Hugging Face hub fits this family."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..registry import Weights
from .locate import WeightsError, locate
from .tensors import is_hub_layout, run_arguments

_SIZE_ARGUMENTS = ("vocab_size", "width", "depth", "heads", "hidden", "head_size")


def stored_architecture(weights: Weights) -> dict[str, Any]:
    """Return the arguments of `Transformer` that `weights` decide."""
    if weights is None:
        return {}
    path = locate(weights)
    if is_hub_layout(path):
        raise WeightsError(f"{weights} does not suit this model; of the hub's checkpoints, t5 loads the original T5")
    return size_in_run(path)


def size_in_run(path: Path) -> dict[str, Any]:
    """Return the size of the encoder-decoder in the run that `path` is, or is in."""
    return {name: value for name, value in run_arguments(path).items() if name in _SIZE_ARGUMENTS}
