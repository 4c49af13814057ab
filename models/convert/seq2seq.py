"""What the loaders of the encoder-decoders share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import keras
import numpy as np

from .locate import Source, WeightsError, locate
from .tensors import Tensors, run_arguments

SIZE_ARGUMENTS = ("vocab_size", "width", "depth", "heads", "hidden", "head_size")


def arguments_in_run(weights: Source, family: str, names: Collection[str]) -> dict[str, Any]:
    """Return the arguments called `names` in the run that `weights` is, or is in. Another family's is refused."""
    arguments = run_arguments(locate(weights, family))
    # A run names a preset, such as t5_small.
    stored_family = str(arguments.get("name", family)).split("_")[0]
    if stored_family != family:
        raise WeightsError(f"{weights} holds {stored_family}, not {family}")
    return {name: value for name, value in arguments.items() if name in names}


def fill_shared(tensors: Tensors, embedding: keras.Layer, modules: Sequence[str]) -> None:
    """Fill the one table of embeddings, which a checkpoint may hold as any of `modules`, or as several."""
    stored = [module for module in modules if f"{module}.weight" in tensors] or modules[:1]
    tensors.fill(embedding, stored[0])
    for copy in stored[1:]:
        if not np.array_equal(tensors.take(f"{copy}.weight"), embedding.get_weights()[0]):
            raise WeightsError(f"{tensors.origin}: {copy} differs from {stored[0]}, and this model shares the two")
