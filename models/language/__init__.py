"""Text models, one file for each family. They take token ids, and a mask that is 0 at padding."""

from .albert import Albert
from .bert import Bert
from .distilbert import DistilBert
from .electra import Electra
from .roberta import Roberta
from .t5 import T5
from .transformer import Transformer

__all__ = ["T5", "Albert", "Bert", "DistilBert", "Electra", "Roberta", "Transformer"]
