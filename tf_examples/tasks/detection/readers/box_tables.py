"""Tables of boxes, as Roboflow exports them: TensorFlow's CSV, Keras RetinaNet's CSV and Keras YOLO's text file."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.annotations.locate import IMAGE_FOLDERS, as_posix, mentions, pictures_in, relocated
from tf_examples.data.annotations.yolo import read_classes
from tf_examples.data.delimited import Delimited, column_key, open_delimited
from tf_examples.data.image_files import is_image_name
from tf_examples.data.lines import read_lines
from tf_examples.data.readers import Reader
from tf_examples.data.splits import split_word
from tf_examples.errors import UsageError
from tf_examples.tasks.detection.readers.annotations import Annotations, CategoryId, ImageAnnotation, ObjectAnnotation

MAX_BYTES = 1 << 31

# The names that each column may have, without underscores.
_COLUMNS = {
    "filename": ("filename", "file", "imagepath", "path", "filepath", "image", "imagename", "imageid"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "class": ("class", "classname", "label", "labelname", "category", "name"),
    "bbox": ("bbox",),
    "source": ("source",),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
}
_EDGES = ("xmin", "ymin", "xmax", "ymax")
# The order of Keras RetinaNet's file, which has no header.
_REQUIRED = ("filename", *_EDGES, "class")
_PICTURE_SUFFIXES = (".jpg", ".png", ".jpeg", ".JPG", ".tif")
_ONLY_CLASS = "object"
_HEADER_OR_ROW = re.compile(rb'(?i)\bx[_ -]?min\b|\bx1\b|\bbbox\b|\.[a-z]{3,4}"?(\s*[,;\t|]\s*"?[-+]?\d[\d.e+-]*"?){4}')
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_ROBOFLOW_STEM = "_annotations"
_ROBOFLOW_TEXT = "_annotations.txt"
_TEXT_BOX = re.compile(r"\s+(-?[\d.]+(?:,-?[\d.]+){4})(?=\s|$)")


class _BoxRow(NamedTuple):
    """A row that has no object names an image with only background."""

    file_name: str
    size: tuple[int, int] | None
    annotation: ObjectAnnotation | None


def is_box_table(path: Path) -> bool:
    """Return whether `path` is a table with a box in each row."""
    if path.name == _ROBOFLOW_TEXT:
        return True
    return path.suffix.lower() in (".csv", ".tsv") and (path.stem == _ROBOFLOW_STEM or mentions(path, _HEADER_OR_ROW))


def read_box_tables(files: Sequence[Path]) -> Annotations:
    """Read the tables of a split. Their images lie beside them, or in a folder such as `images` or `train`."""
    images: dict[Path, ImageAnnotation] = {}
    categories: dict[CategoryId, str] = {}
    for file in files:
        if file.stat().st_size > MAX_BYTES:
            raise UsageError(f"{file} is larger than the limit of {MAX_BYTES >> 20} MB")
        paths: dict[str, Path] = {}
        for row in _text_rows(file) if file.name == _ROBOFLOW_TEXT else _table_rows(file):
            if row.file_name not in paths:
                paths[row.file_name] = _find_image(row.file_name, file)
            path = paths[row.file_name]
            image = images.setdefault(path, ImageAnnotation(path.stem, path, row.size, []))
            if row.annotation:
                image.objects.append(row.annotation)
                categories[row.annotation.category] = str(row.annotation.category)
        if file.stem == _ROBOFLOW_STEM:
            # Roboflow writes no row for an image that was marked as showing nothing.
            for path in pictures_in(file.parent):
                images.setdefault(path, ImageAnnotation(path.stem, path, None, []))
    have_sizes = {file.name != _ROBOFLOW_TEXT and "bbox" in _column_positions(_open(file)) for file in files}
    if len(have_sizes) > 1:
        raise UsageError(f"of the tables beside {files[0]}, only some have a column `bbox`; write their boxes alike")
    in_order = [images[path] for path in sorted(images)]
    return Annotations(categories, in_order, box_format="xywh" if any(have_sizes) else "xyxy")


def _open(file: Path) -> Delimited:
    table = open_delimited(file, (*_REQUIRED, "bbox"))
    has_no_header = table.header and is_image_name(table.header[0])
    return dataclasses.replace(table, header=None) if has_no_header else table


def _table_rows(file: Path) -> Iterator[_BoxRow]:
    table = _open(file)
    positions = _column_positions(table)
    if table.header is None:
        # Rows without a box at the top look like a title.
        is_row = (number for number, line in read_lines(file) if is_image_name(re.split(r"[,;\t|]", line)[0]))
        table = dataclasses.replace(table, first_line=min(table.first_line, next(is_row, table.first_line)))
    for line, cells in table.rows():
        try:
            yield _box_row({column: cells[position] for column, position in positions.items()}, table.separator)
        except (ValueError, OverflowError) as error:
            raise UsageError(f"{file}, line {line}: {error}") from error


def _column_positions(table: Delimited) -> dict[str, int]:
    if table.header is None and table.width >= len(_REQUIRED) and _has_six_columns(table):
        return {column: position for position, column in enumerate(_REQUIRED)}
    keys = [column_key(name).replace("_", "") for name in table.header or ()]
    positions = {}
    for column, names in _COLUMNS.items():
        found = [name for name in names if name in keys]
        if found and keys.count(found[0]) > 1:
            raise UsageError(f"{table.path} has two columns called {found[0]}")
        if found:
            positions[column] = keys.index(found[0])
    # A table of one class needs no column for it, but a column with an unknown name may be that column.
    has_one_class = len(positions) == len(keys)
    if all(edge in positions for edge in _EDGES):
        positions.pop("bbox", None)
    for column in ("filename", "class") if "bbox" in positions else _REQUIRED:
        if column not in positions and not (column == "class" and has_one_class):
            raise UsageError(f"{table.path} has no column `{column}`; a table of boxes has {', '.join(_REQUIRED)}")
    return positions


def _has_six_columns(table: Delimited) -> bool:
    """A spreadsheet may add empty ones."""
    return not any(any(row.cells[len(_REQUIRED) :]) for row in table.rows())


def _box_row(cells: dict[str, str], separator: str) -> _BoxRow:
    for column in ("width", "height", *_EDGES):
        thousands = _THOUSANDS.fullmatch(cells.get(column, ""))
        # Semicolons come from where 1.200 is twelve hundred.
        if thousands and (thousands[1] == "," or separator == ";"):
            raise ValueError(f"{cells[column]} may have decimals or a thousands separator; write it without either")
    if not cells["filename"]:
        raise ValueError("the file name is empty")
    width = int(_number(cells.get("width") or "0"))
    height = int(_number(cells.get("height") or "0"))
    size = (width, height) if width and height else None
    numbers = _bbox_numbers(cells["bbox"]) if "bbox" in cells else [cells[edge] for edge in _EDGES]
    if not any(numbers):
        return _BoxRow(cells["filename"], size, None)
    category = cells.get("class", _ONLY_CLASS)
    if not category:
        raise ValueError("a box has no class")
    box = tuple(map(_number, numbers))
    return _BoxRow(cells["filename"], size, ObjectAnnotation(box, category))


def _bbox_numbers(cell: str) -> list[str]:
    numbers = cell.strip("[]() ").replace(",", " ").split()
    if numbers and len(numbers) != len(_EDGES):
        raise ValueError(f"bbox should be [left, top, width, height], not {cell}")
    return numbers


def _number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\u2212", "-"))


def _text_rows(file: Path) -> Iterator[_BoxRow]:
    """Each line is a file name, and then `left,top,right,bottom,class` for each object."""
    classes_file = file.with_name("_classes.txt")
    names = read_classes(classes_file).names
    for number, line in read_lines(file):
        file_name = _TEXT_BOX.sub("", line).strip()
        if not file_name:
            continue
        yield _BoxRow(file_name, None, None)
        for text in _TEXT_BOX.findall(line):
            *edges, category = text.split(",")
            try:
                yield _BoxRow(file_name, None, ObjectAnnotation(tuple(map(float, edges)), names[int(category)]))
            except (ValueError, KeyError) as error:
                raise UsageError(f"{file}, line {number}: {text} is not a box and a class of {classes_file}") from error


def _find_image(file_name: str, table: Path) -> Path:
    """A missing image gets its likeliest path, under which it is reported later."""
    split = split_word(table.name) or ""
    # A competition's table names an image by its id alone.
    suffixes = ("",) if is_image_name(as_posix(file_name).name) else (*_PICTURE_SUFFIXES, "")
    competition_folders = (f"{split}_images", f"{split}ing_images")
    for root in (table.parent, table.absolute().parent.parent):
        for name in (split, f"images/{split}", f"{split}/images", "", *IMAGE_FOLDERS, *competition_folders):
            for suffix in suffixes:
                path = relocated(file_name + suffix, root / name)
                if path:
                    return path
    return table.parent / as_posix(file_name)


READER = Reader(recognizes=is_box_table, read=read_box_tables)
