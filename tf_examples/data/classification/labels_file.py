"""Reads a file that maps class names to indices."""

from __future__ import annotations

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

from tf_examples.data.delimited import open_delimited
from tf_examples.errors import UsageError
from tf_examples.files import read_text

MAX_CLASSES = 1_000_000

# Each class's name and index, in the file's order.
Pairs = list[tuple[str, int]]

# A spreadsheet may have written 3 as 3.0 or 3,0.
_INDEX = re.compile(r"\d+(?:[.,]0+)?")
# Where the shared reader finds one column, a name and an index may still stand around a space or a colon.
_INDEX_LAST = re.compile(r"(.*?[^\s:])[\s:]+(\d+)")
_INDEX_FIRST = re.compile(r"(\d+)[\s:]+(.+)")
_INDEX_CELL = re.compile(r'(^|[\t;,|])[\s"]*\d+([.,]0+)?[\s"]*[\t;,|]|[\t;,|][\s"]*\d+([.,]0+)?[\s"]*$')
# A line of nothing but these is empty. The last two are a no-break space and the end-of-file mark of DOS.
_FILLER = ' \t,;"\xa0\x1a'
_COMMENT_STARTS = ("#", "sep=")
_MAX_HEADER_LINES = 2
_HEADINGS = {"name", "names", "class", "classes", "label", "labels", "wnid", "synset", "category", "class_name"}
_WORDNET_ID = re.compile(r"n\d{8}\b")


def read_labels(path: Path) -> dict[str, int]:
    """Read the file that `--labels` names.

    Args:
        path: JSON (a list of names, names to indices, or indices to names), or lines of `name`, `name index` or
            `index name` with any usual separator.

    Returns:
        The index of each class name. Several names may share an index.
    """
    text = read_text(path)
    is_json = text.lstrip().startswith(("{", "["))
    pairs = _from_json(text, path) if is_json else _from_lines(text, path)
    classes: dict[str, int] = {}
    for written_name, index in pairs:
        # A folder's name is compared in this form.
        name = written_name if is_json else unicodedata.normalize("NFC", written_name)
        if not 0 <= index < MAX_CLASSES:
            raise UsageError(f"{path}: the index {index} of {name} is outside 0..{MAX_CLASSES - 1}")
        if name in classes and classes[name] != index:
            raise UsageError(f"{path}: {name} is both class {classes[name]} and class {index}")
        classes[name] = index
    if not classes:
        raise UsageError(f"{path} names no class")
    return classes


def _is_index(text: str) -> bool:
    return bool(_INDEX.fullmatch(text))


def _parse_index(text: str) -> int:
    return int(re.split("[.,]", text)[0])


def _from_json(text: str, path: Path) -> Pairs:
    try:
        # An object becomes a list of its items, so that a name given twice is noticed.
        items = json.loads(text, object_pairs_hook=list)
        return _from_json_list(items) if text.lstrip().startswith("[") else _from_json_object(items)
    except (ValueError, IndexError, RecursionError) as error:
        raise UsageError(f"{path} should be a JSON list of names, or map names and indices: {error}") from error


def _from_json_list(names: list[Any]) -> Pairs:
    if any(isinstance(name, list) for name in names):
        raise ValueError("the list should hold plain names")
    return [(str(name), index) for index, name in enumerate(names)]


def _from_json_object(items: list[tuple[str, Any]]) -> Pairs:
    if all(_is_index(str(value)) for _, value in items):
        return [(name, _parse_index(str(value))) for name, value in items]
    pairs = []
    for key, value in items:
        # Keras's imagenet_class_index.json has [WordNet id, name] for each index.
        name = value[0] if isinstance(value, list) else value
        pairs.append((str(name), int(key)))
    return pairs


def _from_lines(text: str, path: Path) -> Pairs:
    lines = {}
    for number, line in enumerate(text.split("\n"), 1):
        is_comment = line.lstrip().lower().startswith(_COMMENT_STARTS)
        if line.strip(_FILLER) and not is_comment:
            lines[number] = line.strip()

    if not lines:
        return []
    for table in (_delimited_cells(path, lines), _spaced_cells(lines)):
        for name_column, index_column in ((0, 1), (1, 0)):
            rows = {}
            for number, cells in table.items():
                if len(cells) > 1 and _is_index(cells[index_column]):
                    rows[number] = (cells[name_column], _parse_index(cells[index_column]))
            if _is_table(rows, lines):
                _refuse_stray_lines(rows, lines, path)
                return list(rows.values())
    return _from_plain_names(list(lines.values()))


def _is_table(rows: dict[int, tuple[str, int]], lines: dict[int, str]) -> bool:
    """Whether most lines are rows, or all are but for a short header. Both are keyed by line number."""
    if 2 * len(rows) > len(lines):
        return True
    has_header = bool(rows) and min(rows) > min(lines)
    return has_header and len(lines) - len(rows) <= _MAX_HEADER_LINES


def _refuse_stray_lines(rows: dict[int, tuple[str, int]], lines: dict[int, str], path: Path) -> None:
    """What comes before the first row is a title or a header. After it, every line must be a row."""
    first_row = min(rows)
    strays = [number for number in lines if number > first_row and number not in rows]
    if strays:
        raise UsageError(f"{path}, line {strays[0]}: expected a name and an index, not {lines[strays[0]]!r}")


def _from_plain_names(lines: list[str]) -> Pairs:
    names = [line.strip('"') for line in lines]
    if names and names[0].lower() in _HEADINGS:
        del names[0]
    # ImageNet's synset lists put a description after each id.
    wordnet_ids = [_WORDNET_ID.match(name) for name in names]
    if all(wordnet_ids):
        names = [match[0] for match in wordnet_ids if match]
    return [(name, index) for index, name in enumerate(names)]


def _delimited_cells(path: Path, lines: dict[int, str]) -> dict[int, list[str]]:
    """The filled cells of each line, if the file is a table with a column of indices."""
    if not any(_INDEX_CELL.search(line) for line in lines.values()):
        # Names may have any number of commas, as ImageNet's do.
        return {}
    table = open_delimited(path, _HEADINGS)
    return {row.line: [cell for cell in row.cells if cell] for row in table.rows() if row.line in lines}


def _spaced_cells(lines: dict[int, str]) -> dict[int, list[str]]:
    """The name and the index of each line that has them around a space or a colon. Either may come first."""
    tables = []
    for pattern in (_INDEX_LAST, _INDEX_FIRST):
        matches = {number: pattern.fullmatch(line.strip(_FILLER)) for number, line in lines.items()}
        tables.append(
            {number: [cell.strip('"') for cell in match.groups()] for number, match in matches.items() if match}
        )
    return max(tables, key=len)
