"""Finds the tags of some sentences, and tokenizes the sentences into rows."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.data.classification.labelled import names_by_index
from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.source import Source, Stream
from tf_examples.data.splits import entries
from tf_examples.data.tables.schema import MAX_CLASSES
from tf_examples.data.text.rows import GROUP, IDENTITY, Row, Skipped, stored_rows, text_identity
from tf_examples.errors import UsageError, suggest
from tf_examples.models.language import names
from tf_examples.tasks.definition import ClassCounts, Context
from tf_examples.tasks.shared.text.checkpoint_head import checkpoint_head
from tf_examples.tasks.shared.text.data import SplitFiles, TextCache, TextMetadata, find_files
from tf_examples.tasks.shared.text.encoder import EncoderData
from tf_examples.tasks.shared.text.find_tokenizer import find_tokenizer, require_tokenizer
from tf_examples.tasks.token_classification.config import TaggedTextData, TokenClassificationRecipe
from tf_examples.tasks.token_classification.readers.sentences import Columns, Sentence, is_tagged_text, read_sentences
from tf_examples.tasks.token_classification.tags import OUTSIDE
from tf_examples.tasks.token_classification.windows import make_windows

# The key of a row's tags. The first token of each word that the row tags has 1 + the tag's index, and the others 0.
TAGS = "y"
# The key that is 1 in a sentence's first row, and 0 in the rows that continue it.
STARTS_SENTENCE = "starts_sentence"

# With fewer documents than this, a hold-out takes single sentences.
_LEAST_DOCUMENTS = 20
# What CoNLL-2003 and the biomedical corpora call their validation splits.
_OTHER_VALIDATION_NAMES = {"testa", "devel"}


@dataclass(frozen=True)
class TaggingMetadata(TextMetadata):
    """The tokenizer, and the tags in the order of their indices."""

    class_names: list[str]

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "class_names": self.class_names}


def load_data(recipe: TokenClassificationRecipe, context: Context) -> EncoderData[TaggingMetadata]:
    """Find the files, the tokenizer and the tags, and tokenize each split."""
    settings = recipe.data
    cache = TextCache("TokenClassification", settings, context.cache_dir)
    files = _with_other_validation(find_files(settings, context, "tagged", is_tagged_text), settings)
    tokenizer = find_tokenizer(recipe, context)
    if tokenizer is None:
        tokenizer = cache.learned_tokenizer(files.learned_from, functools.partial(_all_texts, settings))

    files = files.needed(context)
    tag_names = context.stored_metadata.get("class_names") or _find_tags(recipe, files, context.training)
    metadata = TaggingMetadata(tokenizer, tag_names)
    make_rows = functools.partial(_tagged_rows, settings, metadata)
    train = cache.token_rows(files.train, make_rows, tokenizer, (tag_names,))
    evaluation = cache.token_rows(files.eval, make_rows, tokenizer, (tag_names,))
    return EncoderData(train, evaluation, metadata, for_training=context.training, eval_is_test=files.eval_is_test)


def load_metadata(recipe: TokenClassificationRecipe, context: Context) -> TaggingMetadata:
    """Take the tokenizer and the tags from a stored run, or else from the checkpoint."""
    tag_names = context.stored_metadata.get("class_names") or checkpoint_head(recipe).class_names or ["0", "1"]
    return TaggingMetadata(require_tokenizer(recipe, context), tag_names)


def count_classes(data: EncoderData[TaggingMetadata], split: Source | Stream) -> ClassCounts:
    """Count the words with each tag in a split."""
    tag_names = data.metadata.class_names
    rows, indices = stored_rows(split)
    is_in_split = np.repeat(np.isin(np.arange(len(rows)), indices), rows.sizes(TAGS))
    counts = np.bincount(rows.values(TAGS)[is_in_split], minlength=1 + len(tag_names))
    return ClassCounts(tag_names, counts[1:].tolist(), unit="words")


def _with_other_validation(files: SplitFiles, settings: TaggedTextData) -> SplitFiles:
    has_validation = files.eval and not files.eval_is_test
    if has_validation or settings.eval or not (settings.dir and Path(settings.dir).is_dir()):
        return files
    for path in entries(Path(settings.dir)):
        is_validation = not _OTHER_VALIDATION_NAMES.isdisjoint(path.name.lower().split("."))
        if is_validation and path.is_file() and path not in files.train:
            return SplitFiles(files.train, [path])
    return files


def _sentences(settings: TaggedTextData, paths: Sequence[Path]) -> Iterator[Sentence]:
    return read_sentences(paths, Columns(settings.text, settings.label))


def _all_texts(settings: TaggedTextData, paths: list[Path]) -> Iterator[str]:
    for sentence in _sentences(settings, paths):
        yield " ".join(sentence.words)


def _find_tags(recipe: TokenClassificationRecipe, files: SplitFiles, training: bool) -> list[str]:
    """The tags of both splits, since a rare one may be in only one of them."""
    if recipe.data.labels:
        return names_by_index(read_labels(Path(recipe.data.labels)))
    found: set[str] = set()
    for sentence in _sentences(recipe.data, files.train + files.eval):
        found.update(sentence.tags)
        if len(found) > MAX_CLASSES:
            raise UsageError(f"{sentence.path} has over {MAX_CLASSES:,} different tags; see data.label")
    origin = files.learned_from[0]
    if found and all(tag.isdecimal() for tag in found):
        raise UsageError(f"the tags of {origin} are numbers; give --labels a file that has their names, one a line")

    # A fine-tuned checkpoint keeps its head and its own order.
    stored = checkpoint_head(recipe).class_names
    if stored and (found.issubset(stored) or not training):
        return stored
    if len(found) < 2:
        raise UsageError(f"{origin} has fewer than two different tags; see data.label")
    return sorted(found, key=lambda tag: (tag != OUTSIDE, tag))


def _tagged_rows(
    settings: TaggedTextData, metadata: TaggingMetadata, paths: list[Path], skipped: Skipped
) -> Iterator[Row]:
    tag_names = metadata.class_names
    indices = {str(index): index for index in range(len(tag_names))}
    indices |= {name: index for index, name in enumerate(tag_names)}
    has_documents = sum(sentence.starts_document for sentence in _sentences(settings, paths)) >= _LEAST_DOCUMENTS
    group = 0
    for sentence in _sentences(settings, paths):
        for tag in sentence.tags:
            if tag not in indices:
                raise UsageError(f"{sentence.path}, line {sentence.line}: unknown tag {tag}; {suggest(tag, tag_names)}")
        if sentence.starts_document or not has_documents:
            group += 1
        for number, window in enumerate(make_windows(sentence.words, metadata.tokenizer, settings.length_limit)):
            tags = np.zeros(len(window.inputs[names.TOKEN_IDS]), np.int32)
            tags[window.positions] = [1 + indices[sentence.tags[word]] for word in window.words]
            identity = text_identity(" ".join(sentence.words), str(number))
            yield {**window.inputs, TAGS: tags, STARTS_SENTENCE: number == 0, GROUP: group, IDENTITY: identity}
