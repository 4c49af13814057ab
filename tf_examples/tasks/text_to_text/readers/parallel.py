"""Parallel text: two files, such as train.en and train.de, with a sentence and its translation on the same line.

Only the recipe says which suffix is the source's, so this format is not registered. It is what a file is taken for
when no registered reader recognises it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.text.rows import Skipped
from tf_examples.errors import UsageError
from tf_examples.tasks.text_to_text.config import PairData
from tf_examples.tasks.text_to_text.readers.pairs import ONE_SIDE_EMPTY, Pair, PairOptions

_DEFAULT_SOURCE = "en"
_DEFAULT_TARGET = "de"
# What a source file's suffix may be in place of a language, as in fairseq's summaries, and its target's.
_TARGET_OF_SUFFIX = {".source": "target", ".src": "tgt"}


def is_source_file(path: Path, settings: PairData) -> bool:
    """Return whether the file's suffix is the source language, or says that it is a source."""
    suffix = plain_suffix(path)
    if not settings.source and suffix in _TARGET_OF_SUFFIX:
        return not _namesakes(path, _DEFAULT_SOURCE)
    language = settings.source or _DEFAULT_SOURCE
    return suffix == f".{language.lower()}"


def read_pairs(paths: Sequence[Path], options: PairOptions) -> Iterator[Pair]:
    """Yield the pairs of the source files `paths`. Without targets every line is one, even an empty line."""
    if options.with_targets:
        usual_target = _TARGET_OF_SUFFIX.get(plain_suffix(paths[0]), _DEFAULT_TARGET)
        texts = read_parallel(paths, options.settings.target or usual_target, options.skipped)
    else:
        texts = _sources_alone(paths)
    for number, (source, target) in enumerate(texts):
        yield Pair(source, [target], group=number)


def read_parallel(
    source_files: Sequence[Path], target_language: str, skipped: Skipped | None = None
) -> Iterator[tuple[str, str]]:
    """Yield each sentence with its translation. A pair with an empty side is passed over, and counted."""
    for source_file in source_files:
        target_file = _target_file(source_file, target_language)
        for source, target in itertools.zip_longest(_stripped_lines(source_file), _stripped_lines(target_file)):
            if source and target:
                yield source, target
            # One file may end in more blank lines than the other.
            elif None in (source, target) and (source or target):
                raise UsageError(
                    f"{source_file} has {_count_lines(source_file):,} lines and {target_file} has "
                    f"{_count_lines(target_file):,}; they should be equal"
                )
            elif (source or target) and skipped is not None:
                skipped[ONE_SIDE_EMPTY] += 1


def _sources_alone(paths: Sequence[Path]) -> Iterator[tuple[str, str]]:
    for path in paths:
        for line in _stripped_lines(path):
            yield line, ""


def _target_file(source_file: Path, language: str) -> Path:
    matches = _namesakes(source_file, language)
    if not matches:
        raise UsageError(f"{source_file} has no {_stem(source_file)}.{language} beside it")
    return min(matches)


def _namesakes(file: Path, language: str) -> list[Path]:
    """Either file may be gzipped, and letter case does not matter."""
    name = f"{_stem(file)}.{language}".lower()
    return [path for path in file.parent.iterdir() if path.name.lower().removesuffix(".gz") == name]


def _stem(file: Path) -> str:
    return file.name[: file.name.lower().rindex(plain_suffix(file))]


def _stripped_lines(path: Path) -> Iterator[str]:
    return (line.strip() for _, line in read_lines(path))


def _count_lines(path: Path) -> int:
    return sum(1 for _ in read_lines(path))
