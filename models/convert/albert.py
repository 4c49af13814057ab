"""ALBERT's names in Hugging Face checkpoints."""

from __future__ import annotations

from ..language import names
from . import bert
from .config_keys import ConfigKeys
from .encoders import BlockMapping, EncoderMapping

_HEAD_DROPOUT = dict.fromkeys(bert.HEAD_DROPOUT, "classifier_dropout_prob")

MAPPING = EncoderMapping(
    config=ConfigKeys(
        model_type="albert",
        arguments={**bert.ARGUMENTS, "embedding_width": "embedding_size"},
        defaults={"num_attention_heads": 64, "classifier_dropout_prob": 0.1},
        # All of the layers share one block.
        supported={**bert.SUPPORTED, "num_hidden_groups": (1,), "inner_group_num": (1,)},
        read_elsewhere=_HEAD_DROPOUT.values(),
        harmless=(
            *bert.HARMLESS,
            "down_scale_factor",
            "gap_size",
            "net_structure_type",
            "num_memory_blocks",
            "layers_to_keep",
        ),
        heads={
            **bert.head_classes("Albert"),
            "AlbertForPreTraining": "pretraining",
            "AlbertForMaskedLM": "pretraining",
        },
    ),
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
    base_pooler="pooler",
    heads={
        **bert.FINE_TUNING_HEADS,
        "pretraining": {
            names.MLM_DENSE: "predictions.dense",
            names.MLM_NORM: "predictions.LayerNorm",
            names.MLM_BIAS: "predictions",
            names.SENTENCE_PAIR_CLASSIFIER: "sop_classifier.classifier",
        },
    },
    head_dropout=_HEAD_DROPOUT,
)
