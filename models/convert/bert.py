"""BERT's names in Hugging Face checkpoints. Its relatives take over those that they have not changed."""

from __future__ import annotations

from typing import Any

from ..language import names
from ..layers.attention import ACTIVATIONS
from .config_keys import NO_HEAD, ConfigKeys
from .encoders import BlockMapping, EncoderMapping

ARGUMENTS = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "hidden": "intermediate_size",
    "max_positions": "max_position_embeddings",
    "token_types": "type_vocab_size",
    "activation": "hidden_act",
    "epsilon": "layer_norm_eps",
    "dropout": "hidden_dropout_prob",
    "attention_dropout": "attention_probs_dropout_prob",
}
SUPPORTED: dict[str, tuple[Any, ...]] = {
    "hidden_act": tuple(ACTIVATIONS),
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
    "is_encoder_decoder": (False,),
    "add_cross_attention": (False,),
    "tie_word_embeddings": (True,),
    "problem_type": (None, "single_label_classification", "multi_label_classification", "regression"),
}
HARMLESS = (
    # The tokenizer decides these, and the mask hides padding.
    "pad_token_id", "bos_token_id", "eos_token_id", "eos_token_ids", "sep_token_id", "cls_token_id", "mask_token_id",
    # Notes of Google's own files, which neither Google's code nor transformers reads.
    "directionality", "pooler_fc_size", "pooler_num_attention_heads", "pooler_num_fc_layers", "pooler_size_per_head",
    "pooler_type",
    # What sentence-transformers does with a score afterwards. We give the score itself, as transformers does.
    "sbert_ce_default_activation_function", "sentence_transformers",
    # Some releases of transformers stored the settings of generation even for an encoder.
    "bad_words_ids", "diversity_penalty", "do_sample", "early_stopping", "encoder_no_repeat_ngram_size",
    "length_penalty", "max_length", "min_length", "no_repeat_ngram_size", "num_beam_groups", "num_beams",
    "num_return_sequences", "output_scores", "remove_invalid_values", "repetition_penalty", "return_dict_in_generate",
    "temperature", "top_k", "top_p", "typical_p",
)  # fmt: skip


def head_classes(stem: str) -> dict[str, str]:
    """Return the classes that transformers has for every encoder, such as `BertModel`, each with its task."""
    return {
        f"{stem}Model": NO_HEAD,
        f"{stem}ForSequenceClassification": "classification",
        f"{stem}ForTokenClassification": "token_classification",
        f"{stem}ForQuestionAnswering": "question_answering",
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

FINE_TUNING_HEADS = {
    "classification": {names.CLASSIFIER: "classifier"},
    "token_classification": {names.TOKEN_CLASSIFIER: "classifier"},
    "question_answering": {names.SPAN_CLASSIFIER: "qa_outputs"},
}
# The classifiers of RoBERTa and ELECTRA have a hidden layer of their own, which takes the pooler's place.
TWO_LAYER_CLASSIFIER = {names.POOLER: "classifier.dense", names.CLASSIFIER: "classifier.out_proj"}
HEAD_DROPOUT = {"classification": "classifier_dropout", "token_classification": "classifier_dropout"}

MAPPING = EncoderMapping(
    config=ConfigKeys(
        model_type="bert",
        arguments=ARGUMENTS,
        supported=SUPPORTED,
        read_elsewhere=HEAD_DROPOUT.values(),
        harmless=(*HARMLESS, "embedding_size"),
        heads={
            **head_classes("Bert"),
            "BertForPreTraining": "pretraining",
            "BertForMaskedLM": "pretraining",
            "BertForNextSentencePrediction": "pretraining",
        },
    ),
    block=BLOCK,
    base_pooler="pooler.dense",
    heads={
        **FINE_TUNING_HEADS,
        "pretraining": {
            names.MLM_DENSE: "cls.predictions.transform.dense",
            names.MLM_NORM: "cls.predictions.transform.LayerNorm",
            names.MLM_BIAS: "cls.predictions",
            names.SENTENCE_PAIR_CLASSIFIER: "cls.seq_relationship",
        },
    },
    head_dropout=HEAD_DROPOUT,
)
