"""The heads that an encoder can have. Each gives float32 logits or embeddings."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from keras import KerasTensor, layers

from ..convert.encoders import EncoderMapping
from ..convert.sentence_transformers import sentence_settings
from ..layers.attention import Nonlinearity
from ..layers.embeddings import Bias, Pick
from ..layers.pooling import TokenPooling
from ..registry import Weights
from . import names
from .encoder import Encoder, EncoderConfig, dense

TASKS = ("features", "classification", "token_classification", "question_answering", "pretraining")


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """Which head an encoder has. `Bert` describes the fields."""

    task: str
    num_classes: int
    dropout: float | None
    pooling: str | Sequence[str] | None
    normalize: bool | None

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise ValueError(f"task should be one of {', '.join(TASKS)}, not {self.task!r}")
        if self.pooling and self.task != "features":
            raise ValueError(f"pooling is for the task features, not for {self.task}")
        if self.normalize and not self.pooling:
            raise ValueError("normalize needs pooling")
        if self.dropout and self.task in ("features", "pretraining"):
            raise ValueError(f"the task {self.task} has no head_dropout")

    def with_stored(self, weights: Weights, mapping: EncoderMapping, encoder: EncoderConfig) -> HeadConfig:
        """Return a copy in which the checkpoint has decided what the caller left open."""
        if self.pooling == "auto":
            stored = sentence_settings(weights)
            normalize = stored.normalize if self.normalize is None else self.normalize
            return dataclasses.replace(self, pooling=stored.pooling, normalize=normalize)
        if weights is None or self.dropout is not None or self.task not in mapping.head_dropout:
            return self
        config = mapping.config.read(weights)
        # A caller who changes the encoder's rate changes the head's too.
        if config.get(mapping.config.arguments["dropout"]) != encoder.dropout:
            return self
        return dataclasses.replace(self, dropout=config.get(mapping.head_dropout[self.task]))


def head_outputs(encoder: Encoder, head: HeadConfig, pooler: layers.Dense) -> KerasTensor:
    """Encode the text, and apply the head of any task but pre-training. Only classification uses `pooler`."""
    dropout = encoder.config.dropout if head.dropout is None else head.dropout
    if head.task == "classification":
        return classification_head(encoder, pooler, head.num_classes, dropout)
    if head.task == "token_classification":
        return token_head(encoder, head.num_classes, names.TOKEN_CLASSIFIER, dropout)
    if head.task == "question_answering":
        # The two logits score each token as the start and as the end of an answer.
        return token_head(encoder, 2, names.SPAN_CLASSIFIER, head.dropout or 0)
    sequence = encoder.encode(encoder.token_ids)
    if not head.pooling:
        return sequence
    modes = [head.pooling] if isinstance(head.pooling, str) else list(head.pooling)
    pooling = TokenPooling(modes, normalize=bool(head.normalize), dtype="float32", name=names.POOLING)
    return pooling([sequence, encoder.mask])


def classification_head(encoder: Encoder, pooler: layers.Dense, num_classes: int, rate: float) -> KerasTensor:
    """Encode the text, and classify it by its first token, after dropout at `rate`. Returns [batch, classes]."""
    dropout = layers.Dropout(rate, name=names.CLASSIFIER_DROPOUT)
    sequence = encoder.encode(encoder.token_ids)
    pooled = dropout(pooler(sequence[:, 0]))
    return dense(num_classes, names.CLASSIFIER, dtype="float32")(pooled)


def token_head(encoder: Encoder, num_classes: int, name: str, rate: float) -> KerasTensor:
    """Encode the text, and classify each token, after dropout at `rate`. Returns [batch, length, classes]."""
    classifier = dense(num_classes, name, dtype="float32")
    sequence = encoder.encode(encoder.token_ids)
    if rate:
        sequence = layers.Dropout(rate, name=names.CLASSIFIER_DROPOUT)(sequence)
    return classifier(sequence)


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
