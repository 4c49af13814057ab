"""Reads the layers of older `model.keras` files, in which a flag `t5` stood for all that sets T5 apart."""

from __future__ import annotations

from typing import Any

import keras

from ..registry import serializable

# The names under which the two families' layers are registered now.
TRANSFORMER_LAYER = "TransformerEncoderDecoder"
T5_LAYER = "T5EncoderDecoder"


def upgrade_transformer_block(config: dict[str, Any]) -> dict[str, Any]:
    """Return a `TransformerBlock`'s stored config with `t5` replaced by the three settings that it meant."""
    if "t5" not in config:
        return config
    upgraded = dict(config)
    is_t5 = upgraded.pop("t5")
    upgraded["rms_norm"] = is_t5
    upgraded["use_bias"] = not is_t5
    upgraded["scale_scores"] = not is_t5
    return upgraded


@serializable
class EncoderDecoder(keras.Layer):
    """The name under which both the Transformer and T5 were stored. Loading it gives the family's own layer."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> keras.Layer:
        upgraded = dict(config)
        name = T5_LAYER if upgraded.pop("t5") else TRANSFORMER_LAYER
        layer_class = keras.saving.get_registered_object(f"tf_examples>{name}")
        return layer_class.from_config(upgraded)
