"""Reads pairs of texts, and tokenizes them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.console import warn
from tf_examples.data.readers import find_reader
from tf_examples.data.text.rows import GROUP, Row, in_blocks
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.errors import import_extra
from tf_examples.models.language import names
from tf_examples.tasks.definition import Context, TaskData
from tf_examples.tasks.shared.text.data import TextCache, TextMetadata, find_files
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


@dataclass(frozen=True)
class TextToTextData(TaskData[TextMetadata]):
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
    cache = TextCache("TextToText", settings, context.cache_dir)
    files = find_files(settings, context, "parallel", functools.partial(is_pair_file, settings))
    tokenizer = find_tokenizer(recipe, context)
    if tokenizer is None:
        tokenizer = cache.learned_tokenizer(files.learned_from, functools.partial(_all_texts, settings))

    files = files.needed(context)
    make_rows = functools.partial(_pair_rows, settings, tokenizer)
    return TextToTextData(
        train=cache.token_rows(files.train, make_rows, tokenizer),
        eval=cache.token_rows(files.eval, make_rows, tokenizer),
        metadata=TextMetadata(tokenizer),
        scored_files=files.scored,
    )


def load_metadata(recipe: TextToTextRecipe, context: Context) -> TextMetadata:
    """Take the tokenizer from a stored run or the checkpoint."""
    return TextMetadata(require_tokenizer(recipe, context))


def encode_sources(sources: Sequence[str], tokenizer: Tokenizer, settings: PairData) -> list[list[int]]:
    """Tokenize each source with its prefix and an end mark, cut to `max_length` tokens."""
    encoded = tokenizer.encode([settings.prefix + source for source in sources])
    return [[*token_ids[: settings.max_length - 1], tokenizer.end_id] for token_ids in encoded]


def _all_texts(settings: PairData, paths: list[Path]) -> Iterator[str]:
    for pair in read_pairs(paths, PairOptions(settings, tokenizer=None)):
        yield settings.prefix + pair.source
        yield pair.references[0]


def _pair_rows(settings: PairData, tokenizer: Tokenizer, paths: list[Path]) -> Iterator[Row]:
    count = 0
    cut_count = 0
    for block in in_blocks(read_pairs(paths, PairOptions(settings, tokenizer))):
        sources = encode_sources([pair.source for pair in block], tokenizer, settings)
        whole_targets = tokenizer.encode([pair.references[0] for pair in block])
        for pair, source, whole_target in zip(block, sources, whole_targets, strict=True):
            target = [*whole_target[: settings.max_target_length - 1], tokenizer.end_id]
            yield {
                names.SOURCE_IDS: source,
                TARGET_LABELS: target,
                names.SOURCE_MASK: [1] * len(source),
                TARGET_MASK: [1] * len(target),
                PAIR_NUMBER: count,
                GROUP: pair.group,
            }
            count += 1
            if len(source) == settings.max_length or len(whole_target) >= settings.max_target_length:
                cut_count += 1
    if cut_count:
        warn(f"{cut_count:,} of {count:,} pairs were cut at data.max_length or data.max_target_length")
