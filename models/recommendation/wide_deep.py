"""Wide & Deep (Cheng et al., 2016)."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import layers, ops

from ..registry import Weights, register, with_weights


@register("wide_deep")
def WideDeep(
    weights: Weights = None,
    *,
    units: int = 1,
    numbers: int = 26,
    embeddings: Sequence[Sequence[int]] = ((1000, 64),),
    wide_size: int = 1000,
    hidden: Sequence[int] = (1024,) * 5,
    dropout: float = 0.1,
) -> keras.Model:
    """Float32 logits from scaled `numbers`, an id for each of `embeddings` (rows, width), and any number of `wide_ids`.

    The layers of the wide part have names that start with `wide`.
    """
    inputs = {
        "numbers": keras.Input([numbers], name="numbers"),
        "deep_ids": keras.Input([len(embeddings)], dtype="int32", name="deep_ids"),
        "wide_ids": keras.Input([None], dtype="int32", name="wide_ids"),
    }
    looked_up = [
        layers.Embedding(*shape, name=f"embedding{n}")(inputs["deep_ids"][:, n]) for n, shape in enumerate(embeddings)
    ]
    x = layers.Concatenate(name="features")([inputs["numbers"], *looked_up])
    for number, width in enumerate(hidden):
        x = layers.Dropout(dropout, name=f"dropout{number}")(layers.Dense(width, "relu", name=f"dense{number}")(x))
    parts = [
        layers.Dense(units, dtype="float32", name="logits")(x),
        layers.Dense(units, use_bias=False, kernel_initializer="zeros", dtype="float32", name="wide_numbers")(
            inputs["numbers"]
        ),
        ops.sum(
            layers.Embedding(wide_size, units, "zeros", dtype="float32", name="wide_weights")(inputs["wide_ids"]), 1
        ),
    ]
    return with_weights(
        keras.Model(inputs, layers.Add(dtype="float32", name="both_parts")(parts), name="wide_deep"), weights
    )
