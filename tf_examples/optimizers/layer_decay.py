"""Layer-wise rate decay (Clark et al., 2020): the nearer a layer is to the input, the less fine-tuning moves it."""

from __future__ import annotations

import re

import keras

from tf_examples.errors import UsageError

_BLOCK_NAME = re.compile(r"block\d+")
# In ELECTRA's code, the last block is two decays below the head.
_LAST_BLOCK_DECAYS = 2


def rate_factors(model: keras.Model, decay: float) -> dict[int, float]:
    """Return what the rate is multiplied by, under the `id` of each variable up to the model's last block.

    Args:
        model: A model whose blocks are called `block0`, `block1` and so on.
        decay: The share of the next block's rate that a block has. With 1, the result is empty.
    """
    if decay == 1:
        return {}
    blocks_left = sum(_is_block(layer) for layer in model.layers)
    if not blocks_left:
        raise UsageError("optimizer.layer_decay needs a model whose layers are called block0, block1 and so on")
    factors: dict[int, float] = {}
    for layer in model.layers:
        if not blocks_left:
            break
        if _is_block(layer):
            blocks_left -= 1
        for variable in layer.trainable_variables:
            factors.setdefault(id(variable), decay ** (blocks_left + _LAST_BLOCK_DECAYS))
    return factors


def _is_block(layer: keras.Layer) -> bool:
    return _BLOCK_NAME.fullmatch(layer.name) is not None
