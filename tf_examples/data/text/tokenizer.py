"""Tokenizers: a checkpoint's own, or a subword vocabulary that is learned from the data."""

from __future__ import annotations

import abc
import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_examples.data.source import digest
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import read_text, write_text

TOKENIZER_FILE = "tokenizer.json"
# Learning a vocabulary holds its words in memory, so it reads no more lines than this.
MAX_TRAINING_LINES = 2_000_000
# GPT-2's one special token, which ends a document.
END_OF_TEXT = "<|endoftext|>"

_WORDPIECE_FILE = "vocab.txt"
_MAX_FILE_BYTES = 1 << 28
# In the order of their ids in a learned vocabulary.
_SPECIAL_TOKENS = ("[PAD]", "[SEP]", "[UNK]", "[CLS]", "[MASK]")


class Encoding(NamedTuple):
    """A text's token ids, and for each token the start and the end of its characters in the text."""

    ids: list[int]
    offsets: list[tuple[int, int]]


class EncoderInput(NamedTuple):
    """One text or a pair, with its special tokens. The types are 0 in the first text, and 1 in the second."""

    token_ids: list[int]
    token_types: list[int]


class Tokenizer(abc.ABC):
    """Turns texts into token ids, and back.

    Attributes:
        size: The number of tokens in the vocabulary.
        fingerprint: Identifies the vocabulary.
        doubles_separator: Whether two end marks stand between the texts of a pair, as in RoBERTa.
        second_type: The token type that a model is given for the second text of a pair. RoBERTa's tokenizers give 0.

    Example:
        >>> first, second = tokenizer.encode(["Is it red?", "It is."])
        >>> token_ids, token_types = tokenizer.join(first, second)
    """

    size: int
    fingerprint: str
    doubles_separator: bool = False
    second_type: int = 1

    @property
    @abc.abstractmethod
    def start_id(self) -> int:
        """The token that an encoder's input starts with, such as [CLS]."""

    @property
    @abc.abstractmethod
    def end_id(self) -> int:
        """The token that ends a text, such as [SEP]."""

    @property
    @abc.abstractmethod
    def mask_id(self) -> int:
        """The token that hides another in pre-training, such as [MASK]."""

    @abc.abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of each text, without special tokens."""

    @abc.abstractmethod
    def encode_with_offsets(self, texts: Sequence[str]) -> list[Encoding]:
        """Return the ids of each text, and where each token is in it."""

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of `ids`. Special tokens, and ids beyond the vocabulary, are left out."""

    def decode_exactly(self, ids: Sequence[int]) -> str:
        """Like `decode`, but any white space at the text's ends stays."""
        return self.decode(ids)

    @abc.abstractmethod
    def save(self, folder: Path) -> None:
        """Write the tokenizer's file into `folder`."""

    def usual_second_type(self) -> int:
        """Return the `second_type` that the tokenizer's own file states."""
        return 1

    def join(self, first: Sequence[int], second: Sequence[int] | None = None) -> EncoderInput:
        """Put the special tokens around the ids of one text, or of a pair."""
        first_part = [self.start_id, *first, self.end_id]
        second_part = []
        if second is not None:
            separator = [self.end_id] if self.doubles_separator else []
            second_part = [*separator, *second, self.end_id]
        return EncoderInput(first_part + second_part, [0] * len(first_part) + [1] * len(second_part))


