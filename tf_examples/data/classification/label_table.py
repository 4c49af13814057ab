"""Reads a table that lists images and their labels: CSV, TSV, JSON Lines, Parquet, or lines of a path and a label."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tf_examples.data import hugging_face
from tf_examples.data.classification.finder import ImageFinder
from tf_examples.data.delimited import column_key, open_delimited
from tf_examples.data.image_files import is_image_name
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.errors import UsageError, suggest

MAX_ROWS = 20_000_000
SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet")
# The usual names of the column of images, the likeliest first.
IMAGE_COLUMNS = (
    *("file_name", "filename", "filepath", "file_path", "filepaths", "image_path", "path", "file", "image"),
    *("image_name", "image_id", "imageid", "img", "id_code", "id", "name"),
)

# The column into which the path of each row's image is written, once it is found.
FILE_COLUMN = "file path"

_HEADINGS = (*IMAGE_COLUMNS, "label", "labels")
_SAMPLE_ROWS = 50

# A cell is text, or a list of texts where JSON or Arrow had a list.
Cell = str | list[str]


@dataclass
class LabelTable:
    """The rows of one file or split.

    Attributes:
        path: The file, for messages.
        columns: The cells of each column. A file without a header has `column 1`, `column 2`, and so on.
        places: Each row's place, such as `line 7`, for messages.
        class_names: For a column that declares its classes, their names. Its cells hold those names.
        separator: The character between cells, if the file has one.
    """

    path: Path
    columns: dict[str, list[Cell]]
    places: list[str]
    class_names: dict[str, list[str]] = field(default_factory=dict)
    separator: str = ","

    def __len__(self) -> int:
        return len(self.places)

    def where(self, row: int) -> str:
        """Return the place of a row, to start a message with."""
        return f"{self.path}, {self.places[row]}"

    def find(self, name: str) -> str | None:
        """Return the column that is called `name`, but perhaps for letter case and punctuation."""
        if name in self.columns:
            return name
        return next((column for column in self.columns if column_key(column) == column_key(name)), None)

    def require(self, name: str, setting: str) -> str:
        """Do what `find` does, and refuse a name that `setting` gave and the table lacks."""
        column = self.find(name)
        if column is None:
            raise UsageError(f"{setting}: {self.path} has no column {name}; {suggest(name, self.columns)}")
        return column

    def take(self, rows: Sequence[int]) -> LabelTable:
        """Return some of the rows."""
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return LabelTable(self.path, columns, [self.places[row] for row in rows], self.class_names, self.separator)


def is_table(path: Path) -> bool:
    """Return whether a file is named as a table."""
    return plain_suffix(path) in SUFFIXES and path.is_file()


def read_table(path: Path, sample: bool = False) -> LabelTable:
    """Read a whole table, or with `sample` its first rows."""
    limit = _SAMPLE_ROWS if sample else MAX_ROWS + 1
    if hugging_face.is_shard(path):
        rows = ((f"row {number}", row) for number, row in enumerate(hugging_face.read_rows(path)))
        table = from_objects(path, itertools.islice(rows, limit), hugging_face.class_names(path))
    elif plain_suffix(path) in (".jsonl", ".ndjson"):
        table = from_objects(path, itertools.islice(_json_lines(path), limit), {})
    else:
        table = _read_delimited(path, limit)
    if len(table) > MAX_ROWS:
        raise UsageError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
    return table


def _read_delimited(path: Path, limit: int) -> LabelTable:
    file = open_delimited(path, _HEADINGS)
    rows = list(itertools.islice(file.rows(), limit))
    header = file.header
    cells = [row.cells for row in rows]
    if file.width == 1 and header is None and cells and all(_is_path_and_label(row[0]) for row in cells):
        cells = [row[0].rsplit(maxsplit=1) for row in cells]
    places = [f"line {row.line}" for row in rows]
    if header is None and len(cells) > 1 and _is_header(cells[0], cells[1:]):
        header = cells.pop(0)
        del places[0]
    names = header or [f"column {number + 1}" for number in range(len(cells[0]) if cells else 0)]
    named = [name for name in names if name]
    if len(set(named)) < len(named):
        raise UsageError(f"{path} has two columns called {max(named, key=named.count)}")
    columns: dict[str, list[Cell]] = {name: [row[index] for row in cells] for index, name in enumerate(names)}
    return LabelTable(path, columns, places, separator=file.separator)


def _is_path_and_label(line: str) -> bool:
    return is_image_name(line.rsplit(maxsplit=1)[0]) and not is_image_name(line)


def _is_header(first: list[str], rows: list[list[str]]) -> bool:
    """Whether the first row names no image, in a column whose other cells all have a suffix or all have a digit."""
    for index, cell in enumerate(first):
        below = [row[index] for row in rows[:_SAMPLE_ROWS]]
        if all(map(is_image_name, below)):
            return not is_image_name(cell)
    has_digit = [any(map(str.isdigit, row[0])) for row in [first, *rows[:_SAMPLE_ROWS]]]
    return not has_digit[0] and all(has_digit[1:])


def _json_lines(path: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for number, line in read_lines(path):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {number}: this is not JSON: {error}") from error
        if not isinstance(row, dict):
            raise UsageError(f"{path}, line {number}: each line should be a JSON object")
        yield f"line {number}", row


def from_objects(
    path: Path, rows: Iterable[tuple[str, Mapping[str, Any]]], class_names: dict[str, list[str]]
) -> LabelTable:
    """Make a table of rows from JSON or Arrow, each with its place. A column of nested objects is left out."""
    table = LabelTable(path, {}, [], class_names)
    nested = set()
    for place, row in rows:
        for name, value in row.items():
            if isinstance(value, dict) and "path" in value:
                value = value["path"]
            items = value if isinstance(value, list) else [value]
            if any(isinstance(item, dict | list | bytes) for item in items):
                nested.add(name)
                continue
            texts = [_as_text(item, class_names.get(name), f"{path}, {place}") for item in items]
            column = table.columns.setdefault(name, [])
            column += [""] * (len(table) - len(column))
            column.append(texts if isinstance(value, list) else texts[0])
        table.places.append(place)
    table.columns = {
        name: cells + [""] * (len(table) - len(cells)) for name, cells in table.columns.items() if name not in nested
    }
    return table


def _as_text(value: Any, class_names: list[str] | None, where: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if class_names and isinstance(value, int):
        if not -1 <= value < len(class_names):
            raise UsageError(f"{where}: the label {value} is outside 0..{len(class_names) - 1}")
        return class_names[value] if value >= 0 else ""
    return str(value).strip()


def find_image_column(table: LabelTable, finder: ImageFinder, stated: str | None) -> str | None:
    """Return the column that names the most different images, or None if no column names images."""
    if stated:
        return table.find(stated)
    ranked = []
    for position, (name, column) in enumerate(table.columns.items()):
        cells = [cell for cell in column[:_SAMPLE_ROWS] if cell and isinstance(cell, str)]
        found = [cell for cell in cells if finder.find(cell, table.path.parent)]
        has_suffixes = any(is_image_name(cell) for cell in found)
        key = column_key(name)
        if found and (has_suffixes or key in IMAGE_COLUMNS or 2 * len(found) > len(cells)):
            usualness = -IMAGE_COLUMNS.index(key) if key in IMAGE_COLUMNS else -len(IMAGE_COLUMNS)
            # The index of a data frame has no name, and may match numbered images by chance.
            is_named = bool(name) and not key.startswith("unnamed")
            is_varied = 2 * len(set(cells)) > len(cells)
            ranked.append(((has_suffixes, is_named, is_varied, usualness, len(set(found)), -position), name))
    return max(ranked)[1] if ranked else None
