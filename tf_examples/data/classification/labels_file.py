"""Reads a file that maps class names to indices."""

from __future__ import annotations

import csv
import json
import re
from pathlib import Path
from typing import Any

from tf_examples.errors import UsageError
from tf_examples.files import read_text

MAX_CLASSES = 1_000_000
_INDEX = re.compile(r"\d+(?:[.,]0+)?")
_HEADINGS = {"name", "names", "class", "classes", "label", "labels", "wnid", "synset", "category", "class_name"}


def read_labels(path: Path) -> dict[str, int]:
    """JSON (a list, name -> index, or index -> name), or lines of `name`, `name index` or `index name`."""
    text = read_text(path)
    pairs = _from_json(text, path) if text.lstrip().startswith(("{", "[")) else _from_lines(text, path)
    classes: dict[str, int] = {}
    for name, index in pairs:
        if not 0 <= index < MAX_CLASSES:
            raise UsageError(f"{path}: the index {index} of {name} is outside 0..{MAX_CLASSES - 1}")
        if classes.setdefault(name, index) != index:
            raise UsageError(f"{path}: {name} is both class {classes[name]} and class {index}")
    if not classes:
        raise UsageError(f"{path} names no class")
    return classes


def _from_json(text: str, path: Path) -> list[tuple[str, int]]:
    try:
        # As pairs, so that a name given twice is noticed.
        items: list[Any] = json.loads(text, object_pairs_hook=list)
        if text.lstrip().startswith("["):
            if any(isinstance(name, list) for name in items):
                raise ValueError("the list should hold plain names")
            return [(str(name), index) for index, name in enumerate(items)]
        if all(_INDEX.fullmatch(str(value)) for _, value in items):
            return [(name, _index(str(value))) for name, value in items]
        # Keras's imagenet_class_index.json has [wnid, name] for each index.
        return [(str(value[0] if isinstance(value, list) else value), int(key)) for key, value in items]
    except (ValueError, IndexError, RecursionError) as error:
        raise UsageError(f"{path} should be a JSON list of names, or map names and indices: {error}") from error


def _index(text: str) -> int:
    return int(re.split("[.,]", text)[0])


def _from_lines(text: str, path: Path) -> list[tuple[str, int]]:
    lines = {
        number: line.strip()
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(' \t,;"\xa0\x1a') and not line.lstrip().lower().startswith(("#", "sep="))
    }
    tables = [{number: _cells(line, separator) for number, line in lines.items()} for separator in "\t;,|: "]
    for table in tables:
        for index_column in (1, 0):
            rows = [number for number, cells in table.items() if _has_index(cells, index_column)]
            if len(rows) * 2 <= len(table) and not (rows and len(table) - len(rows) <= 2 and rows[0] != min(table)):
                continue
            # What comes before the first row is a title or a header. After it, every line must be a row.
            if strays := [number for number in table if number > rows[0] and number not in rows]:
                raise UsageError(f"{path}, line {strays[0]}: expected a name and an index, not {lines[strays[0]]!r}")
            return [(table[number][1 - index_column], _index(table[number][index_column])) for number in rows]
    names = [line.strip('"') for line in lines.values()]
    if names and names[0].lower() in _HEADINGS:
        del names[0]
    # ImageNet's synset lists put a description after each id.
    if all(re.match(r"n\d{8}\b", name) for name in names):
        names = [name[:9] for name in names]
    return [(name, index) for index, name in enumerate(names)]


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    cells = [cell.strip() for cell in cells if cell.strip()]
    if separator == " " and len(cells) > 2 and not _INDEX.fullmatch(cells[1]):
        # A name with spaces in it, after or before its index.
        return [cells[0], " ".join(cells[1:])] if _INDEX.fullmatch(cells[0]) else [" ".join(cells[:-1]), cells[-1]]
    return cells


def _has_index(cells: list[str], column: int) -> bool:
    return len(cells) > 1 and bool(_INDEX.fullmatch(cells[column]))
