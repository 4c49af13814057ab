"""RoBERTa's names in Hugging Face checkpoints. XLM-RoBERTa differs only in its vocabulary."""

from __future__ import annotations

from ..language import names
from . import bert
from .config_keys import ConfigKeys
from .encoders import EncoderMapping
from .locate import Source, WeightsError

MAPPING = EncoderMapping(
    config=ConfigKeys(
        model_type="roberta",
        other_model_types=("xlm-roberta",),
        arguments=bert.ARGUMENTS,
        defaults={"layer_norm_eps": 1e-12, "type_vocab_size": 2, "max_position_embeddings": 512},
        # Positions are counted from after the padding token's id.
        supported={**bert.SUPPORTED, "pad_token_id": (1,)},
        read_elsewhere=bert.HEAD_DROPOUT.values(),
        harmless=bert.HARMLESS,
        heads={
            **bert.head_classes("Roberta"),
            "RobertaForMaskedLM": "pretraining",
            **bert.head_classes("XLMRoberta"),
            "XLMRobertaForMaskedLM": "pretraining",
        },
    ),
    block=bert.BLOCK,
    base_pooler="pooler.dense",
    heads={
        **bert.FINE_TUNING_HEADS,
        "classification": bert.TWO_LAYER_CLASSIFIER,
        "pretraining": {
            names.MLM_DENSE: "lm_head.dense",
            names.MLM_NORM: "lm_head.layer_norm",
            names.MLM_BIAS: "lm_head",
        },
    },
    head_dropout=bert.HEAD_DROPOUT,
)


def refuse_other_mlm_activation(weights: Source | None) -> None:
    """Our masked-language head has the blocks' activation, and a checkpoint's has GELU whatever its blocks have."""
    if weights is None or MAPPING.config.read_head(weights) not in ("pretraining", None):
        return
    activation = MAPPING.config.read(weights).get("hidden_act", "gelu")
    if activation != "gelu":
        raise WeightsError(f"{weights} has hidden_act={activation}, and its masked-language head loads only with gelu")
