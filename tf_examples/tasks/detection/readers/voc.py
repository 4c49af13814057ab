"""Pascal VOC: an XML file for each image."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_examples.data.annotations.cvat import is_cvat_xml
from tf_examples.data.annotations.locate import PictureFinder, as_posix
from tf_examples.data.readers import Reader
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import read_text
from tf_examples.tasks.detection.readers.annotations import (
    Annotations,
    CategoryId,
    ImageAnnotation,
    ObjectAnnotation,
    count_unannotated,
)


def is_voc_xml(path: Path) -> bool:
    """Return whether `path` is named like one image's annotation."""
    return path.suffix.lower() == ".xml" and not is_cvat_xml(path)


def read_voc(files: Sequence[Path]) -> Annotations:
    """Read the files of a split. Their images lie beside them, or in a folder such as JPEGImages beside theirs."""
    finder = PictureFinder()
    images = [_read_file(file, finder) for file in files]
    categories: dict[CategoryId, str] = {}
    for image in images:
        for annotation in image.objects:
            categories[annotation.category] = str(annotation.category)
    return Annotations(categories, images, skipped=count_unannotated(files, images))


def _read_file(file: Path, finder: PictureFinder) -> ImageAnnotation:
    parser = import_extra("defusedxml.ElementTree", "detection")
    text = read_text(file)
    try:
        root = parser.fromstring(text.strip())
        objects = [_object(element) for element in root.findall("object")]
        width = int(float(root.findtext("size/width") or 0))
        height = int(float(root.findtext("size/height") or 0))
    except (SyntaxError, ValueError, OverflowError) as error:
        raise UsageError(f"{file} is not a Pascal VOC annotation: {error}") from error

    stated_stem = as_posix(_text(root, "filename")).stem
    # A missing image gets its likeliest path, under which it is reported later.
    path = finder.find(file, file.stem) or finder.find(file, stated_stem) or file.with_suffix(".jpg")
    size = (width, height) if width and height else None
    return ImageAnnotation(file.stem, path, size, objects)


def _object(element: Any) -> ObjectAnnotation:
    name = _text(element, "name")
    if not name:
        raise ValueError("an object has no name")
    box = tuple(_number(element, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    # VOC leaves a difficult object out of the score, as COCO does a crowd.
    return ObjectAnnotation(box, name, is_crowd=_text(element, "difficult") == "1", segmentation=_polygon(element))


def _polygon(element: Any) -> bytes:
    """Roboflow adds an object's outline as <x1>, <y1>, <x2> and so on."""
    tags = [child.tag for child in element.findall("polygon/*")]
    if tags[:2] != ["x1", "y1"]:
        return b""
    return json.dumps([[float(child.text or "") for child in element.findall("polygon/*")]]).encode()


def _text(element: Any, name: str) -> str:
    return element.findtext(name, "").strip()


def _number(element: Any, name: str) -> float:
    text = _text(element, name)
    if not text:
        raise ValueError(f"{name} is missing")
    return float(text.replace(",", "."))


READER = Reader(recognizes=is_voc_xml, read=read_voc)
