"""YOLO's labels: a text file for each picture, with a line for each object. `yolo_layout` finds the files."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from tf_examples.data.annotations.shapes import Shape, polygon_shape
from tf_examples.errors import UsageError
from tf_examples.files import read_text

YAML_SUFFIXES = (".yaml", ".yml")

_BOX_VALUES = 4
_LEAST_POLYGON_VALUES = 6
# Coordinates are shares of the picture's sides. One beyond this is not an object that reaches over the edge.
_FARTHEST_SHARE = 2
_MAX_CLASSES = 100_000


class YoloClasses(NamedTuple):
    """What the label files of a data set do not say themselves.

    Attributes:
        names: The name of each class number. If nothing lists them, it is empty and a class is called by its number.
        has_keypoints: Whether the values after a box are keypoints, and not the corners of a polygon.
    """

    names: dict[int, str]
    has_keypoints: bool = False


def read_settings(path: Path) -> dict[str, Any]:
    """Read Ultralytics' `data.yaml` or Darknet's `obj.data`. All values are text, so a class may be called `no`."""
    text = read_text(path)
    if path.suffix.lower() not in YAML_SUFFIXES:
        lines = [line.partition("#")[0].partition("=") for line in text.splitlines()]
        return {key.strip(): value.strip() for key, _, value in lines if value.strip()}
    try:
        # This loader builds only texts, lists and dictionaries.
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is broken YAML: {error}") from error
    if not isinstance(settings, dict):
        raise UsageError(f"{path} should have keys such as `train` and `names`")
    return {key: value for key, value in settings.items() if value not in ("", "null", "~", [])}


def read_classes(path: Path | None) -> YoloClasses:
    """Read the classes from a `data.yaml`, or from a file with a name on each line, such as `obj.names`."""
    if path is None:
        return YoloClasses({})
    if path.suffix.lower() not in YAML_SUFFIXES:
        lines = [line.strip() for line in read_text(path).splitlines()]
        return YoloClasses(dict(enumerate(line for line in lines if line)))

    settings = read_settings(path)
    try:
        count = int(settings["nc"]) if "nc" in settings else None
        listed = settings.get("names") or [str(number) for number in range(min(count or 0, _MAX_CLASSES))]
        if isinstance(listed, str):
            raise ValueError("`names` should be a list, or a name for each number")
        pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
        names = {int(number): name.strip() for number, name in pairs}
    except (ValueError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} does not list its classes as YOLO does: {error}") from error
    if count not in (None, len(names)):
        raise UsageError(f"{path} has {len(names)} names, and says nc: {count}")
    return YoloClasses(names, "kpt_shape" in settings)


def read_labels(path: Path, classes: YoloClasses) -> list[Shape]:
    """Read one picture's boxes and polygons. Their coordinates are shares of its sides; see `Shape.scaled`."""
    shapes = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        fields = _fields_of(line)
        if not fields:
            continue
        try:
            shapes.append(_shape(fields, classes))
        except ValueError as error:
            raise UsageError(f"{path}, line {line_number}: {error}") from error
    return shapes


def _fields_of(line: str) -> list[str]:
    """Where spaces separate the values, a comma inside one is a decimal comma."""
    line = line.partition("#")[0].strip("\x1a\ufeff")
    fields = [field.strip(",;") for field in line.split()]
    if len(fields) > _BOX_VALUES:
        return [field.replace(",", ".") for field in fields]
    return re.findall(r"[^\s,;]+", line)


def _shape(fields: Sequence[str], classes: YoloClasses) -> Shape:
    label = _label(fields[0], classes)
    values = [float(field) for field in fields[1:]]
    # A box may be followed by a score or a track's number, and a polygon by a track's number.
    if classes.has_keypoints or len(values) == _BOX_VALUES + 1:
        values = values[:_BOX_VALUES]
    elif len(values) > _LEAST_POLYGON_VALUES and len(values) % 2 and fields[-1].isdigit():
        values.pop()
    if len(values) < _BOX_VALUES or len(values) % 2:
        raise ValueError("a class should be followed by a box's centre, width and height, or by pairs of coordinates")
    if not all(math.fabs(value) < _FARTHEST_SHARE for value in values):
        raise ValueError("YOLO's coordinates are shares of the picture's sides, from 0 to 1, and these are not")

    if len(values) > _BOX_VALUES:
        return polygon_shape(label, np.reshape(values, (-1, 2)))
    x, y, width, height = values
    return Shape(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))


def _label(field: str, classes: YoloClasses) -> str:
    number = float(field)
    if number < 0 or not number.is_integer():
        raise ValueError(f"the class {field} should be a whole number from 0 on")
    if not classes.names:
        return str(int(number))
    if int(number) not in classes.names:
        raise ValueError(f"the class {field} is not among the {len(classes.names)} that are named, counted from 0")
    return classes.names[int(number)]
