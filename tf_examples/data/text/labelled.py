"""Texts with labels: GLUE's files, or any CSV, TSV or JSON Lines."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.delimited import column_key, open_delimited
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.errors import UsageError, suggest

_LABELS = ("label", "gold_label", "quality", "is_duplicate", "target", "class", "sentiment", "category", "score")
_TEXTS = (
    *(("sentence1", "sentence2"), ("question1", "question2"), ("1_string", "2_string"), ("question", "sentence")),
    *(("premise", "hypothesis"), ("source", "target"), ("input", "output"), ("sentence",), ("text",), ("review",)),
)
_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")


class Labelled(NamedTuple):
    path: Path
    line: int
    texts: tuple[str, ...]
    label: str


def is_text_table(path: Path) -> bool:
    return plain_suffix(path) in _SUFFIXES and not path.name.lower().startswith(("readme", "license"))


def _records(path: Path, known: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    if plain_suffix(path) not in (".jsonl", ".ndjson", ".json"):
        table = open_delimited(path, known)
        keys = [column_key(name) for name in table.header or (f"column_{n + 1}" for n in range(table.width))]
        yield from ((line, dict(zip(keys, cells, strict=True))) for line, cells in table.rows())
        return
    for line, text in read_lines(path):
        if text.strip():
            try:
                fields = json.loads(text).items()
            except (ValueError, AttributeError, RecursionError) as error:
                raise UsageError(f"{path}, line {line}: expected one JSON object: {error}") from error
            yield line, {column_key(key): "" if value is None else str(value).strip() for key, value in fields}


def read_labelled(
    paths: Sequence[Path], text_columns: Sequence[str], label_column: str | None, labelled: bool = True
) -> Iterator[Labelled]:
    """Without names, usual ones are looked for. Failing that, the longest column is the text."""
    for path in paths:
        if not labelled and plain_suffix(path) == ".txt":
            yield from (Labelled(path, line, (text.strip(),), "") for line, text in read_lines(path) if text.strip())
            continue
        records = _records(path, [*text_columns, *filter(None, [label_column]), *_LABELS, *itertools.chain(*_TEXTS)])
        if not (sample := list(itertools.islice(records, 200))):
            raise UsageError(f"{path} has no rows")
        columns = {name: [row.get(name, "") for _, row in sample] for name in sample[0][1] if name}
        label = column_key(label_column) if label_column else next((name for name in _LABELS if name in columns), None)
        others = [name for name in columns if name != label]
        texts = [*map(column_key, text_columns)] or next(
            (list(names) for names in _TEXTS if set(names) <= set(others)), []
        )
        texts = texts or sorted(others, key=lambda name: -sum(map(len, columns[name])))[:1] or ["text"]
        if labelled and label is None:
            # CoLA has its source first and its label second, with no header.
            rest = [name for name in columns if name not in texts]
            if len(rest) != 1 and not (len(rest) == 3 and set(columns.get("column_2", "?")) <= {"0", "1"}):
                raise UsageError(
                    f"{path}: name the label with --set data.label=NAME; the columns are {', '.join(columns)}"
                )
            label = rest[len(rest) // 2]
        for line, row in itertools.chain(sample, records):
            for name in (*texts, *[label] * labelled):
                if name not in row:
                    raise UsageError(f"{path}, line {line}: there is no {name}; {suggest(str(name), row)}")
            if labelled and row[str(label)] in ("", "?", "-"):
                raise UsageError(f"{path}, line {line}: the label is missing")
            yield Labelled(path, line, tuple(row[name] for name in texts), row[str(label)] if labelled else "")
