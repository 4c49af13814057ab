"""Two text files with a sentence and its translation on the same line of each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.errors import UsageError


def language_of(path: Path) -> str:
    return plain_suffix(path)[1:]


def read_parallel(sources: Sequence[Path], target_language: str) -> Iterator[tuple[str, str]]:
    """A pair with an empty side is passed over."""
    for source in sources:
        stem = source.name[: source.name.lower().rindex(plain_suffix(source))]
        targets = [
            path
            for path in source.parent.iterdir()
            if path.name.lower().removesuffix(".gz") == f"{stem}.{target_language}".lower()
        ]
        if not targets:
            raise UsageError(f"{source} has no {stem}.{target_language} beside it")
        target, ended = min(targets), (0, "")
        for first, second in itertools.zip_longest(read_lines(source), read_lines(target), fillvalue=ended):
            if ended in (first, second) and (first[1] + second[1]).strip():
                counts = [sum(1 for _ in read_lines(path)) for path in (source, target)]
                raise UsageError(
                    f"{source} has {counts[0]:,} lines and {target} has {counts[1]:,}; they should be equal"
                )
            if first[1].strip() and second[1].strip():
                yield first[1].strip(), second[1].strip()
