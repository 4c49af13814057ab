"""Text models, one file for each family. They take token ids, and a mask that is 0 at padding."""

from .albert import Albert
from .bart import Bart
from .bert import Bert
from .distilbert import DistilBert
from .electra import Electra
from .gpt2 import GPT2
from .roberta import Roberta
from .t5 import T5
from .transformer import Transformer

__all__ = ["GPT2", "T5", "Albert", "Bart", "Bert", "DistilBert", "Electra", "Roberta", "Transformer"]
