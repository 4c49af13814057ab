"""The files that name a data set's classes, by their mask values or by their colours."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.delimited import column_key, open_delimited
from tf_examples.data.lines import read_lines
from tf_examples.data.splits import entries
from tf_examples.data.totals import without_totals
from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation.colours import WHITE, pack

MAX_TABLE_BYTES = 1 << 20

_TABLE_NAME = re.compile(
    r"(?i)(.*class_?dict.*|_?classes|class_?names|label_?map|labels?_colou?rs|colou?r_?map|objectinfo150)\.(csv|tsv|txt)"
)
_NAME_COLUMNS = ("name", "class", "class_name", "class_names", "label", "label_name", "category", "title")
_VALUE_COLUMNS = ("pixel_value", "value", "id", "idx", "index", "class_id", "label_id")
_CHANNEL_COLUMNS = (("r", "g", "b"), ("red", "green", "blue"))
_COLOUR_COLUMNS = ("color", "colour", "rgb", "hex", "color_rgb")
_TRIPLE = r"(?P<red>\d{1,3})[,;\s]+(?P<green>\d{1,3})[,;\s]+(?P<blue>\d{1,3})"
_COLOUR_LINES = (
    # CVAT's labelmap.txt, and a name before its colour.
    re.compile(rf"(?P<name>[^:]*[^:,;\s])[:,;\s]+{_TRIPLE}(:.*)?"),
    # CamVid's label_colors.txt.
    re.compile(rf"{_TRIPLE}[,;\s]+(?P<name>.+)"),
)


@dataclass(frozen=True)
class ClassTable:
    """The classes that a data set declares.

    Attributes:
        names: The name of each grey level or index. A table of colours numbers its rows from 0.
        colours: The name of each colour, 0xRRGGBB, if it gives colours.
    """

    names: dict[int, str] = field(default_factory=dict)
    colours: dict[int, str] = field(default_factory=dict)


def find_class_table(folders: Iterable[Path]) -> ClassTable:
    """Read the first table that lies directly in one of `folders`. Without one, the result is empty."""
    for folder in folders:
        for path in entries(folder):
            if _TABLE_NAME.fullmatch(path.name) and path.is_file():
                return read_class_table(path)
    return ClassTable()


def read_class_table(path: Path) -> ClassTable:
    """Read a table with a header, lines of names and colours, or any file that `--labels` takes."""
    if path.is_file() and path.stat().st_size > MAX_TABLE_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_TABLE_BYTES:,} bytes for a table of classes")
    table = None
    if path.suffix.lower() != ".json":
        table = _from_columns(path) or _from_colour_lines(path)
    return table or ClassTable({value: name for name, value in read_labels(path).items()})


def _from_columns(path: Path) -> ClassTable | None:
    first_lines = [text for _, text in read_lines(path) if text.strip() and not text.startswith("#")][:5]
    if not any(_is_header(line) for line in first_lines):
        return None
    file = open_delimited(path, [*_NAME_COLUMNS, *_VALUE_COLUMNS])
    keys = [column_key(name) for name in file.header or ()]
    table = ClassTable()
    for number, (line, cells) in enumerate(without_totals(file.rows(), Counter())):
        row = dict(zip(keys, cells, strict=False))
        try:
            name = _first_cell(row, _NAME_COLUMNS)
            value = _first_cell(row, _VALUE_COLUMNS)
            colour = _colour_in(row)
            if not name or (not value and colour is None):
                raise ValueError("expected a class's name, and its value or its colour")
            _add(table, name, _whole_number(value) if value else number, colour)
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {error}") from error
    if not table.names:
        raise UsageError(f"{path} names no class")
    return table


def _is_header(line: str) -> bool:
    keys = {column_key(cell) for cell in re.split(r"[,;\t|]", line)}
    if "pixel_value" in keys or any(keys.issuperset(channels) for channels in _CHANNEL_COLUMNS):
        return True
    return not keys.isdisjoint(_NAME_COLUMNS) and not keys.isdisjoint([*_VALUE_COLUMNS, *_COLOUR_COLUMNS, "r", "red"])


def _from_colour_lines(path: Path) -> ClassTable | None:
    table = ClassTable()
    other_lines = []
    is_cvat = False
    for line, raw_text in read_lines(path):
        text = raw_text.strip()
        if not text or text.startswith("#"):
            continue
        is_cvat = is_cvat or "::" in text
        match = _COLOUR_LINES[0].fullmatch(text) or _COLOUR_LINES[1].fullmatch(text)
        if not match:
            other_lines.append(line)
            continue
        try:
            _add(table, match["name"].strip('" '), len(table.names), _colour(match.group("red", "green", "blue")))
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {error}") from error
    if (table.colours or is_cvat) and other_lines:
        raise UsageError(f"{path}, line {other_lines[0]}: expected a class's name and its red, green and blue")
    return table if table.colours else None


def _add(table: ClassTable, name: str, value: int, colour: int | None) -> None:
    if table.names.setdefault(value, name) != name:
        raise ValueError(f"{name} has the same value as {table.names[value]}")
    if colour is not None and table.colours.setdefault(colour, name) != name:
        raise ValueError(f"{name} has the same colour as {table.colours[colour]}")


def _first_cell(row: dict[str, str], keys: Iterable[str]) -> str:
    return next((row[key] for key in keys if key in row), "")


def _colour_in(row: dict[str, str]) -> int | None:
    for keys in _CHANNEL_COLUMNS:
        if all(key in row for key in keys):
            return _colour([row[key] for key in keys])
    text = _first_cell(row, _COLOUR_COLUMNS)
    if re.fullmatch(r"#?[0-9a-fA-F]{6}", text):
        return int(text.lstrip("#"), 16)
    return _colour(re.findall(r"\d+", text)) if text else None


def _colour(cells: Iterable[str]) -> int:
    channels = [_whole_number(cell) for cell in cells]
    if len(channels) != 3 or not all(0 <= channel <= WHITE for channel in channels):
        raise ValueError(f"{channels} is not red, green and blue in 0..{WHITE}")
    return int(pack(channels))


def _whole_number(text: str) -> int:
    match = re.fullmatch(r"([+-]?\d+)([.,]0{1,2})?", text)
    if not match:
        raise ValueError(f"{text!r} is not a whole number")
    return int(match[1])
