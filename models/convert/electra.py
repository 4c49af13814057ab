"""ELECTRA's names in Hugging Face checkpoints of the discriminator. They do not include the generator."""

from __future__ import annotations

from ..language import names
from . import bert
from .config_keys import ConfigKeys
from .encoders import EncoderMapping

# Only the head for multiple choice reads these.
_SUMMARY_KEYS = ("summary_type", "summary_use_proj", "summary_activation", "summary_last_dropout")

MAPPING = EncoderMapping(
    config=ConfigKeys(
        model_type="electra",
        arguments={**bert.ARGUMENTS, "embedding_width": "embedding_size"},
        defaults={"num_attention_heads": 4, "embedding_size": 128},
        supported=bert.SUPPORTED,
        read_elsewhere=bert.HEAD_DROPOUT.values(),
        harmless=(*bert.HARMLESS, *_SUMMARY_KEYS),
        heads={**bert.head_classes("Electra"), "ElectraForPreTraining": "pretraining"},
    ),
    block=bert.BLOCK,
    heads={
        **bert.FINE_TUNING_HEADS,
        "classification": bert.TWO_LAYER_CLASSIFIER,
        "pretraining": {
            names.REPLACED_TOKEN_DENSE: "discriminator_predictions.dense",
            names.REPLACED_TOKEN_CLASSIFIER: "discriminator_predictions.dense_prediction",
        },
    },
    head_dropout=bert.HEAD_DROPOUT,
    optional_prefixes=(*names.HEAD_PREFIXES, names.GENERATOR_PREFIX),
)
