"""Finds a corpus and its tokenizer, and packs each split into rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.data.splits import entries, split_word
from tf_examples.data.text.corpus_files import is_plain_text
from tf_examples.data.text.rows import Row, Skipped
from tf_examples.data.text.tokenizer import Tokenizer, train_byte_tokenizer
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, TaskData
from tf_examples.tasks.language_modeling.config import DocumentData, LanguageModelingRecipe
from tf_examples.tasks.language_modeling.documents import is_document_file, read_passages
from tf_examples.tasks.language_modeling.packing import choose_grouping, pack_rows
from tf_examples.tasks.shared.text.data import TextCache, TextMetadata, find_files, refuse_labels_file
from tf_examples.tasks.shared.text.find_tokenizer import find_tokenizer, require_tokenizer


@dataclass(frozen=True)
class DocumentMetadata(TextMetadata):
    """The tokenizer, and the id of the token that ends a document."""

    end_id: int

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "end_id": self.end_id}


def load_data(recipe: LanguageModelingRecipe, context: Context) -> TaskData[DocumentMetadata]:
    """Find the files and the tokenizer, and pack each split into rows."""
    settings = recipe.data
    refuse_labels_file(settings, "language modelling")
    cache = TextCache("LanguageModeling", settings, context.cache_dir)
    files = find_files(_with_all_texts_of_folder(settings), context, "corpus", is_document_file)

    def read_lines(paths: list[Path]) -> Iterator[str]:
        for passage in read_passages(paths, settings.text):
            yield from passage.text.splitlines(keepends=True)

    tokenizer = find_tokenizer(recipe, context)
    if tokenizer is None:
        tokenizer = cache.learned_tokenizer(files.learned_from, read_lines, train_byte_tokenizer)
    metadata = _with_end_mark(tokenizer, settings)

    def make_rows(paths: list[Path], skipped: Skipped) -> Iterator[Row]:
        if not any(read_passages(paths, settings.text)):
            raise UsageError(f"{paths[0]} has no text")
        grouping = choose_grouping(read_passages(paths, settings.text), settings.length_limit)
        passages = read_passages(paths, settings.text)
        return pack_rows(passages, metadata.tokenizer, metadata.end_id, settings.length_limit, grouping)

    files = files.needed(context)
    train = cache.token_rows(files.train, make_rows, tokenizer)
    evaluation = cache.token_rows(files.eval, make_rows, tokenizer)
    return TaskData(train, evaluation, metadata, eval_is_test=files.eval_is_test)


def load_metadata(recipe: LanguageModelingRecipe, context: Context) -> DocumentMetadata:
    """Take the tokenizer from a stored run or the checkpoint."""
    return _with_end_mark(require_tokenizer(recipe, context), recipe.data)


def _with_end_mark(tokenizer: Tokenizer, settings: DocumentData) -> DocumentMetadata:
    end_id = tokenizer.end_id if settings.end_id is None else settings.end_id
    if end_id >= tokenizer.size:
        raise UsageError(
            f"the end mark is {end_id} (data.end_id, or the checkpoint's eos_token_id), but the tokenizer has "
            f"{tokenizer.size:,} pieces; give its id with --set data.end_id=ID"
        )
    return DocumentMetadata(tokenizer, end_id)


def _with_all_texts_of_folder(settings: DocumentData) -> DocumentData:
    """A folder of texts whose names mention no split, such as books, is one corpus."""
    if settings.train or not settings.dir or not Path(settings.dir).is_dir():
        return settings
    paths = entries(Path(settings.dir))
    if not any(map(is_plain_text, paths)) or any(split_word(path.name) for path in paths):
        return settings
    return settings.model_copy(update={"train": settings.dir, "dir": None})
