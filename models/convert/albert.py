"""ALBERT's names in Hugging Face checkpoints."""

from __future__ import annotations

from ..language import names
from . import bert
from .encoders import BlockMapping, EncoderMapping

MAPPING = EncoderMapping(
    model_type="albert",
    config_keys=bert.CONFIG_KEYS,
    block=BlockMapping(
        prefix="encoder.albert_layer_groups.0.albert_layers.{}",
        query="attention.query",
        key="attention.key",
        value="attention.value",
        attention_output="attention.dense",
        attention_norm="attention.LayerNorm",
        expand="ffn",
        contract="ffn_output",
        feed_forward_norm="full_layer_layer_norm",
    ),
    projection="encoder.embedding_hidden_mapping_in",
    heads={
        **bert.FINE_TUNING_HEADS,
        names.POOLER: ("pooler",),
        names.MLM_DENSE: ("predictions.dense",),
        names.MLM_NORM: ("predictions.LayerNorm",),
        names.MLM_BIAS: ("predictions",),
        names.SENTENCE_PAIR_CLASSIFIER: ("sop_classifier.classifier",),
    },
)
