"""DistilBERT's names in Hugging Face checkpoints."""

from __future__ import annotations

from ..language import names
from . import bert
from .encoders import BlockMapping, EncoderMapping

MAPPING = EncoderMapping(
    model_type="distilbert",
    config_keys={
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
        names.POOLER: ("pre_classifier",),
        names.MLM_DENSE: ("vocab_transform",),
        names.MLM_NORM: ("vocab_layer_norm",),
        names.MLM_BIAS: ("vocab_projector",),
    },
)
