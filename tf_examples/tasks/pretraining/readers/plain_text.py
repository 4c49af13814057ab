"""A corpus of plain text. A blank line or a heading ends a document, and no sequence crosses that."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data.lines import read_lines
from tf_examples.data.readers import Reader
from tf_examples.data.text.corpus_files import HEADING, is_plain_text
from tf_examples.data.text.rows import GROUP, Row, Skipped, in_blocks
from tf_examples.data.text.tokenizer import EncoderInput, Tokenizer
from tf_examples.tasks.pretraining.config import PretrainingRecipe
from tf_examples.tasks.pretraining.packing import MarkedSequence, pack_sequences

# Sequences are packed, and held out, in groups. A group is an article where headings mark them.
_GROUP_SEQUENCES = 200
_MAX_ARTICLE_SEQUENCES = 4000
# Runs of format 1 gave a pair no more room than this for its special tokens, though RoBERTa's tokenizer has four.
_FORMAT_1_SPECIAL_TOKENS = 3
_SENTENCE_END = re.compile(r"(?<=[.!?])(?= [A-Z\"])")


def _lines_of_file(path: Path) -> Iterator[str]:
    return (line for _, line in read_lines(path))


@dataclass(frozen=True)
class PlainText:
    """The files of one split, and the function that reads one of them as lines of text."""

    paths: Sequence[Path]
    lines_of: Callable[[Path], Iterator[str]]

    def texts(self) -> Iterator[str]:
        """Yield each line."""
        for path in self.paths:
            for line in self.lines_of(path):
                yield line.strip()

    def rows(self, tokenizer: Tokenizer, recipe: PretrainingRecipe, skipped: Skipped) -> Iterator[Row]:
        """Yield rows of sequences, each of which is a run of whole sentences."""
        builder = _SequenceBuilder(tokenizer, recipe, skipped)
        for number, group in enumerate(self._groups(tokenizer, builder)):
            for row in pack_sequences(group, recipe.data.max_length, recipe.data.pack):
                yield {**row, GROUP: number}

    def _groups(self, tokenizer: Tokenizer, builder: _SequenceBuilder) -> Iterator[list[EncoderInput | MarkedSequence]]:
        for path in self.paths:
            group_size = _GROUP_SEQUENCES
            for sentence, token_ids in _tokenized_sentences(self.lines_of(path), tokenizer):
                is_heading = HEADING.fullmatch(sentence) is not None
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

    def __init__(self, tokenizer: Tokenizer, recipe: PretrainingRecipe, skipped: Skipped) -> None:
        self.finished: list[EncoderInput | MarkedSequence] = []
        self._sentences: list[list[int]] = []
        # Only the first of them can be the rest of a sentence, and only the last can go on.
        self._starts_sentence = True
        self._ends_sentence = True
        self._tokenizer = tokenizer
        self._skipped = skipped
        self._as_pairs = recipe.pairs != "none"
        special_tokens = len(tokenizer.join([], [] if self._as_pairs else None).token_ids)
        if recipe.data.earlier_rules:
            special_tokens = min(special_tokens, _FORMAT_1_SPECIAL_TOKENS)
        self._room = recipe.data.max_length - special_tokens

    def add_sentence(self, token_ids: list[int]) -> None:
        """Add a sentence, in parts if it is too long. What does not fit starts a new sequence."""
        for start in range(0, len(token_ids), self._room):
            part = token_ids[start : start + self._room]
            if sum(map(len, self._sentences)) + len(part) > self._room:
                self.end_sequence()
            if not self._sentences:
                self._starts_sentence = start == 0
            self._ends_sentence = start + self._room >= len(token_ids)
            self._sentences.append(part)

    def end_sequence(self) -> None:
        """Make a sequence of the sentences so far. A single token is dropped."""
        sentences = self._sentences
        self._sentences = []
        token_ids = list(itertools.chain.from_iterable(sentences))
        if len(token_ids) < 2:
            self._skipped["pieces of text that are a single token"] += len(token_ids)
            return
        if not self._as_pairs:
            self.finished.append(self._tokenizer.join(token_ids))
            return
        # A pair is cut between two sentences, or in the middle if there is only one.
        cut = sum(map(len, sentences[: len(sentences) // 2])) or len(token_ids) // 2
        joined = self._tokenizer.join(token_ids[:cut], token_ids[cut:])

        starts = []
        for sentence in sentences:
            starts += [1] + [0] * (len(sentence) - 1)
        starts[0] = int(self._starts_sentence)
        # One mark stands before the text and one after it. The others are between the parts.
        separators = [0] * (len(joined.token_ids) - len(token_ids) - 2)
        starts = [0, *starts[:cut], *separators, *starts[cut:], int(self._ends_sentence)]
        self.finished.append(MarkedSequence(joined.token_ids, joined.token_types, starts))

    def take_finished(self) -> list[EncoderInput | MarkedSequence]:
        """Return the finished sequences, and forget them."""
        finished = self.finished
        self.finished = []
        return finished


def _tokenized_sentences(lines: Iterator[str], tokenizer: Tokenizer) -> Iterator[tuple[str, list[int]]]:
    """Yield each sentence with its ids. A blank line has none."""
    sentences = itertools.chain.from_iterable(_SENTENCE_END.split(line) for line in lines)
    for block in in_blocks(sentences):
        yield from zip(block, tokenizer.encode([sentence.strip() for sentence in block]), strict=True)


def _read(paths: Sequence[Path]) -> PlainText:
    return PlainText(paths, _lines_of_file)


READER = Reader(recognizes=is_plain_text, read=_read)
