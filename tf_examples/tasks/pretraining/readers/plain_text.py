"""A corpus of plain text. A blank line or a heading ends a document, and no sequence crosses that."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.readers import Reader
from tf_examples.data.text.rows import GROUP, Row, in_blocks
from tf_examples.data.text.tokenizer import EncoderInput, Tokenizer
from tf_examples.tasks.pretraining.config import PretrainingRecipe
from tf_examples.tasks.pretraining.packing import pack_sequences

# Sequences are packed, and held out, in groups. A group is an article where headings mark them.
_GROUP_SEQUENCES = 200
_MAX_ARTICLE_SEQUENCES = 4000
# WikiText's form: " = Title = ".
_HEADING = re.compile(r"\s*= [^=].*[^=] =\s*")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?= [A-Z\"])")


@dataclass(frozen=True)
class PlainText:
    """The text files of one split."""

    paths: Sequence[Path]

    def texts(self) -> Iterator[str]:
        """Yield each line."""
        for path in self.paths:
            for _, line in read_lines(path):
                yield line.strip()

    def rows(self, tokenizer: Tokenizer, recipe: PretrainingRecipe) -> Iterator[Row]:
        """Yield rows of sequences, each of which is a run of whole sentences."""
        builder = _SequenceBuilder(tokenizer, recipe.data.max_length, as_pairs=recipe.pairs != "none")
        for number, group in enumerate(self._groups(tokenizer, builder)):
            for row in pack_sequences(group, recipe.data.max_length, recipe.data.pack):
                yield {**row, GROUP: number}

    def _groups(self, tokenizer: Tokenizer, builder: _SequenceBuilder) -> Iterator[list[EncoderInput]]:
        for path in self.paths:
            group_size = _GROUP_SEQUENCES
            for sentence, token_ids in _tokenized_sentences(path, tokenizer):
                is_heading = _HEADING.fullmatch(sentence) is not None
                if is_heading:
                    group_size = _MAX_ARTICLE_SEQUENCES
                if is_heading or not token_ids:
                    builder.end_sequence()
                if builder.finished and (is_heading or len(builder.finished) >= group_size):
                    yield builder.take_finished()
                builder.add_sentence(token_ids)
            builder.end_sequence()
        yield builder.take_finished()


class _SequenceBuilder:
    """Collects sentences into sequences of at most `max_length` tokens, special tokens included."""

    def __init__(self, tokenizer: Tokenizer, max_length: int, as_pairs: bool) -> None:
        self.finished: list[EncoderInput] = []
        self._sentences: list[list[int]] = []
        self._tokenizer = tokenizer
        self._as_pairs = as_pairs
        special_tokens = 3 if as_pairs else 2
        self._room = max_length - special_tokens

    def add_sentence(self, token_ids: list[int]) -> None:
        """Add a sentence, in parts if it is too long. What does not fit starts a new sequence."""
        for start in range(0, len(token_ids), self._room):
            part = token_ids[start : start + self._room]
            if sum(map(len, self._sentences)) + len(part) > self._room:
                self.end_sequence()
            self._sentences.append(part)

    def end_sequence(self) -> None:
        """Make a sequence of the sentences so far. A single token is dropped."""
        sentences = self._sentences
        self._sentences = []
        token_ids = list(itertools.chain.from_iterable(sentences))
        if len(token_ids) < 2:
            return
        if not self._as_pairs:
            self.finished.append(self._tokenizer.join(token_ids))
            return
        # A pair is cut between two sentences, or in the middle if there is only one.
        cut = sum(map(len, sentences[: len(sentences) // 2])) or len(token_ids) // 2
        self.finished.append(self._tokenizer.join(token_ids[:cut], token_ids[cut:]))

    def take_finished(self) -> list[EncoderInput]:
        """Return the finished sequences, and forget them."""
        finished = self.finished
        self.finished = []
        return finished


def _tokenized_sentences(path: Path, tokenizer: Tokenizer) -> Iterator[tuple[str, list[int]]]:
    """Yield each sentence with its ids. A blank line has none."""
    sentences = itertools.chain.from_iterable(_SENTENCE_END.split(line) for _, line in read_lines(path))
    for block in in_blocks(sentences):
        yield from zip(block, tokenizer.encode([sentence.strip() for sentence in block]), strict=True)


def _is_plain_text(path: Path) -> bool:
    has_text_suffix = plain_suffix(path) in (".txt", ".tokens", ".raw")
    return has_text_suffix and not path.name.lower().startswith(("readme", "license", "vocab"))


READER = Reader(recognizes=_is_plain_text, read=PlainText)
