"""Reads a corpus into packed rows, and counts its tokens."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tf_examples.data.readers import find_reader
from tf_examples.data.text.rows import IDENTITY, Row, Skipped, TokenRows, text_identity
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.files import read_json, write_json
from tf_examples.models.language import names
from tf_examples.tasks.definition import Context
from tf_examples.tasks.pretraining.config import PretrainingRecipe
from tf_examples.tasks.pretraining.readers import plain_text
from tf_examples.tasks.pretraining.readers.corpus import CORPUS, PART_KINDS, STORED_PAIR_LABELS, Corpus
from tf_examples.tasks.pretraining.sentence_pairs import second_part_kind, sequences_in
from tf_examples.tasks.shared.text.data import TextCache, TextMetadata, find_files, refuse_labels_file, skipped_in
from tf_examples.tasks.shared.text.encoder import EncoderData
from tf_examples.tasks.shared.text.find_tokenizer import find_tokenizer, require_tokenizer

_COUNTS_FILE = "word_counts.json"


@dataclass(frozen=True)
class CorpusMetadata(TextMetadata):
    """The tokenizer, and how often each token occurs in the training text, if that is known."""

    token_counts: np.ndarray | None = None

    def save_assets(self, folder: Path) -> None:
        super().save_assets(folder)
        if self.token_counts is not None:
            write_json(folder / _COUNTS_FILE, {"counts": self.token_counts.tolist()})


def is_corpus_file(path: Path) -> bool:
    """Return whether a file in a data folder is part of a corpus."""
    return find_reader(CORPUS, path) is not None


def load_data(recipe: PretrainingRecipe, context: Context) -> EncoderData[CorpusMetadata]:
    """Find the files and the tokenizer, and pack each split into rows."""
    refuse_labels_file(recipe.data, "pre-training")
    cache = TextCache("Pretraining", recipe.data, context.cache_dir)
    files = find_files(recipe.data, context, "corpus", is_corpus_file)
    tokenizer = find_tokenizer(recipe, context) or cache.learned_tokenizer(files.learned_from, _read_texts)

    def make_rows(paths: list[Path], skipped: Skipped) -> Iterator[Row]:
        for row in _open_corpus(paths).rows(tokenizer, recipe, skipped):
            # A row is packed from pieces of several texts, so its tokens stand for them.
            tokens = np.asarray(row[names.TOKEN_IDS], np.int32).tobytes().hex()
            notes: dict[str, object] = {IDENTITY: text_identity(tokens)}
            if recipe.pairs == "next_sentence" and STORED_PAIR_LABELS not in row:
                notes[PART_KINDS] = [second_part_kind(sequence) for sequence in sequences_in(row, tokenizer)]
            yield {**row, **notes}

    files = files.needed(context)
    train = cache.token_rows(files.train, make_rows, tokenizer, depends_on=(recipe.pairs,))
    evaluation = cache.token_rows(files.eval, make_rows, tokenizer, depends_on=(recipe.pairs,))
    token_counts = _count_tokens(train, tokenizer) if train else _stored_counts(context.run_folder)
    return EncoderData(
        train,
        evaluation,
        CorpusMetadata(tokenizer, token_counts),
        for_training=context.training,
        skipped=skipped_in(train, evaluation),
        eval_is_test=files.eval_is_test,
    )


def load_metadata(recipe: PretrainingRecipe, context: Context) -> CorpusMetadata:
    """Take the tokenizer from a stored run or the checkpoint."""
    return CorpusMetadata(require_tokenizer(recipe, context))


def _open_corpus(paths: list[Path]) -> Corpus:
    # A file that the user named outright may have any suffix.
    reader = find_reader(CORPUS, paths[0]) or plain_text.READER
    return reader.read(paths)


def _read_texts(paths: list[Path]) -> Iterator[str]:
    return _open_corpus(paths).texts()


def _count_tokens(rows: TokenRows, tokenizer: Tokenizer) -> np.ndarray:
    """Each count is raised by one, so that no token is impossible. Start and end marks are not counted."""
    counts = rows.token_counts(names.TOKEN_IDS, tokenizer.size) + 1
    counts[[tokenizer.start_id, tokenizer.end_id]] = 1
    return counts


def _stored_counts(run_folder: Path | None) -> np.ndarray | None:
    if run_folder is None or not (run_folder / _COUNTS_FILE).exists():
        return None
    return np.array(read_json(run_folder / _COUNTS_FILE)["counts"])
