"""DistilBERT's names in Hugging Face checkpoints."""

from __future__ import annotations

from ..language import names
from ..layers.attention import ACTIVATIONS
from . import bert
from .config_keys import ConfigKeys
from .encoders import BlockMapping, EncoderMapping

_HEAD_DROPOUT = {"classification": "seq_classif_dropout", "question_answering": "qa_dropout"}
_SHARED_KEYS = ("is_decoder", "is_encoder_decoder", "add_cross_attention", "tie_word_embeddings", "problem_type")

MAPPING = EncoderMapping(
    config=ConfigKeys(
        model_type="distilbert",
        arguments={
            "vocab_size": "vocab_size",
            "width": "dim",
            "depth": "n_layers",
            "heads": "n_heads",
            "hidden": "hidden_dim",
            "max_positions": "max_position_embeddings",
            "activation": "activation",
            "dropout": "dropout",
            "attention_dropout": "attention_dropout",
        },
        defaults={"seq_classif_dropout": 0.2, "qa_dropout": 0.1},
        supported={"activation": tuple(ACTIVATIONS), **{key: bert.SUPPORTED[key] for key in _SHARED_KEYS}},
        read_elsewhere=_HEAD_DROPOUT.values(),
        # The file holds the table of positions, even where that is sinusoidal.
        harmless=(*bert.HARMLESS, "sinusoidal_pos_embds", "tie_weights_"),
        heads={**bert.head_classes("DistilBert"), "DistilBertForMaskedLM": "pretraining"},
    ),
    block=BlockMapping(
        prefix="transformer.layer.{}",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        attention_output="attention.out_lin",
        attention_norm="sa_layer_norm",
        expand="ffn.lin1",
        contract="ffn.lin2",
        feed_forward_norm="output_layer_norm",
    ),
    heads={
        **bert.FINE_TUNING_HEADS,
        "classification": {names.POOLER: "pre_classifier", names.CLASSIFIER: "classifier"},
        "pretraining": {
            names.MLM_DENSE: "vocab_transform",
            names.MLM_NORM: "vocab_layer_norm",
            names.MLM_BIAS: "vocab_projector",
        },
    },
    head_dropout=_HEAD_DROPOUT,
)
