"""Reads pairs of texts, and tokenizes them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.data.readers import find_reader
from tf_examples.data.text.rows import GROUP, IDENTITY, Row, Skipped, TokenRows, in_blocks, text_identity
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.models.language import names
from tf_examples.tasks.definition import Context, TaskData
from tf_examples.tasks.shared.text.data import TextCache, TextMetadata, find_files, refuse_labels_file, skipped_in
from tf_examples.tasks.shared.text.find_tokenizer import find_tokenizer, require_tokenizer
from tf_examples.tasks.text_to_text.config import PairData, TextToTextRecipe
from tf_examples.tasks.text_to_text.metrics import import_scorers
from tf_examples.tasks.text_to_text.readers import parallel
from tf_examples.tasks.text_to_text.readers.pairs import TEXT_PAIRS, Pair, PairOptions

# The keys of a row besides the model's inputs. The strings name files in users' caches.
# The target's tokens with their end mark, and a mask that is 0 at their padding.
TARGET_LABELS = "words"
TARGET_MASK = "target_mask"
# The pair's number in its split.
PAIR_NUMBER = "pair"


# Tensor2Tensor's limit on how many tokens a generated text may be longer than its source.
_USUAL_EXTRA_LENGTH = 50
# Where the training targets need more, they get that and this share again.
_EXTRA_LENGTH_MARGIN = 0.5


@dataclass(frozen=True)
class PairMetadata(TextMetadata):
    """The tokenizer, and how many tokens a generated text may be longer than its source."""

    extra_length: int = _USUAL_EXTRA_LENGTH

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "extra_length": self.extra_length}


@dataclass(frozen=True)
class TextToTextData(TaskData[PairMetadata]):
    """The rows of each split.

    Attributes:
        scored_files: The files whose pairs the evaluation's rows refer to by number.
    """

    scored_files: list[Path]


def is_pair_file(settings: PairData, path: Path) -> bool:
    """Return whether a file in a data folder holds pairs, or is the source side of parallel text."""
    return parallel.is_source_file(path, settings) or find_reader(TEXT_PAIRS, path) is not None


def read_pairs(paths: Sequence[Path], options: PairOptions) -> Iterator[Pair]:
    """Read the files of one split, in the format of the first."""
    reader = find_reader(TEXT_PAIRS, paths[0])
    if reader is None:
        return parallel.read_pairs(paths, options)
    return reader.read(paths, options)


def load_data(recipe: TextToTextRecipe, context: Context) -> TextToTextData:
    """Find the files and the tokenizer, and tokenize each split."""
    import_scorers(recipe.metric)
    settings = recipe.data
    refuse_labels_file(settings, "a task that writes text")
    cache = TextCache("TextToText", settings, context.cache_dir)
    files = find_files(settings, context, "parallel", functools.partial(is_pair_file, settings))
    tokenizer = find_tokenizer(recipe, context)
    if tokenizer is None:
        tokenizer = cache.learned_tokenizer(files.learned_from, functools.partial(_all_texts, settings))

    files = files.needed(context)
    make_rows = functools.partial(_pair_rows, settings, tokenizer)
    train = cache.token_rows(files.train, make_rows, tokenizer)
    evaluation = cache.token_rows(files.eval, make_rows, tokenizer)
    if context.stored_metadata or settings.earlier_rules:
        extra_length = context.stored_metadata.get("extra_length", _USUAL_EXTRA_LENGTH)
    else:
        extra_length = _fitting_extra_length(train or evaluation)

    skipped = skipped_in(train, evaluation)
    too_long = _count_too_long(evaluation or train, recipe.max_new_tokens, extra_length)
    skipped["targets that are longer than a generated text may be"] += too_long
    return TextToTextData(
        train=train,
        eval=evaluation,
        metadata=PairMetadata(tokenizer, extra_length),
        scored_files=files.scored,
        skipped=+skipped,
        eval_is_test=files.eval_is_test,
    )


def load_metadata(recipe: TextToTextRecipe, context: Context) -> PairMetadata:
    """Take the tokenizer from a stored run or the checkpoint."""
    extra_length = context.stored_metadata.get("extra_length", _USUAL_EXTRA_LENGTH)
    return PairMetadata(require_tokenizer(recipe, context), extra_length)


def encode_sources(
    sources: Sequence[str], tokenizer: Tokenizer, settings: PairData
) -> tuple[list[list[int]], list[bool]]:
    """Tokenize each source with its prefix and its marks, in at most `max_length` tokens. Also say which were cut."""
    prefixed = [settings.prefix + source for source in sources]
    return _encode(prefixed, tokenizer, settings.length_limit, settings.start_mark)


def _encode(
    texts: Sequence[str], tokenizer: Tokenizer, limit: int, start_mark: bool
) -> tuple[list[list[int]], list[bool]]:
    start = [tokenizer.start_id] if start_mark else []
    unended = [start + token_ids for token_ids in tokenizer.encode(texts)]
    room = limit - 1
    return [[*token_ids[:room], tokenizer.end_id] for token_ids in unended], [len(ids) > room for ids in unended]


def _extra_lengths(rows: TokenRows | None) -> np.ndarray:
    """By how many tokens each target is longer than its source."""
    return rows.sizes(TARGET_LABELS) - rows.sizes(names.SOURCE_IDS) if rows else np.zeros(0, np.int64)


def _count_too_long(rows: TokenRows | None, max_new_tokens: int | None, extra_length: int) -> int:
    if rows and max_new_tokens:
        return int(np.sum(rows.sizes(TARGET_LABELS) > max_new_tokens))
    return int(np.sum(_extra_lengths(rows) > extra_length))


def _fitting_extra_length(rows: TokenRows | None) -> int:
    needed = int(_extra_lengths(rows).max(initial=0))
    return max(_USUAL_EXTRA_LENGTH, round(needed * (1 + _EXTRA_LENGTH_MARGIN)))


def _all_texts(settings: PairData, paths: list[Path]) -> Iterator[str]:
    for pair in read_pairs(paths, PairOptions(settings, tokenizer=None)):
        yield settings.prefix + pair.source
        yield pair.references[0]


def _pair_rows(settings: PairData, tokenizer: Tokenizer, paths: list[Path], skipped: Skipped) -> Iterator[Row]:
    count = 0
    for block in in_blocks(read_pairs(paths, PairOptions(settings, tokenizer, skipped=skipped))):
        sources, are_cut = encode_sources([pair.source for pair in block], tokenizer, settings)
        skipped[f"sources cut at {settings.length_limit:,} tokens"] += sum(are_cut)
        target_texts = [pair.references[0] for pair in block]
        targets, are_cut = _encode(target_texts, tokenizer, settings.target_limit, settings.start_mark)
        skipped[f"targets cut at {settings.target_limit:,} tokens"] += sum(are_cut)
        for pair, source, target in zip(block, sources, targets, strict=True):
            yield {
                names.SOURCE_IDS: source,
                TARGET_LABELS: target,
                names.SOURCE_MASK: [1] * len(source),
                TARGET_MASK: [1] * len(target),
                PAIR_NUMBER: count,
                GROUP: pair.group,
                IDENTITY: text_identity(pair.source),
            }
            count += 1