class HuggingFaceTokenizer(Tokenizer):
    """A tokenizer of the `tokenizers` library.

    Args:
        backend: A `tokenizers.Tokenizer`. Its padding and truncation are turned off.

    Attributes:
        json: The text of its tokenizer.json.
    """

    def __init__(self, backend: Any) -> None:
        backend.no_padding()
        backend.no_truncation()
        self.json = backend.to_str()
        # Users' text stays text, even where it spells [SEP].
        backend.encode_special_tokens = True
        self._backend = backend
        self.size = backend.get_vocab_size()
        self.fingerprint = digest(sorted(backend.get_vocab().items()))
        self.doubles_separator = backend.token_to_id("<mask>") is not None and backend.token_to_id("[SEP]") is None

    @functools.cached_property
    def start_id(self) -> int:
        return self._special_id("[CLS]", "<s>")

    @functools.cached_property
    def end_id(self) -> int:
        return self._special_id("[SEP]", "</s>", END_OF_TEXT)

    @functools.cached_property
    def mask_id(self) -> int:
        return self._special_id("[MASK]", "<mask>")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._encode_batch(texts)]

    def encode_with_offsets(self, texts: Sequence[str]) -> list[Encoding]:
        return [Encoding(encoding.ids, encoding.offsets) for encoding in self._encode_batch(texts)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.decode_exactly(ids).strip()

    def decode_exactly(self, ids: Sequence[int]) -> str:
        known_ids = [token_id for token_id in ids if token_id < self.size]
        return str(self._backend.decode(known_ids))

    def save(self, folder: Path) -> None:
        write_text(folder / TOKENIZER_FILE, self.json)

    def usual_second_type(self) -> int:
        marks_of_a_pair = self._backend.encode("", "")
        return min(1, max(marks_of_a_pair.type_ids, default=1))

    def _encode_batch(self, texts: Sequence[str]) -> list[Any]:
        return self._backend.encode_batch([_valid_unicode(text) for text in texts], add_special_tokens=False)

    def _special_id(self, *spellings: str) -> int:
        for spelling in spellings:
            token_id = self._backend.token_to_id(spelling)
            if token_id is not None:
                return int(token_id)
        raise UsageError(f"the tokenizer has no {' or '.join(spellings)}")


def load_tokenizer(path: Path) -> Tokenizer | None:
    """Load a tokenizer.json or a WordPiece vocab.txt, or the one in a folder. Returns None if there is neither."""
    tokenizers = import_extra("tokenizers", "text")
    files = [file for file in (path / TOKENIZER_FILE, path / _WORDPIECE_FILE, path) if file.is_file()]
    if not files:
        return None
    file = files[0]
    text = read_text(file, _MAX_FILE_BYTES)
    try:
        if file.suffix != ".json":
            pieces = text.removesuffix("\n").split("\n")
            vocabulary = {piece: token_id for token_id, piece in enumerate(pieces)}
            text = tokenizers.BertWordPieceTokenizer(vocabulary, lowercase=_is_uncased(file, pieces)).to_str()
        return HuggingFaceTokenizer(tokenizers.Tokenizer.from_str(text))
    except Exception as error:  # the library raises nothing narrower
        raise UsageError(f"{file} is not a tokenizer: {error}") from error


def train_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    """Learn a vocabulary by byte-pair encoding, which unlike WordPiece gives the same on every host.

    Args:
        texts: What to learn from. Only the first `MAX_TRAINING_LINES` are read.
        size: The most tokens that the vocabulary may have.

    Returns:
        A tokenizer whose padding is 0 and whose end mark is 1.
    """
    tokenizers = import_extra("tokenizers", "text")
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="[UNK]"))
    backend.normalizer = tokenizers.normalizers.NFKC()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(
        [tokenizers.pre_tokenizers.Metaspace(), tokenizers.pre_tokenizers.Punctuation()]
    )
    backend.decoder = tokenizers.decoders.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, special_tokens=list(_SPECIAL_TOKENS), limit_alphabet=size // 2, show_progress=False
    )
    return _trained(backend, trainer, texts)


def train_byte_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    """Learn a vocabulary of GPT-2's kind. It merges bytes, so it gives back any text exactly, with its line breaks.

    The arguments are those of `train_tokenizer`. The end mark is 0.
    """
    tokenizers = import_extra("tokenizers", "text")
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    every_byte = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, special_tokens=[END_OF_TEXT], initial_alphabet=every_byte, show_progress=False
    )
    return _trained(backend, trainer, texts)


def _trained(backend: Any, trainer: Any, texts: Iterable[str]) -> Tokenizer:
    lines = [_valid_unicode(text) for text in itertools.islice(texts, MAX_TRAINING_LINES)]
    backend.train_from_iterator(lines, trainer)
    return HuggingFaceTokenizer(backend)


def _is_uncased(vocabulary_file: Path, pieces: Sequence[str]) -> bool:
    """The settings beside a vocab.txt say so. Without them, a vocabulary with no capital letter is uncased."""
    has_capitals = any(len(piece) == 1 and piece.isascii() and piece.isupper() for piece in pieces)
    settings_file = vocabulary_file.with_name("tokenizer_config.json")
    settings = json.loads(read_text(settings_file)) if settings_file.exists() else {}
    return settings.get("do_lower_case", not has_capitals)


def _valid_unicode(text: str) -> str:
    """Half of a surrogate pair, which JSON allows, becomes one question mark, so that offsets stay right."""
    return text.encode(errors="replace").decode()
