"""Text models. They take token ids, and a mask that is 0 at padding."""

from .encoders import Albert, Bert, DistilBert, Electra, Roberta
from .seq2seq import T5, Transformer

__all__ = ["T5", "Albert", "Bert", "DistilBert", "Electra", "Roberta", "Transformer"]
