"""The export "CVAT for images": one XML file for a job, a task or a project."""

from __future__ import annotations

import html
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_examples.data.annotations import shapes
from tf_examples.data.annotations.locate import as_posix, mentions
from tf_examples.data.annotations.shapes import Drawing, Patch, Shape
from tf_examples.data.deep_images import MAX_PIXELS
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import read_text

MAX_BYTES = 1 << 29

_ROOT_TAG = re.compile(rb"<annotations[\s>]")
_SUBSET = re.compile(r"""<image\s[^<>]*?\bsubset\s*=\s*["']([^"']*)""")
_WITHOUT_AREA = ("points", "polyline", "skeleton")


class CvatExport(NamedTuple):
    """The labels that may have an area, in the order in which the project lists them, and the pictures."""

    labels: list[str]
    drawings: list[Drawing]


def is_cvat_xml(path: Path) -> bool:
    """Return whether `path` is an XML file of CVAT's."""
    return path.suffix.lower() == ".xml" and mentions(path, _ROOT_TAG)


def subsets_of(path: Path) -> list[str]:
    """Return the subsets that a project's pictures are in, such as `Train`. This is much quicker than `read_cvat`."""
    return sorted({html.unescape(name) for name in _SUBSET.findall(read_text(path, MAX_BYTES))})


def read_cvat(path: Path) -> CvatExport:
    """Read boxes, polygons, ellipses, cuboids and masks. Raises a UsageError that names what is malformed."""
    parser = import_extra("defusedxml.ElementTree", "detection")
    text = read_text(path, MAX_BYTES)
    try:
        root = parser.fromstring(text.strip())
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is broken XML: {error}") from error
    if root.find("track") is not None:
        raise UsageError(f'{path} is the export "CVAT for video"; export the task as "CVAT for images" instead')

    drawings = []
    for element in root.findall("image"):
        try:
            drawings.append(_drawing(element, path.parent))
        except KeyError as error:
            raise UsageError(f"{path}, image {element.get('name')}: the attribute {error} is missing") from error
        except (ValueError, OverflowError) as error:
            raise UsageError(f"{path}, image {element.get('name')}: {error}") from error

    labels = []
    for label in root.findall("meta/*/labels/label"):
        if label.findtext("type", "").strip() not in (*_WITHOUT_AREA, "tag"):
            labels.append(label.findtext("name", "").strip())
    for drawing in drawings:
        labels += [shape.label for shape in drawing.shapes]
    return CvatExport(list(dict.fromkeys(labels)), drawings)


def _drawing(image: Any, folder: Path) -> Drawing:
    name = image.attrib["name"].strip()
    subset = image.get("subset", "")
    size = (int(_number(image, "width")), int(_number(image, "height")))
    elements = [element for element in image if element.tag != "tag" and element.get("outside") != "1"]
    with_area = [element for element in elements if element.tag not in _WITHOUT_AREA]
    with_area.sort(key=lambda element: int(element.get("z_order", 0)))
    drawn = [_shape(element) for element in with_area]
    return Drawing(name, _find_picture(folder, subset, name), size, drawn, len(elements) - len(drawn), subset)


def _find_picture(folder: Path, subset: str, name: str) -> Path:
    """Pictures from a video are named without their suffix."""
    relative = as_posix(name)
    places = [folder / "images" / subset, folder / "images", folder / subset, folder, folder / "images" / "default"]
    places += [folder.absolute().parent / "images" / subset, folder.absolute().parent / "images"]
    for place in places:
        for suffix in ("", ".PNG", ".png", ".jpg"):
            path = place / f"{relative}{suffix}"
            if path.is_file():
                return path
    return places[0] / relative


def _shape(element: Any) -> Shape:
    label = element.attrib["label"].strip()
    group = element.get("group_id") if element.get("group_id") != "0" else None
    if element.tag == "mask":
        return _mask(element, label, group)
    if element.tag == "polygon":
        pairs = [pair.split(",") for pair in element.attrib["points"].split(";") if pair.strip()]
        return shapes.polygon_shape(label, np.array([(float(x), float(y)) for x, y in pairs]), group)
    if element.tag == "cuboid":
        names = [name[1:] for name in element.attrib if name.startswith("x")]
        corners = np.array([(_number(element, f"x{name}"), _number(element, f"y{name}")) for name in names])
        return Shape(label, shapes.span_of(corners), group=group)

    if element.tag == "box":
        points = shapes.box_corners([_number(element, name) for name in ("xtl", "ytl", "xbr", "ybr")])
    elif element.tag == "ellipse":
        centre = (_number(element, "cx"), _number(element, "cy"))
        points = shapes.ellipse_points(centre, (_number(element, "rx"), _number(element, "ry")))
    else:
        raise ValueError(f"<{element.tag}> is not a known shape")
    rotation = _number(element, "rotation") if "rotation" in element.attrib else 0
    if rotation:
        return shapes.polygon_shape(label, shapes.turned(points, rotation), group)
    if element.tag == "box":
        return Shape(label, shapes.span_of(points), group=group)
    return shapes.polygon_shape(label, points, group)


def _mask(element: Any, label: str, group: str | None) -> Shape:
    left, top, width, height = (int(_number(element, name)) for name in ("left", "top", "width", "height"))
    runs = [int(run) for run in element.attrib["rle"].split(",")]
    if sum(runs) == (width + 1) * (height + 1):
        # CVAT's first versions with masks wrote the distance from the first pixel to the last.
        width += 1
        height += 1
    if sum(runs) != width * height or min(runs) < 0 or min(width, height) < 1 or width * height > MAX_PIXELS:
        raise ValueError(f"the runs of a mask do not add up to its {width} x {height} pixels")
    patch = Patch(left, top, width, np.array(runs))
    return Shape(label, (left, top, left + width, top + height), patch=patch, group=group)


def _number(element: Any, name: str) -> float:
    return float(element.attrib[name].replace(",", "."))
