"""ELECTRA's names in Hugging Face checkpoints of the discriminator. They do not include the generator."""

from __future__ import annotations

from ..language import names
from . import bert
from .encoders import EncoderMapping

MAPPING = EncoderMapping(
    model_type="electra",
    config_keys=bert.CONFIG_KEYS,
    block=bert.BLOCK,
    heads={
        **bert.FINE_TUNING_HEADS,
        names.REPLACED_TOKEN_DENSE: ("discriminator_predictions.dense",),
        names.REPLACED_TOKEN_CLASSIFIER: ("discriminator_predictions.dense_prediction",),
    },
    optional_prefixes=(*names.HEAD_PREFIXES, names.GENERATOR_PREFIX),
)
