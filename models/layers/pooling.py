"""Makes one vector of all the tokens of a text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from ..registry import serializable

# By the names that sentence-transformers gives them.
POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")

_LOWEST = -1e9
_SHORTEST_LENGTH = 1e-12


@serializable
class TokenPooling(keras.Layer):
    """Pools the vectors of a text's tokens, and leaves the padding out.

    It is called on `[sequence, mask]`, which are [batch, length, width] and [batch, length], and gives
    [batch, width times the number of modes].

    Args:
        modes: How to pool. `cls` and `lasttoken` take the first and the last token, and `max` and `mean` are taken over
            all of them. `mean_sqrt_len_tokens` divides the sum by the root of their number, and `weightedmean` weighs
            them 1, 2, 3 and so on. The vectors of several modes are joined.
        normalize: Whether the result is scaled to a length of 1.
    """

    def __init__(self, modes: Sequence[str], normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not modes or not set(modes).issubset(POOLING_MODES):
            raise ValueError(f"pooling should be among {', '.join(POOLING_MODES)}, not {list(modes)}")
        self.modes = tuple(modes)
        self.normalize = normalize
        self.built = True

    def call(self, inputs: list[Any]) -> Any:
        sequence, mask = inputs
        is_token = ops.cast(mask > 0, sequence.dtype)[..., None]
        pooled = ops.concatenate([_pool(sequence, is_token, mode) for mode in self.modes], axis=-1)
        if self.normalize:
            length = ops.sqrt(ops.sum(pooled * pooled, axis=-1, keepdims=True))
            pooled /= ops.maximum(length, _SHORTEST_LENGTH)
        return pooled

    def compute_output_spec(self, inputs: list[Any]) -> Any:
        batch, _, width = inputs[0].shape
        return keras.KerasTensor((batch, width * len(self.modes)), self.compute_dtype)


def _pool(sequence: Any, is_token: Any, mode: str) -> Any:
    """`is_token` is 1 or 0, [batch, length, 1]."""
    if mode == "max":
        return ops.max(ops.where(is_token > 0, sequence, _LOWEST), axis=1)
    # The tokens are numbered from 1, and padding has 0.
    numbers = ops.cumsum(is_token, axis=1) * is_token
    count = ops.maximum(ops.sum(is_token, axis=1, keepdims=True), 1)
    if mode == "cls":
        weights = ops.cast(numbers == 1, sequence.dtype)
    elif mode == "lasttoken":
        weights = ops.cast(numbers == count, sequence.dtype)
    elif mode == "weightedmean":
        weights = numbers / (count * (count + 1) / 2)
    elif mode == "mean_sqrt_len_tokens":
        weights = is_token / ops.sqrt(count)
    else:
        weights = is_token / count
    return ops.sum(sequence * weights, axis=1)
