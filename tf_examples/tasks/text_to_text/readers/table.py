"""Pairs in two columns of a table: CSV, TSV, JSON Lines, Parquet or Arrow."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_examples.data import hugging_face
from tf_examples.data.delimited import column_key
from tf_examples.data.lines import plain_suffix
from tf_examples.data.readers import Reader
from tf_examples.data.text.tables import Columns, cell_in, open_text_table, text_in
from tf_examples.errors import UsageError
from tf_examples.tasks.text_to_text.config import PairData
from tf_examples.tasks.text_to_text.readers.pairs import ONE_SIDE_EMPTY, Pair, PairOptions
from tf_examples.tasks.text_to_text.readers.squad import read_question_pairs

# Hugging Face keeps the languages in one object, whose fields are read as `translation_en` and so on.
_LANGUAGE_PREFIX = "translation_"
_DEFAULT_LANGUAGE = "en"
_USUAL_COLUMNS = (
    ("source", "target"),
    ("input", "output"),
    ("article", "highlights"),
    ("document", "summary"),
    ("dialogue", "summary"),
    ("text", "summary"),
)


def _is_table(path: Path) -> bool:
    return plain_suffix(path) in (".csv", ".tsv", ".jsonl") or hugging_face.is_shard(path)


def _read_pairs(paths: Sequence[Path], options: PairOptions) -> Iterator[Pair]:
    settings = options.settings
    known_columns = [*filter(None, (settings.source, settings.target)), *itertools.chain(*_USUAL_COLUMNS)]
    numbers = itertools.count()
    for path in paths:
        table = open_text_table(path, known_columns)
        if _holds_questions(table.columns, options) and plain_suffix(path) not in (".csv", ".tsv"):
            yield from read_question_pairs(paths, options)
            return
        source_key, target_key = _pair_columns(path, table.columns, settings)
        for line, cells in table.rows:
            location = f"{path}, line {line}"
            source = text_in(cells, source_key, location)
            if not options.with_targets:
                yield Pair(source, [""], group=next(numbers))
                continue
            target = cell_in(cells, target_key, location)
            if target and (source or settings.earlier_rules):
                # A list holds several accepted outputs.
                yield Pair(source, [target] if isinstance(target, str) else list(target), group=next(numbers))
            else:
                options.skipped[ONE_SIDE_EMPTY] += 1


def _holds_questions(columns: Columns, options: PairOptions) -> bool:
    if options.settings.source or options.settings.target or "source" in columns:
        return False
    has_answers = "answers" in columns or "answers_text" in columns
    return "question" in columns and "context" in columns and (has_answers or not options.with_targets)


def _pair_columns(path: Path, columns: Columns, settings: PairData) -> tuple[str, str]:
    """The keys of the source's and the target's column."""
    source = column_key(settings.source or "")
    target = column_key(settings.target or "")
    languages = [key.removeprefix(_LANGUAGE_PREFIX) for key in columns if key.startswith(_LANGUAGE_PREFIX)]
    if not languages or (source or "source") in columns:
        usual_source, usual_target = next((pair for pair in _USUAL_COLUMNS if pair[0] in columns), _USUAL_COLUMNS[0])
        return source or usual_source, target or usual_target

    source = source.removeprefix(_LANGUAGE_PREFIX)
    target = target.removeprefix(_LANGUAGE_PREFIX)
    if not source:
        candidates = [language for language in languages if language != target]
        source = candidates[0] if len(candidates) == 1 else _DEFAULT_LANGUAGE
    others = [language for language in languages if language != source]
    if source not in languages or (not target and len(others) > 1):
        raise UsageError(f"{path} has the languages {', '.join(languages)}; choose with data.source and data.target")
    return _LANGUAGE_PREFIX + source, _LANGUAGE_PREFIX + (target or next(iter(others), ""))


READER = Reader(recognizes=_is_table, read=_read_pairs)
