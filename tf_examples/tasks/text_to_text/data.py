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
from tf_examples.errors import import_extra
from tf_examples.models.language import names
from tf_examples.tasks.definition import Context, TaskData
from tf_examples.tasks.shared.text.data import TextCache, TextMetadata, find_files, refuse_labels_file, skipped_in
from tf_examples.tasks.shared.text.find_tokenizer import find_tokenizer, require_tokenizer
from tf_examples.tasks.text_to_text.config import PairData, TextToTextRecipe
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
    # A missing package should stop the run now, and not at its first evaluation.
    import_extra("sacrebleu", "text")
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
    too_long = _extra_lengths(evaluation or train) > extra_length
    skipped["targets that are longer than a generated text may be"] += int(too_long.sum())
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
    """Tokenize each source with its prefix and an end mark, in at most `max_length` tokens. Also say which were cut."""
    room = settings.length_limit - 1
    encoded = tokenizer.encode([settings.prefix + source for source in sources])
    return [[*token_ids[:room], tokenizer.end_id] for token_ids in encoded], [len(ids) > room for ids in encoded]


def _extra_lengths(rows: TokenRows | None) -> np.ndarray:
    """By how many tokens each target is longer than its source."""
    return rows.sizes(TARGET_LABELS) - rows.sizes(names.SOURCE_IDS) if rows else np.zeros(0, np.int64)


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
        whole_targets = tokenizer.encode([pair.references[0] for pair in block])
        for pair, source, whole_target in zip(block, sources, whole_targets, strict=True):
            target = [*whole_target[: settings.target_limit - 1], tokenizer.end_id]
            skipped[f"targets cut at {settings.target_limit:,} tokens"] += len(whole_target) >= settings.target_limit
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
