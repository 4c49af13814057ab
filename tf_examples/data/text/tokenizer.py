"""Tokenizers: a checkpoint's own, or a subword vocabulary trained on the spot."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tf_examples.data.source import digest
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import read_text, write_text

TOKENIZER_FILE = "tokenizer.json"
# Learning a vocabulary holds its words in memory, so it reads no more lines than this.
MAX_TRAINING_LINES = 2_000_000
_SPECIALS = ("[PAD]", "[SEP]", "[UNK]", "[CLS]", "[MASK]")
_SPELLINGS = {"start": ("[CLS]", "<s>"), "end": ("[SEP]", "</s>"), "mask": ("[MASK]", "<mask>")}


class Tokenizer:
    def __init__(self, backend: Any) -> None:
        backend.no_padding(), backend.no_truncation()
        self._stored, self._backend = backend.to_str(), backend
        # Users' text stays text, even where it spells [SEP].
        backend.encode_special_tokens = True
        self.size, self.fingerprint = backend.get_vocab_size(), digest(sorted(backend.get_vocab().items()))
        # RoBERTa parts a pair with two end marks.
        self.doubles_end = backend.token_to_id("<mask>") is not None and backend.token_to_id("[SEP]") is None

    def special(self, role: str) -> int:
        for spelling in _SPELLINGS[role]:
            if (number := self._backend.token_to_id(spelling)) is not None:
                return int(number)
        raise UsageError(f"the tokenizer has no {' or '.join(_SPELLINGS[role])}")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [ids for ids, _ in self.encode_with_offsets(texts)]

    def encode_with_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        # Half of a surrogate pair, which JSON allows, keeps its place as one character.
        whole = [text.encode(errors="replace").decode() for text in texts]
        return [(found.ids, found.offsets) for found in self._backend.encode_batch(whole, add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode([number for number in ids if number < self.size])).strip()

    def join(self, first: Sequence[int], second: Sequence[int] | None = None) -> tuple[list[int], list[int]]:
        """An encoder's ids and token types."""
        end = self.special("end")
        head = [self.special("start"), *first, end]
        tail = [] if second is None else [*[end] * self.doubles_end, *second, end]
        return head + tail, [0] * len(head) + [1] * len(tail)

    def save(self, folder: Path) -> None:
        write_text(folder / TOKENIZER_FILE, self._stored)


def load_tokenizer(path: Path) -> Tokenizer | None:
    """From a tokenizer.json or a WordPiece vocab.txt, or from a folder that has one."""
    library = import_extra("tokenizers", "text")
    if not (file := next((f for f in (path / TOKENIZER_FILE, path / "vocab.txt", path) if f.is_file()), None)):
        return None
    text, settings = read_text(file, 1 << 28), file.with_name("tokenizer_config.json")
    try:
        if file.suffix == ".json":
            return Tokenizer(library.Tokenizer.from_str(text))
        words = text.removesuffix("\n").split("\n")
        is_lower = not any(word.isupper() and word.isascii() and len(word) == 1 for word in words)
        lower = json.loads(read_text(settings)).get("do_lower_case", is_lower) if settings.exists() else is_lower
        made = library.BertWordPieceTokenizer({word: number for number, word in enumerate(words)}, lowercase=lower)
        return Tokenizer(library.Tokenizer.from_str(made.to_str()))
    except Exception as error:  # the library raises nothing narrower
        raise UsageError(f"{file} is not a tokenizer: {error}") from error


def train_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    """Byte-pair encoding, which unlike WordPiece learns the same on every host. Padding is 0, and the end mark 1."""
    library = import_extra("tokenizers", "text")
    made = library.Tokenizer(library.models.BPE(unk_token="[UNK]"))
    made.normalizer = library.normalizers.NFKC()
    made.pre_tokenizer = library.pre_tokenizers.Sequence(
        [library.pre_tokenizers.Metaspace(), library.pre_tokenizers.Punctuation()]
    )
    made.decoder = library.decoders.Metaspace()
    trainer = library.trainers.BpeTrainer(
        vocab_size=size, special_tokens=list(_SPECIALS), limit_alphabet=size // 2, show_progress=False
    )
    lines = [text.encode(errors="replace").decode() for text in itertools.islice(texts, MAX_TRAINING_LINES)]
    made.train_from_iterator(lines, trainer)
    return Tokenizer(made)
