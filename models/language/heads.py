"""The heads that an encoder can have. Each gives float32 logits."""

from __future__ import annotations

from keras import KerasTensor, layers

from ..layers.attention import Nonlinearity
from ..layers.embeddings import Bias, Pick
from . import names
from .encoder import Encoder, dense


def classification_head(encoder: Encoder, pooler: layers.Dense, num_classes: int) -> KerasTensor:
    """Encode the text, and classify it by its first token. Returns logits, [batch, classes]."""
    dropout = layers.Dropout(encoder.config.dropout, name=names.CLASSIFIER_DROPOUT)
    sequence = encoder.encode(encoder.token_ids)
    pooled = dropout(pooler(sequence[:, 0]))
    return dense(num_classes, names.CLASSIFIER, dtype="float32")(pooled)


def span_head(encoder: Encoder) -> KerasTensor:
    """Encode the text, and score each token as the start and as the end of an answer. Returns [batch, length, 2]."""
    classifier = dense(2, names.SPAN_CLASSIFIER, dtype="float32")
    return classifier(encoder.encode(encoder.token_ids))


def masked_lm_head(encoder: Encoder, sequence: KerasTensor) -> KerasTensor:
    """Predict the tokens at the masked positions, which become an input of the model.

    Args:
        encoder: The encoder, whose embeddings are also the head's output weights.
        sequence: The encoded text, [batch, length, width].

    Returns:
        Logits, [batch, masked, vocabulary].
    """
    config = encoder.config
    masked_positions = encoder.add_input(names.MASKED_POSITIONS)
    x = Pick(name=names.MLM_PICK)([sequence, masked_positions])
    x = dense(encoder.embeddings.width, names.MLM_DENSE)(x)
    x = Nonlinearity(config.activation)(x)
    x = layers.LayerNormalization(epsilon=config.epsilon, name=names.MLM_NORM)(x)
    logits = encoder.embeddings(x, scoring=True)
    return Bias(dtype="float32", name=names.MLM_BIAS)(logits)


def sentence_pair_head(encoder: Encoder, sequence: KerasTensor, pooler: layers.Dense) -> KerasTensor:
    """Tell whether the second text of each packed pair follows the first. Their starts become an input of the model.

    Args:
        encoder: The encoder.
        sequence: The encoded text, [batch, length, width].
        pooler: The layer that is applied to each pair's first token.

    Returns:
        Logits, [batch, sequences, 2]. Class 0 means that it does follow.
    """
    sequence_starts = encoder.add_input(names.SEQUENCE_STARTS)
    first_tokens = Pick(name=names.SENTENCE_PAIR_PICK)([sequence, sequence_starts])
    return dense(2, names.SENTENCE_PAIR_CLASSIFIER, dtype="float32")(pooler(first_tokens))
