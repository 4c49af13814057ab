"""What a stored run says about the size of a Transformer. No checkpoint on the Hugging Face hub fits this family."""

from __future__ import annotations

from typing import Any

from .locate import Source, WeightsError, locate
from .seq2seq import SIZE_ARGUMENTS, arguments_in_run
from .tensors import is_hub_layout


def stored_architecture(weights: Source) -> dict[str, Any]:
    """Return the arguments of `Transformer` that `weights` decide."""
    if is_hub_layout(locate(weights)):
        raise WeightsError(f"{weights} does not suit this model; the hub's encoder-decoders load as t5 or bart")
    return arguments_in_run(weights, "transformer", SIZE_ARGUMENTS)
