"""BERT's names in Hugging Face checkpoints. Its relatives take over those that they have not changed."""

from __future__ import annotations

from ..language import names
from .encoders import BlockMapping, EncoderMapping

CONFIG_KEYS = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "hidden": "intermediate_size",
    "embedding_width": "embedding_size",
    "max_positions": "max_position_embeddings",
    "token_types": "type_vocab_size",
    "activation": "hidden_act",
    "epsilon": "layer_norm_eps",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
}

BLOCK = BlockMapping(
    prefix="encoder.layer.{}",
    query="attention.self.query",
    key="attention.self.key",
    value="attention.self.value",
    attention_output="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    expand="intermediate.dense",
    contract="output.dense",
    feed_forward_norm="output.LayerNorm",
)

# Some classifiers have a hidden layer of their own, which then takes the pooler's place.
FINE_TUNING_HEADS: dict[str, tuple[str, ...]] = {
    names.POOLER: ("classifier.dense", "pooler.dense"),
    names.CLASSIFIER: ("classifier.out_proj", "classifier"),
    names.SPAN_CLASSIFIER: ("qa_outputs",),
}

MAPPING = EncoderMapping(
    model_type="bert",
    config_keys=CONFIG_KEYS,
    block=BLOCK,
    heads={
        **FINE_TUNING_HEADS,
        names.MLM_DENSE: ("cls.predictions.transform.dense",),
        names.MLM_NORM: ("cls.predictions.transform.LayerNorm",),
        names.MLM_BIAS: ("cls.predictions",),
        names.SENTENCE_PAIR_CLASSIFIER: ("cls.seq_relationship",),
    },
)
