"""RoBERTa's names in Hugging Face checkpoints."""

from __future__ import annotations

from ..language import names
from . import bert
from .encoders import EncoderMapping

MAPPING = EncoderMapping(
    model_type="roberta",
    config_keys=bert.CONFIG_KEYS,
    block=bert.BLOCK,
    heads={
        **bert.FINE_TUNING_HEADS,
        names.MLM_DENSE: ("lm_head.dense",),
        names.MLM_NORM: ("lm_head.layer_norm",),
        names.MLM_BIAS: ("lm_head",),
    },
)
